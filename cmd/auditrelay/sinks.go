package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// cutSink reads an argument of the form sink:NAME.
func cutSink(arg string) (name string, ok bool) { return strings.CutPrefix(arg, "sink:") }

func useSink(s *service.Service, name string, use func(*sink.Sink, *kafka.Cluster) error) error {
	opened, err := s.Sink(name)
	if err != nil {
		return err
	}
	defer opened.Close()
	cluster, err := kafka.New(s.Config.Name, s.Config.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := use(opened, cluster); err != nil {
		return fmt.Errorf("sink %s: %w", opened.Name(), err)
	}
	return nil
}

func (a *app) withSink(name string, use func(*sink.Sink, *kafka.Cluster) error) error {
	return a.withService(needSinks, func(s *service.Service) error { return useSink(s, name, use) })
}

func checkSink(ctx context.Context, s *service.Service, name string) (found health.Findings) {
	err := useSink(s, name, func(opened *sink.Sink, cluster *kafka.Cluster) error {
		found = opened.Check(ctx, cluster)
		return nil
	})
	found.Add("config", err)
	return found
}

func (a *app) sinksCommand() *cobra.Command {
	var only string
	show := a.command("print", "Print the SQL that creates or widens the sinks' tables", func(ctx context.Context, _ []string) error {
		return a.withService(needSinks, func(s *service.Service) error {
			names := []string{strings.TrimPrefix(only, "sink:")}
			if only == "" {
				names = nil
				for _, cfg := range s.Config.Sinks {
					names = append(names, cfg.Name)
				}
			}
			var scripts []sink.Script
			for _, name := range names {
				err := useSink(s, name, func(opened *sink.Sink, cluster *kafka.Cluster) error {
					script, err := opened.Script(ctx, cluster)
					scripts = append(scripts, script)
					return err
				})
				if err != nil {
					return err
				}
			}
			return a.report(scripts, func() { a.printScripts(scripts) })
		})
	})
	show.Flags().StringVar(&only, "only", "", "only for the sink with this `name`")
	return group("sinks", "The tables that sinks write", a.reporting(show))
}

func (a *app) printScripts(scripts []sink.Script) {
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

func (a *app) showSinkCursor(ctx context.Context, name string) error {
	return a.withSink(name, func(s *sink.Sink, cluster *kafka.Cluster) error {
		positions, err := s.Positions(ctx, cluster)
		if err != nil {
			return err
		}
		return a.printPositions(s, positions)
	})
}

func (a *app) setSinkCursor(ctx context.Context, name string, to sink.Seek) error {
	return a.withSink(name, func(s *sink.Sink, cluster *kafka.Cluster) error {
		positions, err := s.Seek(ctx, cluster, to)
		if err != nil {
			return err
		}
		return a.printPositions(s, positions)
	})
}

func (a *app) printPositions(s *sink.Sink, positions []sink.Position) error {
	return a.report(map[string]any{"sink": s.Name(), "partitions": positions}, func() {
		for _, line := range positionLines(positions) {
			a.printf("%s", line)
		}
	})
}

func (a *app) listSinkLetters(ctx context.Context, name string) error {
	type printed struct {
		At         time.Time `json:"at"`
		Topic      string    `json:"topic"`
		Partition  int32     `json:"partition"`
		Offset     int64     `json:"offset"`
		Reason     string    `json:"reason"`
		Superseded bool      `json:"superseded"`
		Key        []byte    `json:"key"`
		Value      []byte    `json:"value"`
	}
	list := letterList{app: a}
	return list.end(a.withSink(name, func(s *sink.Sink, _ *kafka.Cluster) error {
		return s.Letters(ctx, func(l dest.Letter) error {
			return list.add(printed{l.At.UTC(), l.Topic, l.Partition, l.Offset, l.Reason, l.Superseded, l.Key, l.Value},
				l.At.UTC().Format(time.RFC3339)+"  "+describeLetter(l, l.Reason))
		})
	}))
}

func describeLetter(l dest.Letter, reason string) string {
	if l.Superseded {
		reason += " (a later record has replaced it)"
	}
	return fmt.Sprintf("%s partition %d offset %d  %s", l.Topic, l.Partition, l.Offset, reason)
}

func (a *app) retrySinkLetters(ctx context.Context, name string) error {
	return a.withSink(name, func(s *sink.Sink, _ *kafka.Cluster) error {
		outcome, err := s.Retry(ctx, func(l dest.Letter, reason string) { a.notef("%s", describeLetter(l, reason)) })
		if err != nil {
			return err
		}
		err = a.report(struct {
			Sink string `json:"sink"`
			sink.Retried
		}{s.Name(), outcome}, func() {
			a.printf("Applied %s, and dropped %d that later records have replaced. %d still parked.",
				count(outcome.Applied, "record"), outcome.Superseded, outcome.Failed)
		})
		if err == nil && outcome.Failed > 0 {
			return errFound
		}
		return err
	})
}
