package sink_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// newDestination is given the config's name.
type newDestination func(t *testing.T, config string) destination

func newMirror(t *testing.T, _ string) destination {
	return postgresTable(t, testenv.Database(t), "mode: mirror")
}

func newMerge(t *testing.T, _ string) destination {
	return postgresTable(t, testenv.Database(t), "mode: merge, merge: {interval: 300ms}")
}

func newIndex(t *testing.T, config string) destination {
	return indexAt(t, testenv.OpenSearch(t), config)
}
func newCache(t *testing.T, _ string) destination   { return cacheAt(t, testenv.Redis(t).Addr()) }
func newWebhook(t *testing.T, _ string) destination { return newReceiver(t) }

// TestConformance asks the same of every kind of destination.
func TestConformance(t *testing.T) {
	t.Parallel()
	mariaDB := testenv.MariaDB(t)
	newMariaDBMirror := func(t *testing.T, _ string) destination {
		url, db := testenv.MySQLDatabase(t, mariaDB.URL())
		return tableIn(url, db, "mode: mirror")
	}
	for _, kind := range []struct {
		name     string
		create   newDestination
		readable bool
	}{
		{"mirror", newMirror, true},
		{"merge", newMerge, true},
		{"MariaDB", newMariaDBMirror, true},
		{"index", newIndex, true},
		{"cache", newCache, true},
		{"webhook", newWebhook, false},
	} {
		run := func(name string, scenario func(*trial)) {
			t.Run(kind.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				scenario(newTrial(t, kind.create))
			})
		}
		run("follows its topic", followsItsTopic)
		if kind.readable {
			run("is repaired under live writes", isRepairedUnderLiveWrites)
			run("is rebuilt when it cannot go on", isRebuiltWhenItCannotGoOn)
		}
	}
}

// trial is a stream, and the sink s from its topic to a destination.
type trial struct {
	*stream
	dest destination
}

func newTrial(t *testing.T, create newDestination) *trial {
	r := rig.At(t, "")
	r.UseRelease() // It runs hundreds of commands. The chaos test has the race detector.
	c := &trial{dest: create(t, r.Name), stream: newStream(labOn(r, streamPartitions))}
	c.configure("")
	return c
}

func (c *trial) configure(settings string, others ...string) {
	c.sinks(append(others, c.dest.entry("s", c.topic, settings))...)
}

// interpose has the sink reach its destination through a proxy.
func (c *trial) interpose() *testenv.Link {
	address, err := url.Parse(c.dest.url)
	c.must(err)
	link := testenv.Proxy(c.T, address.Host)
	address.Host = link.Addr()
	c.dest.url = address.String()
	c.configure("")
	return link
}

func (c *trial) differs() error {
	got, err := c.dest.contents()
	return errors.Join(err, got.differsFrom(c.wanted()))
}

func (c *trial) wantEqual() {
	c.T.Helper()
	c.must(c.differs())
}

func (c *trial) awaitEqual() {
	c.T.Helper()
	testenv.Eventually(c.T, "the destination equals the topic", c.differs)
}

// says runs a command, and checks its exit code and what it prints.
func (l *lab) says(code int, command string, parts ...string) {
	l.T.Helper()
	p := l.Run(code, strings.Fields(command)...)
	l.mentions(p.Stdout()+p.Stderr(), parts...)
}

func (c *trial) awaitMetric(p *rig.Process, line string) {
	c.T.Helper()
	address := regexp.MustCompile(`answering probes" address=(\S+)`).FindStringSubmatch(p.Stderr())[1]
	testenv.Eventually(c.T, "the metrics have "+line, func() error {
		reply, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		if !strings.Contains(string(text), "\n"+line+"\n") {
			name, _, _ := strings.Cut(line, "{")
			return fmt.Errorf("they have %q", regexp.MustCompile("(?m)^"+name+".*").FindAll(text, -1))
		}
		return err
	})
}

func followsItsTopic(c *trial) {
	link := c.interpose()
	running := c.Serve()
	appliesCommittedRecords(c)
	waitsOutAnOutage(c, running, link)
	parksBadRecords(c, running)
	running.Stop()
	stopsAtABadRecord(c)
}

func appliesCommittedRecords(c *trial) {
	for _, tag := range []string{
		"", "a", "A", "a ", "a,tag=b", `a\`, `a\,`, "../_all?x=1#y", "%2F+*", "\"}\r\n{", "'); DROP TABLE t; --", "żółć 🚲", "null",
	} {
		kept, deleted := itemKey{100, tag}, itemKey{101, tag}
		n := int64(len(c.wanted()))
		c.commit(change{kept, -2}, change{deleted, n}, change{kept, 1<<53 + n}, change{deleted, tombstone})
	}
	updated, deleted, back, never := plainKey(0), plainKey(1), plainKey(2), plainKey(3)
	c.fill(updated, deleted, back)
	c.awaitEqual()
	_, err := c.transact(kgo.TryAbort, change{itemKey{100, "a"}, tombstone}, change{itemKey{100, "A"}, 0}, change{plainKey(4), 0})
	c.must(err)
	c.commit(change{deleted, tombstone}, change{back, tombstone}, change{back, 2}, change{never, tombstone}, change{updated, 2})
	c.awaitEqual()
}

func waitsOutAnOutage(c *trial, running *rig.Process, link *testenv.Link) {
	link.Refuse()
	c.commit(change{plainKey(0), tombstone}, change{plainKey(1), 3})
	c.awaitMetric(running, `auditrelay_stage_state{name="s",stage="sink",state="waiting"} 1`)
	link.Restore()
	c.awaitEqual()
	c.awaitMetric(running, `auditrelay_stage_state{name="s",stage="sink",state="running"} 1`)
	c.awaitMetric(running, `auditrelay_parked_total{name="s",stage="sink"} 0`)
}

// The bad records are JSON among Avro, so that a retry with another format can apply them.
func parksBadRecords(c *trial, running *rig.Process) {
	retried, superseded, dropped := plainKey(12), plainKey(16), plainKey(20)
	c.fill(retried, superseded, dropped)
	bad := []*kgo.Record{c.recordFor(retried, valueOf(2)), c.recordFor(superseded, valueOf(2)), c.recordFor(dropped, "garbage")}
	c.produce(bad...)
	c.awaitMetric(running, `auditrelay_parked_total{name="s",stage="sink"} 3`)
	c.commit(change{superseded, 3})
	c.awaitEqual()
	letters := c.letters("s")
	isOf := func(l letter, r *kgo.Record) bool { return l.Offset == r.Offset }
	if !slices.EqualFunc(letters, bad, isOf) || string(letters[0].Value) != valueOf(2) {
		c.T.Errorf("the letters are %+v", letters)
	}
	c.says(3, "status", "dead letters  3", "dead-letters list sink:s")
	c.says(0, "doctor", "3 parked")

	c.configure("format: json")
	outcome := `"applied":1,"superseded":1,"failed":1`
	if strings.Contains(c.dest.settings, "mode: merge") { // It stages a letter in its old place, where the later record wins.
		outcome = `"applied":2,"superseded":0,"failed":1`
	}
	c.says(3, "dead-letters retry sink:s --json", outcome)
	c.expect(change{retried, 2}, bad[0])
	c.awaitEqual()
	c.says(0, "dead-letters drop sink:s", "Dropped 1 dead letter.")
}

func stopsAtABadRecord(c *trial) {
	c.configure("on_error: stop")
	c.commit(change{plainKey(0), 4})
	bad, after := c.recordFor(plainKey(0), "garbage"), c.recordFor(plainKey(0), c.value(fields{"n": int64(5)}))
	c.produce(bad, after)
	skip := fmt.Sprintf("cursor set sink:s --topic %s --partition 0 --offset %d", c.topic, after.Offset)
	c.says(1, "run --once", skip)
	c.wantEqual()

	var cursor struct {
		Partitions []struct{ NextOffset, EndOffset int64 }
	}
	c.must(json.Unmarshal([]byte(c.Run(0, "cursor", "show", "sink:s", "--json").Stdout()), &cursor))
	// The offset may stay before the marker of the last transaction.
	if at := cursor.Partitions[0]; at.NextOffset < bad.Offset-1 || at.NextOffset > bad.Offset || at.EndOffset != after.Offset+1 {
		c.T.Errorf("the cursor is %+v, and the bad record at %d", at, bad.Offset)
	}
	c.says(0, skip)
	c.says(0, "run --once")
	c.expect(change{plainKey(0), 5}, after)
	c.wantEqual()
	c.wantParked()
}

func TestDestinationsWithoutSQLHoldWhatTailShows(t *testing.T) {
	t.Parallel()
	l := &lab{Rig: rig.New(t)}
	l.Exec(`CREATE TABLE ad (id bigint PRIMARY KEY, price numeric(30,2), views bigint, title text, seen timestamptz);
		INSERT INTO ad VALUES (9007199254740993, 1234567890123456789012345678.10, -9223372036854775808, E'<"ż"> &\n', now()), (2, 0, 0, '', NULL)`)
	destinations := map[string]destination{"index": newIndex(t, l.Name), "cache": newCache(t, l.Name), "webhook": newWebhook(t, l.Name)}
	config := fmt.Sprintf("entities: {ad: {table: ad, %s}}\nsinks:\n", l.Topics("ad"))
	for name, d := range destinations {
		config += "  " + d.entry(name, l.Topic("ad"), "") + "\n"
	}
	l.ConfigureAll(config)
	publish := func(parts ...string) {
		t.Helper()
		l.says(0, "triggers install")
		l.says(0, "run --once")
		shown := contents{}
		for line := range strings.Lines(l.Run(0, "tail", "ad", "--json", "--from-start", "--follow=false").Stdout()) {
			var r receivedRecord
			l.must(json.Unmarshal([]byte(line), &r))
			shown[fmt.Sprint(r.Key.ID)] = string(r.Value)
		}
		l.mentions(shown["9007199254740993"], parts...)
		for name, d := range destinations {
			got, err := d.contents()
			for id, value := range got { // A command writes < as \u003c, which is the same JSON.
				var escaped bytes.Buffer
				json.HTMLEscape(&escaped, []byte(value))
				got[id] = escaped.String()
			}
			if err := errors.Join(err, got.differsFrom(shown)); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	publish("9007199254740993", "1234567890123456789012345678.10", "-9223372036854775808")
	l.Exec("ALTER TABLE ad ADD city text; UPDATE ad SET city = 'Oslo' WHERE id > 2")
	publish(`"city":"Oslo"`)
}
