package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/processorflow"
)

func (a *app) processorsCommand() *cobra.Command {
	const explainHelp = "Check a processor's statement, and print its plan"
	explain := a.command("explain NAME", explainHelp, func(ctx context.Context, args []string) error {
		return a.withProcessor(args[0], func(p *processorflow.Processor) error {
			return p.Explain(ctx, func(plan flow.Result) error { return a.show(plan, nil) })
		})
	})
	var keep bool
	const rebuildHelp = "Drop a processor's state, and start it again with its present statement"
	rebuild := a.command("rebuild NAME", rebuildHelp, func(ctx context.Context, args []string) error {
		return a.withProcessor(args[0], func(p *processorflow.Processor) error { return a.show(p.Rebuild(ctx, !keep)) })
	})
	rebuild.Flags().BoolVar(&keep, "keep-output", false, "leave the old results in a topic that has keys of GROUP BY")
	return group("processors", "The plans and state of streaming SQL", a.reporting(explain), a.reporting(rebuild))
}

// withProcessor takes a name with or without its prefix.
func (a *app) withProcessor(name string, use func(*processorflow.Processor) error) error {
	prefix := processorflow.Kind().Prefix
	ref := prefix + strings.TrimPrefix(name, prefix)
	return a.withFlow(ref, changing, func(f flow.Flow) error { return use(f.(*processorflow.Processor)) })
}
