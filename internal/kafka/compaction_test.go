package kafka

import (
	"errors"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestMarkingEndsOnceTheLastTombstoneIsGone(t *testing.T) {
	c, topics := newCluster(t)
	ctx, public := t.Context(), topics.Public
	testenv.SetTopicConfig(t, c.admin, public.Name, maxCompactionLag, "1000")
	testenv.SetTopicConfig(t, c.admin, public.Name, deleteRetention, "500")
	must(t, c.Produce(ctx, public.Record([]byte("kept"), []byte("v"))))
	must(t, c.Produce(ctx, public.Record([]byte("deleted"), nil)))
	pass := func(erased ErasedPartitions) (end int64) {
		_, err := c.MarkIdlePartitions(ctx, []Spec{{Name: public.Name}}, erased)
		must(t, err)
		fence(t, c, ".compaction").Close() // this waits for the marker, which the broker writes after it has answered
		ends, err := c.Ends(ctx, public.Name)
		must(t, err)
		return ends[0]
	}
	erased := ErasedPartitions{}
	var end int64
	testenv.Eventually(t, "the partition to settle", func() error {
		if end = pass(erased); len(erased) == 0 {
			return errors.New("it is still being marked")
		}
		return nil
	})
	left, err := c.CountRecords(ctx, Partition{public.Name, 0}, 0, end)
	if must(t, err); left != 1 {
		t.Errorf("marking has ended with %d records left", left)
	}
	if after := pass(ErasedPartitions{}); after != end {
		t.Errorf("a new instance has moved the end from %d to %d", end, after)
	}

	must(t, c.Produce(ctx, public.Record([]byte("kept"), nil)))
	testenv.Eventually(t, "marking to resume", func() error {
		if pass(erased) == end+1 {
			return errors.New("there is no marker after the new record")
		}
		return nil
	})
}

func TestATailSettlesOnlyWithProof(t *testing.T) {
	due := description{}.markersDue()
	if due != 46 {
		t.Errorf("23 days take 46 markers, and not %d", due)
	}
	for name, c := range map[string]struct {
		tail
		want bool
	}{
		"old markers are gone":    {tail{from: 4, end: 50, next: 50, markers: 30}, true},
		"too few were written":    {tail{from: 5, end: 50, next: 50, markers: 30}, false},
		"the cleaner is behind":   {tail{from: 4, end: 500, next: 500, markers: 496}, false},
		"it was not read in full": {tail{from: 4, end: 50, next: 40, markers: 30}, false},
	} {
		if got := c.erased(due); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
