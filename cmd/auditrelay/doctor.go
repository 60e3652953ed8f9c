package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/service"
)

func (a *app) doctorCommand() *cobra.Command {
	var only, schemaDir string
	var c *cobra.Command
	c = a.command("doctor", "Check everything that the promises rest on", func(ctx context.Context, _ []string) error {
		// An empty value is as a rule an unset variable in CI, and must not turn a check off.
		given := c.Flags().Changed
		switch {
		case given("only") && only != "source":
			return health.Usagef("--only cannot be %q", only).WithFix("write --only source, or leave it out to check everything")
		case given("schemas") && !given("only"):
			return health.Usagef("--schemas needs --only source").WithFix("add --only source, or leave out --schemas to check the registry")
		case given("schemas"):
			if _, err := os.ReadDir(schemaDir); err != nil {
				return health.Usagef("--schemas %q is not a folder that can be read: %w", schemaDir, err).
					WithFix("name the folder that `auditrelay schemas print --dir DIR` wrote")
			}
		}
		need, check := service.Needs(), func(f flow.Flow) health.Findings { return f.Check(ctx) }
		if given("only") {
			need = entityflow.NeedsSource // With that, the config has no flows but entities.
			check = func(f flow.Flow) health.Findings { return f.(*entityflow.Entity).CheckSource(ctx, schemaDir) }
		}
		return a.withService(need, func(s *service.Service) error { return a.show(s.Doctor(check), ctx.Err()) })
	})
	c.Flags().StringVar(&only, "only", "", "source: check only the config, tables and triggers, with no Kafka or registry")
	c.Flags().StringVar(&schemaDir, "schemas", "", "with --only source, also check compatibility with the .avsc files in this folder")
	return a.reporting(c)
}
