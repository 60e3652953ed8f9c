package sink_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func isRepairedUnderLiveWrites(c *trial) {
	const pause = 30 * time.Millisecond
	edit := c.dest.store.(editable)
	still, cold := plainKeys(10, 20), plainKeys(100, 400)
	missing, stale, deleted, unnamed := plainKey(20), plainKey(21), plainKey(22), plainKey(23)
	hot := func(n int64) itemKey { return plainKey(c.random.Int64N(8)) }
	// The cold keys take turns, so no later record hides a write that was undone.
	hotAndCold := func(n int64) itemKey {
		if n%5 == 0 {
			return cold[int(n/5)%len(cold)]
		}
		return hot(n)
	}
	damage := func(more ...itemKey) {
		c.must(errors.Join(edit.remove(missing), edit.set(0, append(more, stale, deleted, unnamed)...)))
	}
	c.fill(slices.Concat(still, cold, []itemKey{missing, stale, deleted})...)
	c.commit(change{deleted, tombstone})
	running := c.Start("run")
	c.awaitEqual()

	damage()
	stop := c.flow(10, pause, hot)
	c.verify(false, "missing "+missing.String(), "stale "+stale.String(), "extra "+deleted.String(), "extra "+unnamed.String())
	stop()
	c.must(edit.set(0, cold...))
	stop = c.flow(10, pause, hotAndCold)
	c.says(3, "verify sink:s --repair", "1 missing", "2 extra", "Repaired")
	stop()
	c.awaitEqual()

	damage(cold...)
	stop = c.flow(10, pause, hotAndCold)
	stopReading := c.repeat(pause, func() error { return c.holds(still...) })
	c.says(0, "sinks rebuild s", "Rebuilt")
	stopReading()
	c.verify(false)
	stop()
	c.awaitEqual()

	if store, ok := c.dest.store.(wipeable); ok {
		c.must(store.wipe())
		c.awaitEqual()
	}
	running.Stop()
}

// holds checks that a reader finds some keys as fill has left them.
func (c *trial) holds(keys ...itemKey) error {
	got, err := c.dest.contents()
	for _, k := range keys {
		if err == nil && got[k.String()] != valueOf(1) {
			err = fmt.Errorf("a reader finds %q for %s, among %d keys", got[k.String()], k, len(got))
		}
	}
	return err
}

func isRebuiltWhenItCannotGoOn(c *trial) {
	deleted, busy := plainKey(0), plainKey(4)
	c.fill(plainKeys(0, 8)...)
	c.says(0, "run --once")
	at := c.commit(change{deleted, tombstone})[0].Offset
	testenv.CompactAway(c.T, c.producer, c.topic, at, func() *kgo.Record { return c.recordFor(busy, c.value(fields{"n": int64(1)})) })
	running := c.Start("run")
	running.AwaitLog("deletes may have been missed")
	c.mentions(running.Stderr(), "auditrelay sinks rebuild s")
	c.says(0, "sinks rebuild s")
	c.wantEqual()
	c.fill(plainKey(8))
	c.awaitEqual()

	// The new topic's offsets are lower, and it lacks most keys.
	_, err := c.Admin().DeleteTopic(c.T.Context(), c.topic)
	c.must(err)
	c.createTopic(c.topic, streamPartitions)
	c.stream = newStream(c.lab)
	c.commit(change{busy, 2}, change{plainKey(9), 2})
	running.AwaitLog("deleted and recreated")
	c.says(0, "sinks rebuild s")
	c.wantEqual()
	c.commit(change{busy, 3})
	c.awaitEqual()
	running.Stop()

	keepsKeysThatItCannotJudge(c)
}

func keepsKeysThatItCannotJudge(c *trial) {
	edit := c.dest.store.(editable)
	wantOnlyARepair := func(reason string) {
		c.T.Helper()
		c.must(edit.remove(plainKey(9)))
		c.says(1, "sinks rebuild s", "could lose keys", reason)
		c.says(3, "verify sink:s --repair", "1 missing, 0 stale, 0 extra", reason)
		c.wantEqual()
	}
	theirs := plainKey(50)
	c.must(edit.set(1, theirs))
	c.latest[theirs.String()] = valueOf(1)
	c.createTopic(c.Topic("other"), 1)
	c.configure("", c.dest.entry("other", c.Topic("other"), ""))
	c.says(0, "cursor set sink:other --offset earliest") // It now has offsets in the same destination.
	wantOnlyARepair("sink other writes there too")

	c.configure("")
	ends, err := c.Admin().ListEndOffsets(c.T.Context(), c.topic)
	c.must(err)
	cut := kadm.Offsets{}
	cut.AddOffset(c.topic, 0, ends[c.topic][0].Offset-1, -1) // This leaves only the marker of its last transaction.
	dropped, err := c.Admin().DeleteRecords(c.T.Context(), cut)
	c.must(errors.Join(err, dropped.Error()))
	wantOnlyARepair("has dropped its oldest records")
}

func TestReadersKeepTheOldIndexIfTheNewOneRefusesDocuments(t *testing.T) {
	t.Parallel()
	c := newTrial(t, newIndex)
	x := c.dest.store.(index)
	c.commit(change{plainKey(0), 1}, change{plainKey(1), 1000})
	c.says(0, "run --once")
	template := "/_index_template/" + x.name
	mapAs := func(kind string) {
		const text = `{"index_patterns": ["%s*"], "template": {"mappings": {"properties": {"n": {"type": %q}}}}}`
		c.must(x.ask("PUT", template, fmt.Sprintf(text, x.name, kind), nil))
	}
	mapAs("byte")
	t.Cleanup(func() { c.must(x.ask("DELETE", template, "", nil)) })
	c.says(1, "sinks rebuild s", "readers keep the old index", "partition 1 offset 0")
	c.wantEqual()
	if indexes, err := x.list(x.name); len(indexes) != 1 {
		t.Errorf("the indexes are %v, %v", indexes, err)
	}
	c.wantParked()

	mapAs("short")
	c.says(0, "sinks rebuild s", "Readers now use the new index")
	c.wantEqual()
	var mapping any
	c.must(x.ask("GET", "/"+x.name+"/_mapping", "", &mapping))
	c.mentions(fmt.Sprint(mapping), "type:short")
}

func TestWhatCannotBeReadBackIsNeitherVerifiedNorRebuilt(t *testing.T) {
	l := newLab(t, 1)
	l.sinks(newReceiver(t).entry("hook", l.topic, ""), tableIn(l.DatabaseURL, nil, "mode: append").entry("log", l.topic, ""))
	for name, reason := range map[string]string{"hook": "cannot be read back", "log": "in mode append"} {
		for _, command := range []string{"verify sink:", "sinks rebuild "} {
			l.says(2, command+name, reason, "cursor set sink:"+name+" --offset earliest")
		}
	}
}
