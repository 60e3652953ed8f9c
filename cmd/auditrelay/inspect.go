package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/service"
)

// The commands that look and change nothing: status, doctor, tail and trace.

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

func (a *app) traceCommand() *cobra.Command {
	const help = "Follow one key through every stage, and say why it is or is not on the topic"
	return a.reporting(a.command("trace ENTITY KEY", help, func(ctx context.Context, args []string) error {
		return a.withEntity(args[0], entityflow.Needs, func(e *entityflow.Entity) error {
			t, err := e.Trace(ctx, args[1])
			return a.show(traceResult(t), err)
		})
	}))
}

const traceTime = "2006-01-02 15:04:05.000Z"

// traceResult puts the verdict last, where it stays in sight.
func traceResult(t inspect.Trace) flow.Result {
	out := &flow.Result{JSON: t, Found: t.Verdict.Wrong()}
	out.Printf("%s %s", t.Entity, cmp.Or(t.Key, "(the empty key)"))
	out.Field("traced at", "%s", t.At.Format(traceTime))
	var rows, records, changes []string
	for _, r := range t.AuditRows {
		rows = append(rows, fmt.Sprintf("%s  id %d  %s", r.Date.Format(traceTime), r.AuditID, either(r.Relayed, "relayed", "waiting")))
	}
	for _, r := range t.AuditRecords {
		records = append(records, fmt.Sprintf("%s  id %d  at %d/%d  %s  %s",
			r.Time.Format(traceTime), r.AuditID, r.Partition, r.Offset, either(r.Enriched, "enriched", "waiting"), r.Reason))
	}
	for _, c := range t.Diff {
		changes = append(changes, fmt.Sprintf("%s: %s on the topic, %s in the database",
			c.Path, cmp.Or(c.Topic, "nothing"), cmp.Or(c.Database, "nothing")))
	}
	fieldLines(out, "audit table", "no recent row", latest(rows))
	fieldLines(out, "audit topic", "no recent record", latest(records))
	if r := t.Published; r == nil {
		out.Field("public topic", "no record")
	} else {
		out.Field("public topic", "%s  id %s  at %d/%d",
			r.Time.Format(traceTime), cmp.Or(r.Headers[pipeline.AuditIDHeader], "unknown"), r.Partition, r.Offset)
		out.Field("", "%s", cmp.Or(r.Error, documentText(r.Value, "a tombstone")))
	}
	if l := t.DeadLetter; l != nil {
		out.Field("dead letter", "%s  id %d  %s", l.At.Format(traceTime), l.AuditID, l.Reason)
	}
	if t.Verdict == inspect.Current && len(changes) == 0 {
		out.Field("database", "the same")
	} else {
		out.Field("database", "%s", cmp.Or(t.DatabaseError, documentText(t.Database, "nothing to publish")))
	}
	if len(changes) > 0 {
		fieldLines(out, "difference", "", changes)
	}
	out.Printf("")
	out.Printf("%s: %s", t.Verdict, t.Explanation)
	if t.Fix != "" {
		out.Printf("  fix: %s", t.Fix)
	}
	return *out
}

func latest(lines []string) []string {
	const shown = 5
	if len(lines) <= shown {
		return lines
	}
	return append([]string{"… (--json has earlier ones)"}, lines[len(lines)-shown:]...)
}

func fieldLines(out *flow.Result, label, ifNone string, lines []string) {
	if len(lines) == 0 {
		out.Field(label, "%s", ifNone)
	}
	for _, line := range lines {
		out.Field(label, "%s", strings.TrimSpace(line))
		label = ""
	}
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func documentText(document []byte, ifNull string) string {
	const limit = 2000
	if len(document) > limit {
		return fmt.Sprintf("%s… (%d bytes; --json has them all)", strings.ToValidUTF8(string(document[:limit]), ""), len(document))
	}
	return either(string(document) == "null", ifNull, string(document))
}
