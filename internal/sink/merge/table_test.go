package merge

import (
	"errors"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

func TestWhenALoadIsDue(t *testing.T) {
	p, t0 := kafka.Partition{Topic: "t"}, time.Unix(1e9, 0)
	for _, c := range []struct {
		name            string
		unloaded        int64
		err             error
		interval, after time.Duration
		want            bool
	}{
		{"nothing to load", 0, nil, time.Second, time.Hour, false},
		{"a trickle gathers", 1, nil, 3 * time.Second, 2 * time.Second, false},
		{"until the interval is over", 1, nil, 3 * time.Second, 3 * time.Second, true},
		{"staging stays fresh between rare merges", 1, nil, time.Hour, maxLoadInterval, true},
		{"a backlog does not wait", backlog, nil, time.Hour, 0, true},
		{"an outage is tried again soon", 1, errors.New("down"), time.Hour, time.Second, true},
		{"a halted table rests, whatever its backlog", backlog, health.Stopf("no"), time.Second, haltPause - 1, false},
		{"but not for good", 0, health.Stopf("no"), time.Hour, haltPause, true},
	} {
		l := &table{partitions: []kafka.Partition{p}, cursors: sink.Cursors{p: {Next: 7}}}
		l.observeEnds(map[kafka.Partition]kafka.StableEnd{p: {Stable: 7 + c.unloaded}}, t0, nil)
		l.loads.served = t0
		l.loads.end(t0, c.err)
		if got := l.loadDue(t0.Add(c.after), c.interval); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}

func TestATableIgnoresWhatWasReadBeforeItsLastLoad(t *testing.T) {
	p, t0 := kafka.Partition{Topic: "t"}, time.Unix(1e9, 0)
	l := &table{partitions: []kafka.Partition{p}, cursors: sink.Cursors{p: {Next: 7}}}
	l.loads.served = t0
	l.loads.end(t0.Add(2*time.Second), nil)
	older, shorter := sink.Cursors{p: {Next: 3}}, map[kafka.Partition]kafka.StableEnd{p: {Stable: 3}}

	l.observeEnds(shorter, t0.Add(time.Second), nil)
	if l.observeCursors(older, t0.Add(time.Second)); l.stale || l.cursors[p].Next != 7 {
		t.Errorf("old news changed the table: %+v", l)
	}
	l.observeEnds(shorter, t0.Add(3*time.Second), nil)
	if l.observeCursors(older, t0.Add(3*time.Second)); !l.stale || l.cursors[p].Next != 3 {
		t.Errorf("a rewind was missed: %+v", l)
	}
}

func TestGatheringCountsAsWaiting(t *testing.T) {
	p, t0 := kafka.Partition{Topic: "t"}, time.Unix(1e9, 0)
	l := &table{partitions: []kafka.Partition{p}}
	for second := range int64(3) { // its first record is seen after a second
		l.observeEnds(map[kafka.Partition]kafka.StableEnd{p: {Stable: second}}, t0.Add(time.Duration(second)*time.Second), nil)
	}
	for after, want := range map[time.Duration]time.Duration{4 * time.Second: 3 * time.Second, time.Hour: maxLoadInterval} {
		if now := t0.Add(after); now.Sub(l.waitingSince(now, time.Minute)) != want {
			t.Errorf("after %s it has waited %s, want %s", after, now.Sub(l.waitingSince(now, time.Minute)), want)
		}
	}
	l.cursors = sink.Cursors{}
	l.loaded(&stager{loader: &sink.Loader{Cursors: sink.Cursors{p: {Next: 2}}}, mapper: &rowmap.Mapper{}, staging: &staging{}}, false)
	if now := t0.Add(time.Hour); l.waitingSince(now, time.Minute) != now {
		t.Error("it is still waiting once it has caught up")
	}
}

func TestABacklogGainsNoWaitingFromBeingBehind(t *testing.T) {
	p, t0 := kafka.Partition{Topic: "t"}, time.Unix(1e9, 0)
	l := &table{partitions: []kafka.Partition{p}}
	l.observeEnds(map[kafka.Partition]kafka.StableEnd{p: {Stable: 100 * backlog}}, t0, nil)
	now := t0.Add(time.Minute)
	l.loads.end(now, nil)
	if waited := now.Sub(l.waitingSince(now, 5*time.Second)); waited != 0 {
		t.Errorf("it has waited %s as its load ends", waited)
	}
}

func TestOnlyAStepThatIsOfferedAsItEndsIsBackAgain(t *testing.T) {
	var s step
	now := time.Unix(1e9, 0)
	first := s.work(now, now, 1).Again
	s.end(now, nil)
	if at, later := s.work(now, now, 1).Again, s.work(now.Add(time.Second), now, 1).Again; first || !at || later {
		t.Errorf("before any turn %t, as one ends %t, after a pause %t", first, at, later)
	}
	if s.end(now, errors.New("locked")); !s.work(now.Add(time.Second), now, 1).Again {
		t.Error("the wait after a failure counts as a pause")
	}
}

func TestAnIdleTableGetsATurnForItsCheckpoint(t *testing.T) {
	p, t0 := kafka.Partition{Topic: "t"}, time.Unix(1e9, 0)
	for retention, want := range map[kafka.Retention]bool{kafka.Retention((24 * time.Hour).Milliseconds()): true, kafka.NotCompacted: false} {
		at := sink.Cursor{Table: "t", Checkpoints: []sink.Checkpoint{{AtMs: t0.UnixMilli(), Retention: retention}}}
		l := &table{partitions: []kafka.Partition{p}, cursors: sink.Cursors{p: at}}
		if l.loadDue(t0.Add(time.Hour), time.Second) || l.loadDue(t0.Add(2*time.Hour), time.Second) != want {
			t.Errorf("with a retention of %d, a turn after two hours and not before: want %t", retention, want)
		}
	}
}
