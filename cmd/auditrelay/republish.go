package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/verify"
	"github.com/auditrelay/auditrelay/relay"
)

// The commands that send an entity's keys through the audit topic again: replay, backfill and verify.

func (a *app) replayCommand() *cobra.Command {
	var r entityflow.Replay
	const help = "Republish the entities of a range of audit rows, or by key"
	c := a.command("replay ENTITY", help, func(ctx context.Context, args []string) error {
		if s := r.Selection; s.From != nil && s.To != nil && *s.From > *s.To {
			return health.Usagef("--from-audit-id %d is after --to-audit-id %d", *s.From, *s.To).WithFix("swap them")
		}
		need := entityflow.Needs
		if r.DryRun {
			need = entityflow.NeedsSource
		}
		return a.withEntity(args[0], need, func(e *entityflow.Entity) error {
			bar := a.progress()
			r.Progress = func(done, total int64) { bar.update("replaying", done, total) }
			done, err := e.Replay(ctx, r)
			bar.clear()
			text := fmt.Sprintf("%s %s to the audit topic", either(r.DryRun, "Would send", "Sent"), flow.Count(done.Records, "record"))
			if done.LastID != 0 {
				text += fmt.Sprintf(", for audit ids %d to %d", done.FirstID, done.LastID)
			}
			return a.show(flow.Result{JSON: done, Lines: []string{text + "."}}, err)
		})
	})
	flags := c.Flags()
	flags.Func("from-audit-id", "the first audit `id`", wholeNumber(&r.Selection.From))
	flags.Func("to-audit-id", "the last audit `id` (default: the newest)", wholeNumber(&r.Selection.To))
	flags.Func("since", "a `time` such as 2026-03-01T08:00:00Z, or an age such as 90m or 2d", func(text string) (err error) {
		r.Selection.Since, err = parseSince(text, time.Now())
		return err
	})
	flags.StringArrayVar(&r.Keys, "key", nil, "one entity's `key`, or column=value,column=value; may be repeated")
	flags.BoolVar(&r.DryRun, "dry-run", false, "count what would be sent")
	c.MarkFlagsOneRequired("from-audit-id", "since", "key")
	for _, other := range []string{"from-audit-id", "to-audit-id", "since"} {
		c.MarkFlagsMutuallyExclusive("key", other)
	}
	return a.reporting(c)
}

// parseSince refuses a time with no zone, which could be the operator's, the
// machine's or the database's.
func parseSince(text string, now time.Time) (time.Time, error) {
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, err := strconv.ParseUint(days, 10, 16); err == nil {
			return now.Add(-time.Duration(n) * 24 * time.Hour), nil
		}
	}
	if age, err := time.ParseDuration(text); err == nil && age > 0 {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00"} {
		if at, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("give a time with its zone, " +
		"such as 2026-03-01T08:00:00Z or 2026-03-01T09:00:00+01:00, or an age such as 90m")
}

// wholeNumber reads a flag whose absence differs from 0.
func wholeNumber(into **int64) func(string) error {
	return func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return errors.New("it is not a whole number")
		}
		*into = &n
		return nil
	}
}

func (a *app) backfillCommand() *cobra.Command {
	var restart bool
	const help = "Republish every existing entity, paced; run it again to resume"
	c := a.command("backfill ENTITY", help, func(ctx context.Context, args []string) error {
		return a.withPipeline(ctx, args[0], pipeline.Options{}, func(p *pipeline.Pipeline) error {
			total, err := p.Scanner.Estimate(ctx)
			if err != nil {
				return err
			}
			bar := a.progress()
			sent, err := relay.Backfill(ctx, p, restart, func(sent int64) { bar.update("backfilling", sent, total) })
			bar.clear()
			if err != nil {
				a.notef("Stopped after %s. Run the command again, without --restart, to go on from there.", flow.Count(sent, "key"))
				return err
			}
			return a.report(map[string]any{"entity": p.Name, "records": sent}, func() {
				a.printf("Sent %s to the audit topic.", flow.Count(sent, "key"))
			})
		})
	})
	c.Flags().BoolVar(&restart, "restart", false, "start from the first key, even after an interrupted backfill")
	return a.reporting(c)
}

func (a *app) withPipeline(ctx context.Context, name string, opts pipeline.Options, use func(*pipeline.Pipeline) error) error {
	return a.withEntity(name, entityflow.Needs, func(e *entityflow.Entity) error {
		p, err := e.Open(ctx, opts)
		if err != nil {
			return err
		}
		defer p.Close()
		return use(p)
	})
}

func (a *app) verifyCommand() *cobra.Command {
	var repair bool
	c := a.command("verify ENTITY", "Compare the public topic with the database", func(ctx context.Context, args []string) error {
		opts := pipeline.Options{ReadOnly: !repair}
		return a.withPipeline(ctx, args[0], opts, func(p *pipeline.Pipeline) error { return a.verify(ctx, p, repair) })
	})
	c.Flags().BoolVar(&repair, "repair", false, "republish the keys that differ")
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
