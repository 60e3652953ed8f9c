package sinkflow

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/compare"
)

// Progress is told what a long command is doing, and how much of that is done. The total is 0 if it is unknown.
type Progress func(label string, done, total int64)

// Verify compares the destination with its topics, and repairs what differs if asked to.
func (s *Sink) Verify(ctx context.Context, repair bool, progress Progress) (result flow.Result, _ error) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) error {
		if err := s.checkComparable(opened); err != nil {
			return err
		}
		report, err := s.compare(ctx, opened, cluster, repair, progress)
		if err != nil {
			return err
		}
		err = report.Await(ctx, opened, cluster)
		result = s.verifiedResult(report)
		return err
	})
	return result, err
}

func (s *Sink) checkComparable(opened *sink.Sink) error {
	switch {
	case opened.IsComparable():
		return nil
	case s.cfg.Mode == config.ModeAppend:
		return health.Usagef("in mode append a key has no one row, so the table can be neither compared nor rebuilt").
			WithFix("to load it again, empty it and run `auditrelay cursor set %s --offset earliest`", s.ref())
	default:
		return health.Usagef("what a %s has received cannot be read back", s.driver.Place).
			WithFix("to send everything again, run `auditrelay cursor set %s --offset earliest`", s.ref())
	}
}

func (s *Sink) compare(ctx context.Context, opened *sink.Sink, cluster *kafka.Cluster, repair bool, progress Progress,
) (*compare.Report, error) {
	partial := func(table string, topics []string) (string, error) { return s.whyPartial(ctx, cluster, table, topics) }
	return compare.Run(ctx, opened, cluster, compare.Options{Repair: repair, Partial: partial, Progress: progress})
}

func (s *Sink) verifiedResult(r *compare.Report) flow.Result {
	out := flow.Result{JSON: r, Found: r.Total() > 0 || r.Stalled != ""}
	listDifferences(&out, r.Differences, r.Total())
	out.Printf("Checked %s: %d missing, %d stale, %d extra.",
		flow.Count(r.Checked, "key"), r.Counts[sink.Missing], r.Counts[sink.Stale], r.Counts[sink.Extra])
	s.addRemarks(&out, r)
	if r.Repaired > 0 {
		out.Printf("Repaired %s.", flow.Count(r.Repaired, "key"))
	} else if r.Total() > r.Counts[sink.Failed] {
		out.Printf("To repair them: auditrelay verify %s --repair", s.ref())
	}
	return out
}

func listDifferences(out *flow.Result, differences []compare.Difference, total int64) {
	const most = 20
	shown := differences[:min(most, len(differences))]
	for _, d := range shown {
		key := strings.TrimPrefix(d.Table+"  "+cmp.Or(d.Key, "(the empty key)"), "  ")
		out.Printf("%s", strings.TrimSpace(fmt.Sprintf("%-8s %s  %s", d.Kind, key, d.Reason)))
	}
	if more := total - int64(len(shown)); more > 0 {
		out.Printf("… and %d more", more)
	}
}

func (s *Sink) addRemarks(out *flow.Result, r *compare.Report) {
	if n := r.Counts[sink.Failed]; n > 0 {
		out.Printf("%d could not be decoded or stored. `auditrelay dead-letters list %s` has those that are parked.", n, s.ref())
	}
	if r.Stalled != "" {
		out.Printf("%d more differ and have a record waiting, but %s. See `auditrelay status`.", r.InFlight, r.Stalled)
	} else if r.InFlight > 0 {
		out.Printf("%d more had a record on its way, which has arrived.", r.InFlight)
	}
	out.Lines = append(out.Lines, r.Notes...)
}
