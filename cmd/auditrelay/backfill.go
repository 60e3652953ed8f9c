package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/relay"
)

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
