package service

import (
	"context"
	"errors"
	"strings"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// seekTries bounds how often a running copy may commit under a seek.
const seekTries = 20

// ProcessorPositions changes nothing, and needs no running copy.
func (s *Service) ProcessorPositions(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster) ([]InputPosition, error) {
	ledger, err := p.Ledger(ctx, 0)
	if err != nil {
		return nil, err
	}
	if ledger.Standing == processor.Changed {
		return nil, p.ErrChanged()
	}
	return s.positions(ctx, p, cluster, ledger)
}

// SeekProcessor moves one input: the one with that name, or else with the topic, or
// else the stream. It makes the state if there is none.
func (s *Service) SeekProcessor(ctx context.Context, p *processor.Processor, cluster *kafka.Cluster, input string, to sink.Seek) ([]InputPosition, error) {
	chosen, err := chooseInput(p.Outline(), input, to.Topic)
	if err != nil {
		return nil, err
	}
	job, err := p.Open(ctx, cluster, s.Origin(p, cluster))
	if err != nil {
		return nil, err
	}
	in := job.Inputs[chosen]
	tap, err := s.Tap(job, in)
	if err != nil {
		return nil, err
	}
	defer tap.Close()
	moved, err := tap.Seek(ctx, cluster, to)
	for try := 1; errors.Is(err, dest.ErrMoved) && try < seekTries; try++ {
		moved, err = tap.Seek(ctx, cluster, to)
	}
	switch {
	case errors.Is(err, dest.ErrMoved):
		return nil, health.Waitf("a running copy keeps moving the offsets").WithFix("stop the copies, or set one partition at a time")
	case errors.Is(err, sink.ErrRewind):
		return nil, health.Usagef("%w: %s", err, harmOfRewind(job, chosen)).
			WithFix("start again with `auditrelay processors rebuild %s`, or add --force to go back all the same", p.Name())
	}
	var positions []InputPosition
	for _, position := range moved {
		positions = append(positions, InputPosition{in.Name, position})
	}
	return positions, err
}

func harmOfRewind(job *processor.Job, input int) string {
	switch {
	case input > 0:
		return "the stream would join old rows until the table has caught up"
	case job.Key != nil:
		return "the aggregates would count them again"
	default:
		return "their results would be published again"
	}
}

// chooseInput never moves two at once: an offset that skips one record of a table would
// make the stream skip or repeat many.
func chooseInput(o processor.Outline, name, topic string) (int, error) {
	var all []string
	var matching []int
	for i, in := range o.Inputs {
		all = append(all, in.Name+" ("+in.Topic+")")
		if (name == "" || name == in.Name) && (topic == "" || topic == in.Topic) {
			matching = append(matching, i)
		}
	}
	switch {
	case len(matching) == 0:
		return 0, health.Usagef("it has no such input or topic").WithFix("its inputs are %s", strings.Join(all, ", "))
	case len(matching) > 1 && topic != "":
		return 0, health.Usagef("several of its inputs read topic %s", topic).WithFix("add --input with one of %s", strings.Join(all, ", "))
	default:
		return matching[0], nil
	}
}
