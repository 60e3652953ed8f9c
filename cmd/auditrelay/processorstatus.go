package main

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

func (a *app) printProcessorStatus(p survey.Processor) {
	a.printf("processor %s", p.Name)
	a.printVerdict(p.Verdict)
	if len(p.Inputs) == 0 { // the statement cannot be read
		return
	}
	for _, in := range p.Inputs {
		switch {
		case in.Missing:
			a.field(in.Name, "%s: missing; `auditrelay doctor` says what to do", in.Topic)
		case in.Copies == nil:
			a.field(in.Name, "%s: lag unknown; copies unknown", in.Topic)
		default:
			a.field(in.Name, "%s: %s; %s", in.Topic, lagText(in.Lag, "record"), copiesText(*in.Copies))
		}
	}
	if p.ClosedThrough != nil {
		a.field("windows", "%s, closed up to %s", p.Window, p.ClosedThrough.Format(time.RFC3339))
	} else if p.Window != "" && p.State != "" {
		a.field("windows", "%s, none closed yet", p.Window)
	}
	leader := "copies unknown"
	if copies := p.Publisher.Copies; copies != nil {
		leader = leaderText(survey.Relay{Copies: *copies, Leader: p.Publisher.Leader})
	}
	a.field("results", "%s: %s; %s", p.Topic, lagText(p.Publisher.Lag, "result"), leader)
	switch parked := p.DeadLetters; {
	case parked == nil:
		a.field("dead letters", "unknown")
	case parked.Count == 0:
		a.field("dead letters", "none")
	default:
		a.field("dead letters", "%d bad, %d late, %s; see `auditrelay dead-letters list processor:%s`", parked.Bad, parked.Late, count(parked.Results, "result"), p.Name)
	}
}

func (a *app) showProcessorCursor(ctx context.Context, name string) error {
	return a.withProcessor(name, func(s *service.Service, p *processor.Processor, cluster *kafka.Cluster) error {
		positions, err := s.ProcessorPositions(ctx, p, cluster)
		if err != nil {
			return err
		}
		return a.printInputPositions(p, positions)
	})
}

func (a *app) setProcessorCursor(ctx context.Context, name, input string, to sink.Seek) error {
	return a.withProcessor(name, func(s *service.Service, p *processor.Processor, cluster *kafka.Cluster) error {
		positions, err := s.SeekProcessor(ctx, p, cluster, input, to)
		if err != nil {
			return err
		}
		return a.printInputPositions(p, positions)
	})
}

func (a *app) printInputPositions(p *processor.Processor, positions []service.InputPosition) error {
	return a.report(map[string]any{"processor": p.Name(), "partitions": positions}, func() {
		inputs, plain := []string{"INPUT"}, []sink.Position{}
		for _, p := range positions {
			inputs, plain = append(inputs, p.Input), append(plain, p.Position)
		}
		for i, line := range positionLines(plain) {
			a.printf("%-6s  %s", inputs[i], line)
		}
	})
}
