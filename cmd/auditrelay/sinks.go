package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink/sqlsink"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
)

func (a *app) sinksCommand() *cobra.Command {
	var only string
	show := a.command("print", "Print the SQL that creates or widens the sinks' tables", func(ctx context.Context, _ []string) error {
		return a.withService(sinkflow.Needs, func(s *service.Service) error {
			names := sinkflow.Kind().Names(s.Config)
			if only != "" {
				names = []string{strings.TrimPrefix(only, sinkflow.Kind().Prefix)}
			}
			scripts := make([]sqlsink.Script, len(names))
			for i, name := range names {
				f, err := sinkflow.Find(s.Env, name)
				if err != nil {
					return err
				}
				if scripts[i], err = f.Script(ctx); err != nil {
					return sinkflow.Kind().Blame(f.Name(), err)
				}
			}
			return a.report(scripts, func() { a.printScripts(scripts) })
		})
	})
	show.Flags().StringVar(&only, "only", "", "only for the sink with this `name`")
	const rebuildHelp = "Fill a sink's index, cache or mirror afresh, while its readers go on"
	rebuild := a.command("rebuild NAME", rebuildHelp, func(ctx context.Context, args []string) error {
		return a.withSink(args[0], func(s *sinkflow.Sink, progress sinkflow.Progress) (flow.Result, error) {
			return s.Rebuild(ctx, progress)
		})
	})
	return group("sinks", "The tables, indexes and caches that sinks fill", a.reporting(show), a.reporting(rebuild))
}

// withSink does a long job under a progress bar, and prints its result. It takes a name with or without its prefix.
func (a *app) withSink(name string, job func(*sinkflow.Sink, sinkflow.Progress) (flow.Result, error)) error {
	prefix := sinkflow.Kind().Prefix
	return a.withFlow(prefix+strings.TrimPrefix(name, prefix), changing, func(f flow.Flow) error {
		bar := a.progress()
		result, err := job(f.(*sinkflow.Sink), bar.update)
		bar.clear()
		return a.show(result, err)
	})
}

func (a *app) printScripts(scripts []sqlsink.Script) {
	for _, script := range scripts {
		a.printf("-- sink %s", script.Sink)
		for _, note := range script.Notes {
			a.printf("-- Note: %s", note)
			a.notef("note: sink %s: %s", script.Sink, note)
		}
		for _, statement := range script.Statements {
			for line := range strings.SplitSeq(statement+";\n", "\n") {
				a.printf("%s", line)
			}
		}
	}
}
