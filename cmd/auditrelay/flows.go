package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/service"
)

// The commands that take any kind of flow: cursor and dead-letters.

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
		switch {
		case unwanted("input") || unwanted("force"):
			return health.Usagef("--input and --force are only for processor:NAME").WithFix(fix)
		case slices.ContainsFunc([]string{"after-audit-id", "offset", "topic", "partition"}, unwanted),
			!flags.Changed(kind.SeekFlags[0]), to.Partition < 0:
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

func (a *app) deadLettersCommand() *cobra.Command {
	var kind string
	// command checks --kind before the config is read, as for any other flag.
	command := func(use, help string, need func(flow.Kind) config.Section, run func(context.Context, flow.Flow) error) *cobra.Command {
		return a.command(use, help, func(ctx context.Context, args []string) error {
			if of, _ := service.KindOf(args[0]); kind != "" && !slices.Contains(of.LetterKinds, kind) {
				return health.Usagef("--kind is only for processor:NAME").WithFix("leave it out")
			}
			return a.withFlow(args[0], need, func(f flow.Flow) error { return run(ctx, f) })
		})
	}
	list := command("list "+anyFlow(), "List what is parked, with the reason", reading, func(ctx context.Context, f flow.Flow) error {
		return a.listLetters(ctx, f, kind)
	})
	const retryHelp = "Send the parked keys through the audit topic again, or apply the parked records"
	retry := command("retry "+anyFlow(), retryHelp, changing, func(ctx context.Context, f flow.Flow) error {
		return a.show(f.Retry(ctx, kind, func(line string) { a.notef("%s", line) }))
	})
	const dropHelp = "Delete one kind of a processor's dead letters for good"
	drop := a.command("drop processor:NAME", dropHelp, func(ctx context.Context, args []string) error {
		if of, _ := service.KindOf(args[0]); !slices.Contains(of.LetterKinds, kind) {
			return health.Usagef("drop takes a processor and a kind of letter").
				WithFix("write it like `auditrelay dead-letters drop processor:NAME --kind late`")
		}
		return a.withFlow(args[0], reading, func(f flow.Flow) error { return a.show(f.(flow.Dropper).DropLetters(ctx, kind)) })
	})
	flag := choice{value: &kind, noun: "kind"}
	for _, of := range service.Kinds() {
		flag.words = append(flag.words, of.LetterKinds...)
	}
	list.Flags().Var(flag, "kind", "only these letters of a processor: bad, late or result")
	retry.Flags().Var(flag, "kind", "which records of a processor: bad, the default, or late")
	drop.Flags().Var(flag, "kind", "which letters: bad, late or result")
	return group("dead-letters", "The entities that could not be published, and the records that a sink or a processor could not apply",
		a.reporting(list), a.reporting(retry), a.reporting(drop))
}

// listLetters prints dead letters as they are read, since they may not fit in memory.
func (a *app) listLetters(ctx context.Context, f flow.Flow, kind string) error {
	parked, separator := 0, "["
	err := f.Letters(ctx, kind, func(letter any, line string) error {
		parked++
		if !a.json {
			a.printf("%s", line)
			return nil
		}
		b, err := json.Marshal(letter)
		fmt.Fprint(a.stdout, separator, flow.Printable(string(b)))
		separator = ","
		return err
	})
	switch {
	case err != nil:
		return err
	case !a.json:
		a.printf("%d parked.", parked)
	case parked == 0:
		a.printf("[]")
	default:
		a.printf("]")
	}
	return foundIf(parked > 0)
}
