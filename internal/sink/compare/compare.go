// Package compare compares a sink's destination with its topics, and repairs what differs. It may run under live writes.
//
// It reads the sink's offsets first, then the destination, and then the rest of the topic. A key with no record
// from those offsets on was not written while it was looked at, so it must equal its last record. Any other key is in flight.
package compare

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

const (
	// These bound the records that are compared at once.
	batchRecords = 1000
	batchBytes   = 4 << 20
)

// Options says what to do about differences.
type Options struct {
	Repair bool
	// Partial returns why a table may hold rows that its topics no longer name, or "". Such rows are then left alone.
	Partial func(table string, topics []string) (string, error)
	// Progress is told what is being done, and how much of that is done. The total is an upper bound, or 0 if unknown.
	Progress func(label string, done, total int64)
}

// Run compares each of the sink's tables.
func Run(ctx context.Context, s *sink.Sink, cluster *kafka.Cluster, opts Options) (*Report, error) {
	report := newReport(s.Config.Name)
	v, err := s.Snapshot(ctx, cluster)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.Missing(v.Topics), v.CheckCursors()); err != nil {
		return nil, err
	}
	// Every record before the offsets that was parked is among these, since they are read after the offsets.
	parked, err := s.ParkedPlaces(ctx)
	if err != nil {
		return nil, err
	}
	tables, err := v.Tables()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		t := &table{Options: opts, sink: s, start: v, name: name, topics: tables[name], parked: parked, report: report}
		if err := t.run(ctx); err != nil {
			return nil, err
		}
	}
	if len(tables) == 1 {
		report.omitTables()
	}
	return report, nil
}

// table is the comparison of one table, index or prefix.
type table struct {
	Options
	sink   *sink.Sink
	start  *sink.Snapshot
	name   string
	topics []string
	parked map[sink.Place]string // with their reasons
	report *Report

	rows       sink.Comparer
	keys       *keys
	unreadable bool // some record that was applied no longer shows which row it wrote
}

// suspect is a key that differs, perhaps only because a change is on its way.
type suspect struct {
	sink.Difference
	id     string
	record *kgo.Record // nil if no record names it
}

func (t *table) run(ctx context.Context) (err error) {
	if t.rows, err = t.sink.Mode.(sink.Comparable).NewComparer(ctx, t.start.Cluster, t.start.Cursors, t.topics, t.Repair); err != nil {
		return err
	}
	if t.keys, err = newKeys(ctx, t.start, t.topics, t.rows, t.sink.Config.Key == nil); err != nil {
		return err
	}
	defer t.keys.close()
	if err := t.keys.catchUp(ctx, t.counter("reading", t.start.Size(t.topics))); err != nil {
		return err
	}
	if err := t.compareRecords(ctx); err != nil {
		return err
	}
	// This is asked after the topics were read, since retention may have taken records meanwhile.
	reason, err := t.Partial(t.name, t.topics)
	if err != nil {
		return err
	}
	if t.unreadable {
		reason = "some records do not show which row they wrote"
	} else if len(t.keys.cursorsIn(t.start.Cursors)) == 0 { // A repair could not tell when it begins.
		reason = "the sink has not begun to fill it"
	}
	if reason == "" {
		return t.findUnnamed(ctx)
	}
	t.report.Notes = append(t.report.Notes, fmt.Sprintf("%s was not searched for keys that no record names, since %s.", t.name, reason))
	return nil
}

// counter returns a function to call for each step of some work.
func (t *table) counter(doing string, total int64) func() {
	var done int64
	return func() {
		done++
		if done%batchRecords == 0 {
			t.Progress(doing+" "+t.name, done, total)
		}
	}
}

// compareRecords reads the topics again, since only the place of each key's last record was kept.
func (t *table) compareRecords(ctx context.Context) error {
	var batch []suspect
	var size int
	step := t.counter("comparing", t.start.Size(t.topics))
	for _, topic := range t.topics {
		err := t.keys.readAgain(ctx, topic, func(r *kgo.Record) error {
			step()
			id, ok, err := t.keys.idOf(ctx, r)
			switch {
			case !ok:
				return err
			case !t.keys.take(id, r):
				return nil
			case err != nil:
				t.noteUnreadable(r, err)
				return nil
			}
			// A record shares its memory with all that was fetched with it.
			kept := *r
			kept.Key, kept.Value = slices.Clone(r.Key), slices.Clone(r.Value)
			batch = append(batch, suspect{id: id, record: &kept})
			size += sink.MemoryOf(r)
			if len(batch) < batchRecords && size < batchBytes {
				return nil
			}
			full := batch
			batch, size = nil, 0
			return t.compare(ctx, full)
		})
		if err != nil {
			return err
		}
	}
	return t.compare(ctx, batch)
}

// noteUnreadable reports a record whose row cannot be told, unless it is a tombstone or the sink has yet to come to it.
func (t *table) noteUnreadable(r *kgo.Record, why error) {
	if r.Value == nil || !t.keys.isApplied(r) {
		return
	}
	where := fmt.Sprintf("%s offset %d", sink.PartitionOf(r), r.Offset)
	t.report.add(t.name, where, sink.Difference{Kind: sink.Failed, Reason: why.Error()})
	if _, isParked := t.parked[sink.PlaceOf(r)]; !isParked {
		t.unreadable = true
	}
}

func recordsOf(suspects []suspect) (records []*kgo.Record, unnamed []string) {
	for _, s := range suspects {
		if s.record != nil {
			records = append(records, s.record)
		} else {
			unnamed = append(unnamed, s.id)
		}
	}
	return records, unnamed
}

func (t *table) compare(ctx context.Context, batch []suspect) error {
	if len(batch) == 0 {
		return nil
	}
	records, _ := recordsOf(batch)
	differences, err := t.rows.Compare(ctx, records)
	if err != nil {
		return err
	}
	t.report.Checked += int64(len(batch))
	var suspects []suspect
	for i, s := range batch {
		s.Difference = differences[i]
		if reason, isParked := t.parked[sink.PlaceOf(s.record)]; isParked && s.Kind != "" {
			s.Difference = sink.Difference{Kind: sink.Failed, Reason: reason}
		}
		if s.Kind != "" {
			suspects = append(suspects, s)
		}
	}
	return t.judge(ctx, suspects)
}

// findUnnamed finds the rows that no record names, as when their tombstones have expired.
func (t *table) findUnnamed(ctx context.Context) error {
	var suspects []suspect
	step := t.counter("searching", t.keys.count())
	err := t.rows.IDs(ctx, func(id string) error {
		step()
		if !t.keys.takeUnnamed(id) {
			return nil
		}
		t.report.Checked++
		suspects = append(suspects, suspect{Difference: sink.Difference{Kind: sink.Extra}, id: id})
		if len(suspects) < batchRecords {
			return nil
		}
		err := t.judge(ctx, suspects)
		suspects = suspects[:0]
		return err
	})
	if err != nil {
		return err
	}
	return t.judge(ctx, suspects)
}
