package sinkflow

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/compare"
)

// rebuilt is what `sinks rebuild --json` prints.
type rebuilt struct {
	Sink    string   `json:"sink"`
	Tables  []string `json:"tables"`  // or the indexes or the prefixes
	Written int64    `json:"written"` // records, tombstones included
	Removed int64    `json:"removed"` // keys that were extra, if it was rebuilt in place
	Parked  int64    `json:"parked"`
}

// Rebuild fills the destination afresh, while the sink and its readers go on.
func (s *Sink) Rebuild(ctx context.Context, progress Progress) (result flow.Result, _ error) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) error {
		tables, err := s.checkRebuildable(ctx, opened, cluster)
		if err != nil {
			return err
		}
		b := &rebuild{flow: s, sink: opened, cluster: cluster, progress: progress}
		b.done = rebuilt{Sink: s.cfg.Name, Tables: slices.Sorted(maps.Keys(tables))}
		if replica, ok := opened.Replica.(dest.Replaceable); ok {
			topics := slices.Concat(slices.Collect(maps.Values(tables))...)
			err = replica.Replace(ctx, topics, func(fresh dest.JSONReplica) error { return b.fill(ctx, topics, fresh) })
		} else {
			err = b.inPlace(ctx)
		}
		if err != nil {
			return err
		}
		b.done.Parked, err = opened.Parked(ctx)
		result = b.result()
		return err
	})
	return result, err
}

// checkRebuildable returns the topics of each table, unless a rebuild would drop keys that belong there.
func (s *Sink) checkRebuildable(ctx context.Context, opened *sink.Sink, cluster *kafka.Cluster) (map[string][]string, error) {
	if err := s.checkComparable(opened); err != nil {
		return nil, err
	}
	v, err := opened.Measure(ctx, cluster, nil)
	if err = cmp.Or(err, opened.Missing(v.Topics)); err != nil {
		return nil, err
	}
	tables, err := v.Tables()
	for table, topics := range tables {
		reason, err := s.whyPartial(ctx, cluster, table, topics)
		if err != nil {
			return nil, err
		}
		if reason != "" {
			return nil, health.Stopf("a rebuild of %s could lose keys, since %s", table, reason).
				WithFix("`auditrelay verify %[1]s --repair` puts right the keys that the topic has; "+
					"to keep only those, empty it yourself and run `auditrelay cursor set %[1]s --offset earliest`", s.ref())
		}
	}
	return tables, err
}

// rebuild is one call of Rebuild.
type rebuild struct {
	flow     *Sink
	sink     *sink.Sink
	cluster  *kafka.Cluster
	progress Progress

	done     rebuilt
	compared *compare.Report // nil unless it was rebuilt in place
}

// inPlace writes only what differs, so readers never see a key go back in time. Only a sink
// that cannot go on from its offsets reads its topics from the start.
func (b *rebuild) inPlace(ctx context.Context) error {
	err := b.catchUp(ctx, b.sink)
	if _, stuck := errors.AsType[sink.CursorError](err); stuck {
		if _, err := b.sink.Seek(ctx, b.cluster, flow.Seek{Offset: flow.Earliest, Partition: -1, Force: true}); err != nil {
			return err
		}
		err = b.catchUp(ctx, b.sink)
	}
	if err != nil {
		return err
	}
	retried, err := b.sink.Retry(ctx, b.cluster, func(dest.Letter) bool { return true }, func(dest.Letter, string) {})
	if err != nil {
		return err
	}
	if b.compared, err = b.flow.compare(ctx, b.sink, b.cluster, true, b.progress); err != nil {
		return err
	}
	b.done.Removed = b.compared.Counts[sink.Extra]
	b.done.Written += retried.Applied + b.compared.Repaired - b.done.Removed
	return nil
}

// fill loads a new index, and brings it so close to the end of its topic that readers barely notice the swap.
func (b *rebuild) fill(ctx context.Context, topics []string, fresh dest.JSONReplica) error {
	const closeEnough, maxRounds = 2 * time.Second, 10
	cfg := b.flow.cfg
	cfg.Topics, cfg.Pattern = topics, "" // A topic that appears meanwhile has no new index.
	filling := sink.Direct(b.flow.env, cfg, b.flow.driver, fresh, nil)
	filling.Group = "" // Its offsets are not yet those that lag monitors should see.
	if err := b.catchUp(ctx, filling); err != nil {
		return err
	}
	// A load reads partitions side by side, so a key that has moved to another may have ended on an earlier record.
	if _, err := b.flow.compare(ctx, filling, b.cluster, true, b.progress); err != nil && !errors.Is(err, dest.ErrChangesValues) {
		return err
	}
	for range maxRounds {
		start := time.Now()
		if err := b.catchUp(ctx, filling); err != nil {
			return err
		}
		if time.Since(start) < closeEnough {
			break
		}
	}
	return b.checkNothingIsLost(ctx, filling)
}

// checkNothingIsLost refuses a new index that has parked the record of a key which readers find in
// the old one, unless the old one has parked it too.
func (b *rebuild) checkNothingIsLost(ctx context.Context, filling *sink.Sink) error {
	parkedBefore, err := b.sink.ParkedPlaces(ctx)
	if err != nil {
		return err
	}
	stored, err := filling.StoredCursors(ctx)
	if err != nil {
		return err
	}
	return filling.Letters(ctx, func(l dest.Letter) error {
		record := sink.RecordOf(l)
		if _, known := parkedBefore[sink.PlaceOf(record)]; known || l.Superseded {
			return nil
		}
		old, err := b.sink.Mode.(sink.Comparable).NewComparer(ctx, b.cluster, stored, []string{l.Topic}, false)
		if err != nil {
			return err
		}
		switch found, err := old.Compare(ctx, []*kgo.Record{record}); {
		case errors.Is(err, dest.ErrChangesValues):
		case err != nil, found[0].Kind == sink.Missing, found[0].Kind == sink.Failed:
			return err
		}
		return health.Stopf("readers keep the old %s, since the new one refuses %s offset %d: %s",
			b.flow.driver.Place, sink.PartitionOf(record), l.Offset, l.Reason).
			WithFix("correct the mapping, or the record at its source")
	})
}

// catchUp applies what the topics hold now. Running instances may do some of that.
func (b *rebuild) catchUp(ctx context.Context, s *sink.Sink) error {
	v, err := s.Measure(ctx, b.cluster, nil)
	if err != nil {
		return err
	}
	stored, err := s.StoredCursors(ctx)
	if err != nil {
		return err
	}
	total := v.Behind(stored)
	var counts sink.Counts
	running, stop := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for total > 0 && retry.Sleep(running, 100*time.Millisecond) == nil {
			b.progress("filling", counts.Records.Load()+counts.Parked.Load(), total)
		}
	})
	quiet := health.NewStatus(b.flow.ref(), slog.New(slog.DiscardHandler)) // An outage that lasts comes back as the error.
	err = s.Run(ctx, sink.Options{Status: quiet, Counts: &counts, Once: true})
	stop()
	reporter.Wait()
	b.done.Written += counts.Records.Load()
	return err
}

func (b *rebuild) result() flow.Result {
	out := flow.Result{JSON: b.done, Found: b.done.Parked > 0}
	written := flow.Count(b.done.Written, "record")
	if b.compared == nil {
		out.Printf("Rebuilt %s from %s. Readers now use the new %s.", someNames(b.done.Tables), written, b.flow.driver.Place)
	} else {
		out.Printf("Rebuilt in place. Checked %s, wrote %s and removed %s.",
			flow.Count(b.compared.Checked, "key"), written, flow.Count(b.done.Removed, "extra key"))
		out.Lines = append(out.Lines, b.compared.Notes...)
		failed := slices.DeleteFunc(b.compared.Differences, func(d compare.Difference) bool { return d.Kind != sink.Failed })
		listDifferences(&out, failed, b.compared.Counts[sink.Failed])
		out.Found = out.Found || b.compared.Counts[sink.Failed] > 0
	}
	if b.done.Parked > 0 {
		out.Printf("%d parked; see `auditrelay dead-letters list %s`.", b.done.Parked, b.flow.ref())
	}
	return out
}
