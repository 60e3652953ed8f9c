package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestSIGTERMPublishesWhatIsPending(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable+`INSERT INTO ad VALUES (0, 'probe')`, liveOnly+"poll: 50ms\ncollapse: {quiet: 1h, max_wait: 1h}")
	service := r.Serve()
	ads, audit := r.Subscribe("ad"), r.Subscribe("ad.audit")

	// A replay is not held back. When one has come through the same partition, the
	// enricher has read the live records before it.
	r.Exec(`INSERT INTO ad SELECT n, 'pending' FROM generate_series(1, 30) n`)
	awaitRecords(t, audit, 30)
	r.Run(0, "replay", "ad", "--key", "0")
	awaitRecords(t, ads, 1)
	equal(t, "records before the signal", len(ads.All()), 1)

	service.Stop()
	published, probe := ads.Latest("id"), sentFor(audit, "replay")[0]
	var read int
	for _, record := range audit.All() {
		if record.Partition == probe.Partition {
			if read++; published[record.K["adId"]] == nil {
				t.Errorf("ad %v was pending, and was not published", record.K["adId"])
			}
		}
	}
	if read < 2 {
		t.Error("no live record shares the replay's partition")
	}
}

func TestStagesRunApart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(adTable + `CREATE TABLE shop (id bigint PRIMARY KEY)`)
	r.ConfigureAll("entities:\n" + entity(r, "ad", "table: ad\ninitial_backfill: false\n"+brisk) + entity(r, "shop", "table: shop\n"+brisk))
	r.Run(0, "triggers", "install")
	r.Exec(`INSERT INTO ad VALUES (1, 'a'); UPDATE ad SET title = 'b'; INSERT INTO shop VALUES (7)`)

	r.Run(0, "run", "--once", "--only", "relay")
	ads, audit, shops := r.Subscribe("ad"), r.Subscribe("ad.audit"), r.Subscribe("shop")
	equal(t, "audit records after the relay", len(audit.All()), 2)
	equal(t, "public records after the relay", len(ads.All()), 0)

	// The relay's commit marker is now the last entry of a partition.
	r.Exec(`INSERT INTO ad VALUES (2, 'not relayed')`)
	r.Run(0, "run", "--once", "--only", "enricher:ad")
	must(t, differs(r, ads, allAds+` WHERE id = 1`))
	equal(t, "the audit id header", ads.All()[0].Header(auditIDHeader), "2")
	equal(t, "audit records after the enricher", len(audit.All()), 2)
	equal(t, "records of the other entity", len(shops.All()), 0)

	admin := r.Admin()
	ends, err := admin.ListEndOffsets(t.Context(), r.Topic("ad.audit"))
	must(t, err)
	committed, err := admin.FetchOffsets(t.Context(), r.Name+".enricher.ad")
	must(t, err)
	ends.Each(func(end kadm.ListedOffset) {
		at, _ := committed.Lookup(end.Topic, end.Partition)
		equal(t, fmt.Sprint("lag of partition ", end.Partition), end.Offset-max(at.At, 0), 0)
	})

	_, stages := r.Serve("--only", "relay:ad,enricher").Ready()
	var names []string
	for _, stage := range stages {
		names = append(names, stage.Stage)
	}
	equal(t, "stages", fmt.Sprint(names), "[relay:ad enricher:ad enricher:shop]")
	converges(r, ads, allAds)
	converges(r, shops, `SELECT to_jsonb(shop) FROM shop`)
}

func TestOnceWaitsForNeitherABurstNorAnOpenTransaction(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable, liveOnly+"collapse: {quiet: 1h, max_wait: 1h}")
	open := r.Begin(`INSERT INTO ad VALUES (1, 'uncommitted')`)
	r.Exec(`INSERT INTO ad VALUES (2, 'waiting')`)
	r.Run(0, "run", "--once")
	ads := r.Subscribe("ad")
	must(t, differs(r, ads, allAds))

	must(t, open.Commit(t.Context()))
	r.Run(0, "run", "--once")
	must(t, differs(r, ads, allAds))
}

func TestTopicsAreCreatedAsPrinted(t *testing.T) {
	t.Parallel()
	r := installed(t, oldAds, "table: ad")
	configure := func(topics string) {
		r.ConfigureAll(fmt.Sprintf("kafka: {brokers: %q, topics: %s}\nentities:\n", strings.Join(r.Brokers, ","), topics) + entity(r, "ad", "table: ad"))
	}
	configure("{create: false}")
	refusal(t, r.Run(1, "run", "--once"), r.Topic("ad.audit"), "kafka print")

	configure("{config: {max.message.bytes: 2000000}}")
	r.Run(0, "run", "--once")
	want := map[string]string{
		r.Topic("ad"):              "3 compact 604800000 2000000",
		r.Topic("ad.audit"):        "3 delete  2000000",
		r.Topic("ad.dead-letters"): "3 compact  2000000",
		r.Topic("state"):           "1 compact  2000000",
	}
	describe := func(partitions int, c map[string]string) string {
		return fmt.Sprintf("%d %s %s %s", partitions, c["cleanup.policy"], c["delete.retention.ms"], c["max.message.bytes"])
	}
	printed := result[struct {
		Topics []struct {
			Name       string
			Partitions int
			Config     map[string]string
		}
	}](r, 0, "kafka", "print").Topics
	equal(t, "printed topics", len(printed), len(want))
	admin := r.Admin()
	for _, topic := range printed {
		equal(t, topic.Name+" as printed", describe(topic.Partitions, topic.Config), want[topic.Name])

		details, err := admin.ListTopics(t.Context(), topic.Name)
		must(t, err)
		configs, err := admin.DescribeTopicConfigs(t.Context(), topic.Name)
		must(t, err)
		set := map[string]string{}
		for _, c := range configs[0].Configs {
			if c.Source.String() == "DYNAMIC_TOPIC_CONFIG" {
				set[c.Key] = c.MaybeValue()
			}
		}
		equal(t, topic.Name+" as created", describe(len(details[topic.Name].Partitions), set), want[topic.Name])
	}

	configure("{create: false}")
	r.Run(0, "doctor")
}

func TestTail(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable, liveOnly+brisk)
	refusal(t, r.Run(1, "tail", "ad"), "does not exist", "auditrelay run")
	r.Serve()
	ads := r.Subscribe("ad")
	r.Exec(`INSERT INTO ad VALUES (1, E'red\x1b[31m')`)
	converges(r, ads, allAds)

	following := r.Start("tail", "ad")
	shows := func(text string) {
		t.Helper()
		testenv.Eventually(t, "tail to show "+text, func() error {
			if !strings.Contains(following.Stdout(), text) {
				return errors.New(following.Stdout())
			}
			return nil
		})
	}
	shows(`{"id":1}  {"id":1,"title":"red\u001b[31m"}`)
	r.Exec(`DELETE FROM ad`)
	shows(`{"id":1}  (deleted)`)
	following.Signal(os.Interrupt)
	equal(t, "exit code after Ctrl-C", following.Wait(), 0)

	type line struct {
		Time       time.Time
		Headers    map[string]string
		Key, Value json.RawMessage
	}
	var lines []string
	for text := range strings.Lines(r.Run(0, "tail", "ad", "--from-start", "--follow=false", "--json").Stdout()) {
		var l line
		must(t, json.Unmarshal([]byte(text), &l))
		lines = append(lines, fmt.Sprintf("%s %s %s", l.Headers[auditIDHeader], l.Key, l.Value))
	}
	equal(t, "lines", strings.Join(lines, "; "), `1 {"id":1} {"id":1,"title":"red\u001b[31m"}; 2 {"id":1} null`)

	first := result[line](r, 0, "tail", "ad", "--audit", "--from-start", "-n", "1")
	mentions(t, string(first.Value), `{"adAuditId":1,"adId":1,"auditDate":"`)
}
