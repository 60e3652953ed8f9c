package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
)

func (a *app) tailCommand() *cobra.Command {
	var opts inspect.TailOptions
	const help = "Print an entity's latest records, decoded, and follow its topic"
	c := a.command("tail ENTITY", help, func(ctx context.Context, args []string) error {
		if opts.Limit < 0 {
			return health.Usagef("--limit is negative").WithFix("leave it out to see every record")
		}
		return a.withEntity(args[0], entityflow.NeedsKafka|config.RegistrySection, func(e *entityflow.Entity) error {
			return e.Tail(ctx, opts, func(r inspect.Record) error {
				return a.report(r, func() {
					value := string(r.Value)
					if r.Error != "" {
						value = "(undecodable: " + r.Error + ")"
					} else if value == "null" {
						value = "(deleted)"
					}
					a.printf("%s  %d/%d  %s  %s", r.Time.Format("15:04:05.000Z"), r.Partition, r.Offset, r.Key, value)
				})
			})
		})
	})
	c.Flags().BoolVar(&opts.Audit, "audit", false, "read the audit topic")
	c.Flags().BoolVar(&opts.FromStart, "from-start", false, "start at the oldest record")
	c.Flags().BoolVar(&opts.Follow, "follow", true, "wait for new records; --follow=false exits at the end")
	c.Flags().IntVarP(&opts.Limit, "limit", "n", 0, "exit after this many records")
	return a.reporting(c)
}
