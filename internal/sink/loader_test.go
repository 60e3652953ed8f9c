package sink

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

func TestTheLimitKeepsTransactionsShortAndOtherwiseGetsOutOfTheWay(t *testing.T) {
	const batch = 30_000
	settle := func(s writeLimit, each time.Duration) (_ writeLimit, longest time.Duration) {
		for range 20 {
			records := s.bound(batch)
			took := time.Duration(records) * each
			s, longest = s.after(records, took), max(longest, took)
		}
		return s, longest
	}
	cheap, _ := settle(firstLimit, 10*time.Microsecond)
	if cheap.bound(batch) != batch {
		t.Errorf("cheap records go %d at a time", cheap)
	}
	if _, longest := settle(firstLimit, 30*time.Millisecond); longest > 20*time.Second {
		t.Errorf("a transaction of dear records took %s", longest)
	}
	if s, _ := settle(cheap, time.Minute); s != 1 {
		t.Errorf("records of a minute each go %d at a time", s)
	}
	if s, _ := settle(0, time.Minute); s != 0 {
		t.Errorf("a sink has got the writeLimit %d", s)
	}
}

func TestAFixThatIsACommandOnTheSinkIsAnCommandError(t *testing.T) {
	s := Direct(&flow.Env{Config: &config.Config{}}, config.Sink{Name: "s"}, dest.Driver{}, desttest.NewKeyValue(), nil)
	_, unreadable := ReadCursor(dest.Offset{State: "{"})
	bad := &directBatch{entries: []directEntry{{Entry: Entry{Record: &kgo.Record{Topic: "t"}, Bad: errors.New("bad")}}}}
	for name, err := range map[string]error{
		"a cursor that cannot be read": unreadable,
		"a topic that was made again":  s.CheckCursor(onlyPartition, NewCursor("a", 0), "b", kafka.Extent{}, ""),
		"a cursor past the end":        s.CheckCursor(onlyPartition, NewCursor("", 1), "", kafka.Extent{}, ""),
		"a cursor before the start":    s.CheckCursor(onlyPartition, NewCursor("", 0), "", kafka.Extent{Start: 1, End: 1}, ""),
		"a table that is gone":         s.CheckCursor(onlyPartition, Cursor{Table: "t"}, "", kafka.Extent{}, ""),
		"missed deletes":               s.errMissedDeletes(onlyPartition, Cursor{}),
		"lost records":                 s.ExplainLost(kafka.ErrLost),
		"own tables that are gone":     ExplainOwnTables(dest.ErrChanged),
		"a bad record":                 Load(t.Context(), (&Run{Sink: s}).NewLoader(nil), bad, nil, nil),
	} {
		if _, marked := errors.AsType[CommandError](err); !marked || !health.Halts(err) || !strings.Contains(health.FixOf(err), "`auditrelay ") {
			t.Errorf("%s gave %v (%s), and marked is %t", name, err, health.FixOf(err), marked)
		}
	}
}

type pacedReplica struct{ dest.JSONReplica }

func (pacedReplica) MaxRecords() int { return 2 }

func TestAPacedReplicaGetsABatchInPartsWithTheirOwnCursors(t *testing.T) {
	s := Direct(&flow.Env{Config: &config.Config{}}, config.Sink{Name: "s", Mode: config.ModeAppend}, dest.Driver{}, pacedReplica{desttest.NewKeyValue()}, nil)
	var b directBatch
	for offset := range int64(6) {
		b.add(directEntry{Entry: Entry{Record: &kgo.Record{Topic: "t", Offset: offset}, Skipped: offset == 1}})
	}
	var reached []int64
	write := func(_ context.Context, _ *directBatch, c *Commit) error {
		reached = append(reached, c.Reached[kafka.Partition{Topic: "t"}].Next)
		return nil
	}
	run := &Run{Sink: s, Options: Options{Counts: &Counts{}}}
	if err := Load(t.Context(), run.NewLoader(Cursors{}), &b, write, func() {}); err != nil || !slices.Equal(reached, []int64{3, 5, 6}) {
		t.Errorf("reached the offsets %v, with %v", reached, err)
	}
}
