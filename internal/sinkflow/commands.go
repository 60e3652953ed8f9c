package sinkflow

import (
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// Cursor implements flow.Flow.
func (s *Sink) Cursor(ctx context.Context) (result flow.Result, _ error) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) error {
		positions, err := opened.Positions(ctx, cluster)
		result = s.positionsResult(positions)
		return err
	})
	return result, err
}

// SetCursor implements flow.Flow.
func (s *Sink) SetCursor(ctx context.Context, to flow.Seek) (result flow.Result, _ error) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) error {
		positions, err := opened.Seek(ctx, cluster, sink.Seek{Topic: to.Topic, Partition: to.Partition, Offset: to.Offset})
		result = s.positionsResult(positions)
		return err
	})
	return result, err
}

func (s *Sink) positionsResult(positions []sink.Position) flow.Result {
	return flow.Result{JSON: map[string]any{"sink": s.cfg.Name, "partitions": positions}, Lines: flow.Columns(PositionRows(positions))}
}

// PositionRows returns a heading, and a row for each position.
func PositionRows(positions []sink.Position) [][]string {
	rows := [][]string{{"TOPIC", "PARTITION", "NEXT OFFSET", "START", "END", "LAG"}}
	for _, p := range positions {
		next := "none"
		if p.Stored {
			next = fmt.Sprint(p.Next)
		}
		rows = append(rows, []string{p.Topic, fmt.Sprint(p.Partition), next, fmt.Sprint(p.Start), fmt.Sprint(p.End), fmt.Sprint(p.Lag)})
	}
	return rows
}

// Letter is a parked record as operators see it, without its bytes.
type Letter struct {
	At         time.Time `json:"at"`
	Topic      string    `json:"topic"`
	Partition  int32     `json:"partition"`
	Offset     int64     `json:"offset"`
	Reason     string    `json:"reason"`
	Superseded bool      `json:"superseded"`
}

// LetterOf leaves out a letter's bytes.
func LetterOf(l dest.Letter) Letter {
	return Letter{l.At.UTC(), l.Topic, l.Partition, l.Offset, l.Reason, l.Superseded}
}

// LetterText names a letter's record, and gives a reason why it is parked.
func LetterText(l dest.Letter, reason string) string {
	if l.Superseded {
		reason += " (a later record has replaced it)"
	}
	return fmt.Sprintf("%s partition %d offset %d  %s", l.Topic, l.Partition, l.Offset, reason)
}

// Letters implements flow.Flow.
func (s *Sink) Letters(ctx context.Context, _ string, each func(letter any, line string) error) error {
	type whole struct {
		Letter
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	}
	return s.With(func(opened *sink.Sink, _ *kafka.Cluster) error {
		return opened.Letters(ctx, func(l dest.Letter) error {
			return each(whole{LetterOf(l), l.Key, l.Value}, l.At.UTC().Format(time.RFC3339)+"  "+LetterText(l, l.Reason))
		})
	})
}

// Retry implements flow.Flow.
func (s *Sink) Retry(ctx context.Context, _ string, failed func(string)) (result flow.Result, _ error) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) error {
		all := func(dest.Letter) bool { return true }
		outcome, err := opened.Retry(ctx, cluster, all, func(l dest.Letter, reason string) { failed(LetterText(l, reason)) })
		result = RetriedResult(outcome, "record")
		result.JSON = struct {
			Sink string `json:"sink"`
			sink.Retried
		}{s.cfg.Name, outcome}
		return err
	})
	return result, err
}

// RetriedResult words the outcome of a retry, and leaves its JSON to the caller.
func RetriedResult(outcome sink.Retried, noun string) flow.Result {
	r := flow.Result{Found: outcome.Failed > 0}
	r.Printf("Applied %s, and dropped %d that later records have replaced. %d still parked.",
		flow.Count(outcome.Applied, noun), outcome.Superseded, outcome.Failed)
	return r
}
