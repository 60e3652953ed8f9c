package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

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
	return group("sinks", "The tables that sinks write", a.reporting(show))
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
