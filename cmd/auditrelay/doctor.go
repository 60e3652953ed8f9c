package main

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/service"
)

// examined is what doctor found for one entity, sink or processor.
type examined struct {
	Entity    string          `json:"entity,omitempty"`
	Sink      string          `json:"sink,omitempty"`
	Processor string          `json:"processor,omitempty"`
	Findings  health.Findings `json:"findings"`
}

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
		if given("only") {
			return a.examineSource(ctx, schemaDir)
		}
		return a.examineAll(ctx)
	})
	c.Flags().StringVar(&only, "only", "", "source: check only the config, tables and triggers, with no Kafka or registry")
	c.Flags().StringVar(&schemaDir, "schemas", "", "with --only source, also check compatibility with the .avsc files in this folder")
	return a.reporting(c)
}

func (a *app) examineSource(ctx context.Context, schemaDir string) error {
	return a.withService(needSource, func(s *service.Service) error {
		var all []examined
		for _, e := range s.Config.Entities {
			all = append(all, examined{Entity: e.Name, Findings: inspect.DoctorSource(ctx, s.Source, e, schemaDir)})
		}
		return a.reportExamined(ctx, all)
	})
}

func (a *app) examineAll(ctx context.Context) error {
	return a.withService(needPipeline|needSinks|needProcessors, func(s *service.Service) error {
		var all []examined
		for _, e := range s.Config.Entities {
			all = append(all, examined{Entity: e.Name, Findings: inspect.Doctor(ctx, s.Config, s.Source, e)})
		}
		for _, cfg := range s.Config.Processors {
			found := slices.Concat(
				s.CheckProcessor(ctx, cfg.Name),
				inspect.CheckOutputSettings(ctx, s.Config, cfg))
			all = append(all, examined{Processor: cfg.Name, Findings: found})
		}
		for _, cfg := range s.Config.Sinks {
			found := append(checkSink(ctx, s, cfg.Name), inspect.CheckEncryption(s.Config)...)
			all = append(all, examined{Sink: cfg.Name, Findings: found})
		}
		return a.reportExamined(ctx, withoutRepeats(all))
	})
}

// withoutRepeats gives a finding on what flows share in Kafka, such as the state topic, only to the first.
func withoutRepeats(all []examined) []examined {
	seen := map[health.Finding]bool{}
	for i := range all {
		all[i].Findings = slices.DeleteFunc(all[i].Findings, func(f health.Finding) bool {
			repeated := seen[f]
			seen[f] = f.Check == kafka.ErasureCheck || f.Check == kafka.SettingsCheck
			return repeated
		})
	}
	return all
}

func (a *app) reportExamined(ctx context.Context, all []examined) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var outcome error
	if slices.ContainsFunc(all, func(e examined) bool { return e.Findings.Err() != nil }) {
		outcome = errFound
	}
	return cmp.Or(a.report(all, func() {
		for _, e := range all {
			switch {
			case e.Sink != "":
				a.printf("sink %s", e.Sink)
			case e.Processor != "":
				a.printf("processor %s", e.Processor)
			default:
				a.printf("entity %s", e.Entity)
			}
			for _, f := range e.Findings {
				a.printf("  %-7s  %s: %s", f.Level, f.Check, f.Message)
				if f.Fix != "" {
					a.printf("           fix: %s", f.Fix)
				}
			}
		}
	}), outcome)
}
