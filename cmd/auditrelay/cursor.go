package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
)

func (a *app) cursorCommand() *cobra.Command {
	const showHelp = "Show which audit rows have been published, or how far a sink or a processor has come"
	show := a.command("show "+anyFlow(), showHelp, func(ctx context.Context, args []string) error {
		return a.withFlow(args[0], reading, func(f flow.Flow) error { return a.show(f.Cursor(ctx)) })
	})

	var to flow.Seek
	const setHelp = "Have the relay go on after an audit id, or a sink or a processor at an offset"
	set := a.command("set "+anyFlow(), setHelp, func(ctx context.Context, args []string) error {
		return a.withFlow(args[0], changing, func(f flow.Flow) error { return a.show(f.SetCursor(ctx, to)) })
	})
	flags := set.Flags()
	flags.Func("after-audit-id", "the last audit `id` that counts as published", wholeNumber(&to.AfterAuditID))
	flags.StringVar(&to.Offset, "offset", "", "the next `offset` to read: a number, earliest or latest")
	flags.StringVar(&to.Topic, "topic", "", "only in this topic; a processor's default is its stream")
	flags.Func("partition", "only in the partition with this `number`", wholeNumber(&to.Partition))
	flags.StringVar(&to.Input, "input", "", "the `name` of a processor's input, where several read the topic: stream, table1…")
	flags.BoolVar(&to.Force, "force", false, "let a processor go back, although it then applies records twice")
	const help = "The relay's place in the audit table, or a sink's or a processor's in its topics"
	return group("cursor", help, a.reporting(show), a.reporting(set))
}

// wholeNumber reads a flag whose absence differs from 0.
func wholeNumber[N int32 | int64](into **N) func(string) error {
	return func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || int64(N(n)) != n {
			return errors.New("it is not a whole number")
		}
		*into = new(N(n))
		return nil
	}
}
