package main

import (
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
)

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
