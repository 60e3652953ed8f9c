package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
	"github.com/auditrelay/auditrelay/internal/verify"
)

func (a *app) verifyCommand() *cobra.Command {
	var repair bool
	const help = "Compare an entity's topic with the database, or a sink's destination with its topics"
	c := a.command("verify ENTITY|sink:NAME", help, func(ctx context.Context, args []string) error {
		if strings.HasPrefix(args[0], sinkflow.Kind().Prefix) {
			return a.withSink(args[0], func(s *sinkflow.Sink, progress sinkflow.Progress) (flow.Result, error) {
				return s.Verify(ctx, repair, progress)
			})
		}
		opts := pipeline.Options{ReadOnly: !repair}
		return a.withPipeline(ctx, args[0], opts, func(p *pipeline.Pipeline) error { return a.verify(ctx, p, repair) })
	})
	c.Flags().BoolVar(&repair, "repair", false, "republish the keys that differ, or put them right in the sink's destination")
	return a.reporting(c)
}

func (a *app) verify(ctx context.Context, p *pipeline.Pipeline, repair bool) error {
	entities, err := p.Scanner.Estimate(ctx)
	if err != nil {
		return err
	}
	bar := a.progress()
	totals := map[verify.Phase]int64{verify.Comparing: entities}
	progress := func(phase verify.Phase, done int64) { bar.update(string(phase), done, totals[phase]) }
	report, err := verify.Run(ctx, p, verify.Options{Repair: repair, Progress: progress})
	bar.clear()
	if err != nil {
		return err
	}
	if err := report.Await(ctx, p); err != nil {
		return err
	}
	return cmp.Or(a.report(report, func() { a.printVerified(p.Name, report) }), foundIf(report.Total() > 0 || report.Stalled != ""))
}

func (a *app) printDifferences(r verify.Report, most int) {
	for _, d := range r.Differences[:min(most, len(r.Differences))] {
		a.printf("%s", strings.TrimSpace(fmt.Sprintf("%-8s %s  %s", d.Kind, d.Key, d.Reason)))
	}
}

func (a *app) printVerified(entity string, r verify.Report) {
	const shown = 20
	a.printDifferences(r, shown)
	if more := r.Total() - shown; more > 0 {
		a.printf("… and %d more", more)
	}
	a.printf("Checked %s: %d missing, %d stale, %d extra.",
		flow.Count(r.Checked, "key"), r.Counts[verify.Missing], r.Counts[verify.Stale], r.Counts[verify.Extra])
	if n := r.Counts[verify.Failed]; n > 0 {
		a.printf("%d could not be read or encoded; see `auditrelay dead-letters list %s`.", n, entity)
	}
	if n := r.Counts[verify.Foreign]; n > 0 {
		a.printf("%d keys on the topic are not this entity's. Only their producer can remove them.", n)
	}
	if r.Stalled != "" {
		a.printf("%d more differ and have a change waiting, but %s. See `auditrelay status`.", r.InFlight, r.Stalled)
	} else if r.InFlight > 0 {
		a.printf("%d more had a change on its way, which has arrived.", r.InFlight)
	}
	if r.Republished > 0 {
		a.printf("Sent %s to the audit topic for repair.", flow.Count(r.Republished, "key"))
	} else if r.Total() > r.Counts[verify.Foreign]+r.Counts[verify.Failed] {
		a.printf("To republish them: auditrelay verify %s --repair", entity)
	}
}
