package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/processor"
)

func (a *app) deadLettersCommand() *cobra.Command {
	var only kindFlag
	list := a.command("list ENTITY|sink:NAME|processor:NAME", "List what is parked, with the reason", func(ctx context.Context, args []string) error {
		if name, ok := cutProcessor(args[0]); ok {
			return a.listProcessorLetters(ctx, name, only.kind)
		}
		if err := only.unwanted(); err != nil {
			return err
		}
		if name, ok := cutSink(args[0]); ok {
			return a.listSinkLetters(ctx, name)
		}
		return a.withKafka(needKafka, args[0], func(_ *config.Config, e config.Entity, cluster *kafka.Cluster) error {
			topics, err := inspect.Topics(ctx, cluster, e)
			if err != nil {
				return err
			}
			letters, err := pipeline.DeadLetters(ctx, cluster, topics.DeadLetters.Name, nil)
			if err != nil {
				return err
			}
			err = a.report(append([]pipeline.DeadLetter{}, letters...), func() {
				for _, letter := range letters {
					a.printf("%s  %s  %s", letter.At.Format(time.RFC3339), letter.Key, letter.Reason)
				}
				a.printf("%d parked.", len(letters))
			})
			if err == nil && len(letters) > 0 {
				return errFound
			}
			return err
		})
	})
	retry := a.command("retry ENTITY|sink:NAME|processor:NAME", "Send the parked keys through the audit topic again, or apply the parked records", func(ctx context.Context, args []string) error {
		if name, ok := cutProcessor(args[0]); ok {
			return a.retryProcessorLetters(ctx, name, cmp.Or(only.kind, processor.BadRecord))
		}
		if err := only.unwanted(); err != nil {
			return err
		}
		if name, ok := cutSink(args[0]); ok {
			return a.retrySinkLetters(ctx, name)
		}
		return a.withPipeline(ctx, args[0], func(p *pipeline.Pipeline) error {
			sent, err := p.RetryDeadLetters(ctx, func(pipeline.DeadLetter) bool { return true })
			if err != nil {
				return err
			}
			return a.report(map[string]any{"entity": p.Name, "records": sent}, func() {
				a.printf("Sent %s to the audit topic. A dead letter is cleared when its entity is published.", count(sent, "key"))
			})
		})
	})
	drop := a.command("drop processor:NAME", "Delete one kind of a processor's dead letters for good", func(ctx context.Context, args []string) error {
		name, ok := cutProcessor(args[0])
		if !ok || only.kind == "" {
			return health.Usagef("drop takes a processor and a kind of letter").WithFix("write it like `auditrelay dead-letters drop processor:NAME --kind late`")
		}
		return a.dropProcessorLetters(ctx, name, only.kind)
	})
	list.Flags().Var(&only, "kind", "only these letters of a processor: bad, late or result")
	retry.Flags().Var(&only, "kind", "which records of a processor: bad, the default, or late")
	drop.Flags().Var(&only, "kind", "which letters: bad, late or result")
	return group("dead-letters", "The entities that could not be published, and the records that a sink or a processor could not apply",
		a.reporting(list), a.reporting(retry), a.reporting(drop))
}
