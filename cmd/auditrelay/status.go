package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/service"
)

func (a *app) statusCommand() *cobra.Command {
	var opts flow.StatusOptions
	const help = "Show who leads, how far each stage lags, and what is parked; exit with 3 if anything is in trouble"
	c := a.command("status", help, func(ctx context.Context, _ []string) error {
		if opts.MaxLag <= 0 {
			return health.Usagef("--max-lag must be above 0").WithFix("write a duration such as 90s or 2h")
		}
		return a.withService(service.Needs(), func(s *service.Service) error {
			status, unknown, err := s.Status(ctx, opts)
			return cmp.Or(unknown, a.show(status, err))
		})
	})
	flags := c.Flags()
	flags.BoolVar(&opts.Tables.All, "all-tables", false,
		fmt.Sprintf("list every table of a sink that merges, and not only the worst %d", flow.WorstTables))
	flags.StringVar(&opts.Tables.Text, "table", "", "list those of its tables whose names contain this text")
	flags.DurationVar(&opts.MaxLag, "max-lag", flow.DefaultMaxLag, "exit with 3 above this lag; raise it for runs from cron")
	return a.reporting(c)
}
