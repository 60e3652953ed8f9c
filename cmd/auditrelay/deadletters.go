package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

func (a *app) deadLettersCommand() *cobra.Command {
	var kind string
	setKind := func(text string) error {
		if text == "" { // It is as a rule an unset variable, and must not be read as the default.
			return errors.New("it is empty")
		}
		kind = text
		return nil
	}
	list := a.command("list "+anyFlow(), "List what is parked, with the reason", func(ctx context.Context, args []string) error {
		return a.withFlow(args[0], reading, func(f flow.Flow) error { return a.listLetters(ctx, f, kind) })
	})
	const retryHelp = "Send the parked keys through the audit topic again, or apply the parked records"
	retry := a.command("retry "+anyFlow(), retryHelp, func(ctx context.Context, args []string) error {
		return a.withFlow(args[0], changing, func(f flow.Flow) error {
			return a.show(f.Retry(ctx, kind, func(line string) { a.notef("%s", line) }))
		})
	})
	const dropHelp = "Delete one kind of a processor's dead letters for good"
	drop := a.command("drop processor:NAME", dropHelp, func(ctx context.Context, args []string) error {
		return a.withFlow(args[0], reading, func(f flow.Flow) error {
			dropper, able := f.(flow.Dropper)
			if !able || kind == "" {
				return health.Usagef("drop takes a processor and a kind of letter").
					WithFix("write it like `auditrelay dead-letters drop processor:NAME --kind late`")
			}
			return a.show(dropper.DropLetters(ctx, kind))
		})
	})
	list.Flags().Func("kind", "only this `kind` of a processor's letters: bad, late or result", setKind)
	retry.Flags().Func("kind", "which `kind` of a processor's records: bad, the default, or late", setKind)
	drop.Flags().Func("kind", "which `kind` of letters: bad, late or result", setKind)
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
	if parked > 0 {
		return errFound
	}
	return nil
}
