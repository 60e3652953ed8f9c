package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/processorflow"
)

func (a *app) processorsCommand() *cobra.Command {
	explain := a.command("explain NAME", "Check a processor's statement, and print its plan", func(ctx context.Context, args []string) error {
		return a.withProcessor(args[0], func(p *processor.Processor, cluster *kafka.Cluster) error {
			plan, standing, err := p.Plan(ctx, cluster)
			if err != nil {
				return err
			}
			e := p.Explain(plan, standing)
			return cmp.Or(a.report(e, func() { a.printExplanation(e) }), p.CheckOutput(ctx, plan))
		})
	})
	var keep bool
	const rebuildHelp = "Drop a processor's state, and start it again with its present statement"
	rebuild := a.command("rebuild NAME", rebuildHelp, func(ctx context.Context, args []string) error {
		return a.withProcessor(args[0], func(p *processor.Processor, cluster *kafka.Cluster) error {
			r, err := p.Rebuild(ctx, cluster, !keep)
			if err != nil {
				return err
			}
			return a.report(r, func() { a.printRebuilt(r) })
		})
	})
	rebuild.Flags().BoolVar(&keep, "keep-output", false, "leave the old results in a topic that has keys of GROUP BY")
	return group("processors", "The plans and state of streaming SQL", a.reporting(explain), a.reporting(rebuild))
}

// withProcessor takes a name with or without its prefix.
func (a *app) withProcessor(name string, use func(*processor.Processor, *kafka.Cluster) error) error {
	prefix := processorflow.Kind().Prefix
	return a.withFlow(prefix+strings.TrimPrefix(name, prefix), changing, func(f flow.Flow) error {
		return f.(*processorflow.Processor).With(use)
	})
}

func (a *app) printRebuilt(r processor.Rebuilt) {
	if r.Was == processor.Absent {
		a.printf("Made the state of processor %s, in schema %s.", r.Processor, r.Schema)
	} else {
		a.printf("Replaced the state of processor %s, in schema %s. Its windows, offsets and dead letters are gone.", r.Processor, r.Schema)
	}
	a.printf("It starts from its stream's %s record.", r.Start)
	if r.Retracts {
		a.printf("Before its first result, it retracts all that topic %s holds.", r.Topic)
	} else {
		a.printf("Topic %s keeps what it holds, and the new results follow that.", r.Topic)
	}
	if r.Was == processor.Changed {
		a.printf("A copy that runs the old statement stops this processor. Restart it with the new config.")
	}
}

func (a *app) printExplanation(e processor.Explanation) {
	a.printf("processor %s", e.Processor)
	for _, in := range e.Inputs {
		a.printf("")
		a.printf("%s: topic %s (%s), in group %s", in.Name, in.Topic, in.Format, in.Group)
		a.printFields(in.Fields)
		for _, index := range in.Indexes {
			a.printf("  index on %s", index)
		}
	}
	if w := e.Window; w != nil {
		size := w.Size
		if w.Advance != "" {
			size += " every " + w.Advance
		}
		if w.Zone != "" {
			size += " in " + w.Zone
		}
		field := w.Time
		if w.TimeUnit != "" {
			field += " in " + string(w.TimeUnit)
		}
		a.printf("")
		a.printf("window: %s %s, by %s, with a grace of %s", w.Kind, size, field, w.Grace)
	}
	a.printf("")
	if e.Key == nil {
		a.printf("result: topic %s, with each record's own key", e.Topic)
	} else {
		a.printf("result: topic %s, created compacted", e.Topic)
		a.printf("key:")
		a.printFields(e.Key)
	}
	a.printf("value:")
	a.printFields(e.Value)
	a.printf("")
	a.printf("state: schema %s %s", e.Schema, map[processor.Standing]string{
		processor.Absent:  "has none yet, and `auditrelay run` makes it",
		processor.Current: "is of this statement",
		processor.Changed: "is of another statement, so this one needs `auditrelay processors rebuild " + e.Processor + "`",
	}[e.State])
	a.printf("")
	a.printf("tables, beside processor, offsets and dead_letters:")
	for _, statement := range e.Tables {
		a.printIndented(statement + ";")
	}
	a.printf("")
	a.printf("each batch, with the stream's records as the table input:")
	a.printIndented(e.Batch + ";")
}

func (a *app) printFields(fields []processor.ExplainedField) {
	var rows [][]string
	for _, f := range fields {
		if f.Column != "" {
			f.Type += ", as " + f.Column
		}
		rows = append(rows, []string{f.Name, f.Type})
	}
	for _, line := range flow.Columns(rows) {
		a.printf("  %s", line)
	}
}

func (a *app) printIndented(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		a.printf("  %s", line)
	}
}
