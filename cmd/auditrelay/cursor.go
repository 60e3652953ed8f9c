package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink"
)

func (a *app) cursorCommand() *cobra.Command {
	show := a.command("show ENTITY|sink:NAME|processor:NAME", "Show which audit rows have been published, or how far a sink or a processor has come", func(ctx context.Context, args []string) error {
		if name, ok := cutSink(args[0]); ok {
			return a.showSinkCursor(ctx, name)
		}
		if name, ok := cutProcessor(args[0]); ok {
			return a.showProcessorCursor(ctx, name)
		}
		return a.withKafka(needKafka, args[0], func(_ *config.Config, e config.Entity, cluster *kafka.Cluster) error {
			topics, err := inspect.Topics(ctx, cluster, e)
			if err != nil {
				return err
			}
			state := pipeline.NewState(cluster, topics, e.Name)
			defer state.Close()
			if err := state.Sync(ctx); err != nil {
				return err
			}
			cursor, stored, err := state.Cursor()
			if err != nil {
				return err
			}
			return a.printCursor(e.Name, cursor, stored)
		})
	})

	var after int64
	var offset, input string
	var force bool
	var seek sink.Seek
	var set *cobra.Command
	set = a.command("set ENTITY|sink:NAME|processor:NAME", "Have the relay go on after an audit id, or a sink or a processor at an offset", func(ctx context.Context, args []string) (err error) {
		given := set.Flags().Changed
		kind, name, named := strings.Cut(args[0], ":")
		if (given("input") || given("force")) && (!named || kind != "processor") {
			return health.Usagef("--input and --force are only for processor:NAME").WithFix("see `auditrelay cursor set --help`")
		}
		if named && (kind == "sink" || kind == "processor") {
			if given("after-audit-id") || !given("offset") || given("partition") && seek.Partition < 0 {
				return health.Usagef("a %s's cursor is set with --offset, and perhaps --topic and --partition", kind).WithFix("see `auditrelay cursor set --help`")
			}
			if !given("partition") {
				seek.Partition = -1
			}
			if seek.Offset, err = parseOffset(offset); err != nil {
				return err
			}
			if kind == "sink" {
				return a.setSinkCursor(ctx, name, seek)
			}
			seek.Forward = !force
			return a.setProcessorCursor(ctx, name, input, seek)
		}
		if !given("after-audit-id") || given("offset") || given("topic") || given("partition") {
			return health.Usagef("an entity's cursor is set with --after-audit-id, and no other flag").WithFix("see `auditrelay cursor set --help`")
		}
		return a.withService(needPipeline, func(s *service.Service) error {
			if err := s.SetCursor(ctx, args[0], after); err != nil {
				return fmt.Errorf("entity %s: %w", args[0], err)
			}
			return a.printCursor(args[0], pipeline.Cursor{Mark: after}, false)
		})
	})
	set.Flags().Int64Var(&after, "after-audit-id", 0, "the last audit `id` that counts as published")
	set.Flags().StringVar(&offset, "offset", "", "the next `offset` to read: a number, earliest or latest")
	set.Flags().StringVar(&seek.Topic, "topic", "", "only in this topic; a processor's default is its stream")
	set.Flags().Int32Var(&seek.Partition, "partition", 0, "only in the partition with this `number`")
	set.Flags().StringVar(&input, "input", "", "the `name` of a processor's input, where several read the topic: stream, table1…")
	set.Flags().BoolVar(&force, "force", false, "let a processor go back, although it then applies records twice")
	return group("cursor", "The relay's place in the audit table, or a sink's or a processor's in its topics", a.reporting(show), a.reporting(set))
}

func parseOffset(text string) (int64, error) {
	switch n, err := strconv.ParseUint(text, 10, 63); {
	case strings.EqualFold(text, "earliest"):
		return sink.Earliest, nil
	case strings.EqualFold(text, "latest"):
		return sink.Latest, nil
	case err != nil:
		return 0, health.Usagef("--offset: %q is not an offset", text).WithFix("give a number, earliest or latest")
	default:
		return int64(n), nil
	}
}

// positionLines returns a heading, and a line for each position.
func positionLines(positions []sink.Position) []string {
	width := len("TOPIC")
	for _, p := range positions {
		width = max(width, len(p.Topic))
	}
	const line = "%-*s  %9v  %12v  %12v  %12v  %10v"
	lines := []string{fmt.Sprintf(line, width, "TOPIC", "PARTITION", "NEXT OFFSET", "START", "END", "LAG")}
	for _, p := range positions {
		var next any = "none"
		if p.Stored {
			next = p.Next
		}
		lines = append(lines, fmt.Sprintf(line, width, p.Topic, p.Partition, next, p.Start, p.End, p.Lag))
	}
	return lines
}

func (a *app) printCursor(entity string, c pipeline.Cursor, stored bool) error {
	holes := [][2]int64{}
	for _, h := range c.Holes {
		holes = append(holes, [2]int64{h.First, h.Last})
	}
	return a.report(map[string]any{"entity": entity, "afterAuditId": c.Mark, "holes": holes, "pending": !stored}, func() {
		if !stored {
			a.printf("The relay will go on after audit id %d: within seconds if it is running, or else when it starts.", c.Mark)
			return
		}
		a.printf("Published up to audit id %d, with %s.", c.Mark, count(len(holes), "open hole"))
		const shown = 10
		for _, h := range holes[:min(shown, len(holes))] {
			a.printf("  ids %d to %d may belong to a transaction that is still open", h[0], h[1])
		}
	})
}
