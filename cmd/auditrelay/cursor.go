package main

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/service"
)

func (a *app) cursorCommand() *cobra.Command {
	const showHelp = "Show which audit rows have been published, or how far a sink or a processor has come"
	show := a.command("show "+anyFlow(), showHelp, func(ctx context.Context, args []string) error {
		return a.withFlow(args[0], reading, func(f flow.Flow) error { return a.show(f.Cursor(ctx)) })
	})

	var to flow.Seek
	var offset string
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Int64Var(&to.AfterAuditID, "after-audit-id", 0, "the last audit `id` that counts as published")
	flags.StringVar(&offset, "offset", "", "the next `offset` to read: a number, earliest or latest")
	flags.StringVar(&to.Topic, "topic", "", "only in this topic; a processor's default is its stream")
	flags.Int32Var(&to.Partition, "partition", 0, "only in the partition with this `number`")
	flags.StringVar(&to.Input, "input", "", "the `name` of a processor's input, where several read the topic: stream, table1…")
	flags.BoolVar(&to.Force, "force", false, "let a processor go back, although it then applies records twice")
	const setHelp = "Have the relay go on after an audit id, or a sink or a processor at an offset"
	set := a.command("set "+anyFlow(), setHelp, func(ctx context.Context, args []string) (err error) {
		const fix = "see `auditrelay cursor set --help`"
		kind, _ := service.KindOf(args[0])
		unwanted := func(flag string) bool { return flags.Changed(flag) && !slices.Contains(kind.SeekFlags, flag) }
		var anyUnwanted bool
		flags.VisitAll(func(f *pflag.Flag) { anyUnwanted = anyUnwanted || unwanted(f.Name) })
		switch {
		case unwanted("input") || unwanted("force"):
			return health.Usagef("--input and --force are only for processor:NAME").WithFix(fix)
		case anyUnwanted, !flags.Changed(kind.SeekFlags[0]), to.Partition < 0:
			return health.Usagef("%s", kind.SeekUsage).WithFix(fix)
		case !flags.Changed("partition"):
			to.Partition = -1
		}
		if flags.Changed("offset") {
			if to.Offset, err = parseOffset(offset); err != nil {
				return err
			}
		}
		return a.withFlow(args[0], changing, func(f flow.Flow) error { return a.show(f.SetCursor(ctx, to)) })
	})
	set.Flags().AddFlagSet(flags)
	const help = "The relay's place in the audit table, or a sink's or a processor's in its topics"
	return group("cursor", help, a.reporting(show), a.reporting(set))
}

func parseOffset(text string) (int64, error) {
	switch n, err := strconv.ParseUint(text, 10, 63); {
	case strings.EqualFold(text, "earliest"):
		return flow.Earliest, nil
	case strings.EqualFold(text, "latest"):
		return flow.Latest, nil
	case err != nil:
		return 0, health.Usagef("--offset: %q is not an offset", text).WithFix("give a number, earliest or latest")
	default:
		return int64(n), nil
	}
}
