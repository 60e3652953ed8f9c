package pipeline

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// Nothing is written after the delete, so the deadline alone would leave the value in
// the active segment for ever. A dirty ratio of 1 leaves all the work to the deadline.
func TestADeletedEntityLeavesAnIdleTopic(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec("CREATE TABLE ad (id int PRIMARY KEY, title text); INSERT INTO ad VALUES (1, 'call Alice'), (2, 'bicycle')")
	const topics = "{config: {max.compaction.lag.ms: 2000, delete.retention.ms: 500, min.cleanable.dirty.ratio: 1}}"
	r.ConfigureAll(fmt.Sprintf("kafka: {brokers: %q, topics: %s}\nentities:\n  ad: {table: ad, format: json, %s}\n",
		strings.Join(r.Brokers, ","), topics, r.Topics("ad")))
	r.Run(0, "triggers", "install")
	r.Run(0, "run", "--once")
	stored := func() []rig.Record { return r.SubscribeAs("ad", kgo.ReadUncommitted()).All() }
	personal := func(record rig.Record) bool { return bytes.Contains(record.Value, []byte("Alice")) }
	if !slices.ContainsFunc(stored(), personal) {
		t.Fatal("the ad was not published")
	}

	r.Exec("DELETE FROM ad WHERE id = 1")
	service := r.Serve()
	testenv.Eventually(t, "the value and its tombstone are gone", func() error {
		if left := stored(); len(left) != 1 || !bytes.Contains(left[0].Value, []byte("bicycle")) {
			return fmt.Errorf("%d records are left", len(left))
		}
		return nil
	})
	service.Stop()

	testenv.SetTopicConfig(t, r.Admin(), r.Topic("state"), "max.compaction.lag.ms", "9223372036854775807")
	mentions(t, r.Run(0, "doctor").Stdout(),
		"ok       erasure: topic "+r.Topic("ad")+" is due for compaction 2s after",
		"ok       erasure: topic "+r.Topic("ad.dead-letters")+" is due for compaction 2s after",
		"ok       erasure: topic "+r.Topic("ad.audit")+" deletes a segment 7d after",
		"warning  erasure: topic "+r.Topic("state")+" has no max.compaction.lag.ms")
}
