package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

// cutProcessor reads an argument of the form processor:NAME.
func cutProcessor(arg string) (name string, ok bool) { return strings.CutPrefix(arg, "processor:") }

func useProcessor(s *service.Service, name string, use func(*processor.Processor, *kafka.Cluster) error) error {
	p, err := s.Processor(name)
	if err != nil {
		return err
	}
	defer p.Close()
	cluster, err := kafka.New(s.Config.Name, s.Config.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := use(p, cluster); err != nil {
		return fmt.Errorf("processor %s: %w", p.Name(), err)
	}
	return nil
}

func (a *app) withProcessor(name string, use func(*service.Service, *processor.Processor, *kafka.Cluster) error) error {
	return a.withService(needProcessors, func(s *service.Service) error {
		return useProcessor(s, name, func(p *processor.Processor, cluster *kafka.Cluster) error { return use(s, p, cluster) })
	})
}

// kindFlag is --kind.
type kindFlag struct {
	kind processor.LetterKind
}

func (f *kindFlag) String() string { return string(f.kind) }
func (f *kindFlag) Type() string   { return "kind" }

func (f *kindFlag) Set(text string) error {
	switch f.kind = processor.LetterKind(text); f.kind {
	case processor.BadRecord, processor.LateRecord, processor.RefusedResult:
		return nil
	default:
		return fmt.Errorf("it must be %s, %s or %s", processor.BadRecord, processor.LateRecord, processor.RefusedResult)
	}
}

// unwanted refuses the flag where it means nothing.
func (f *kindFlag) unwanted() error {
	if f.kind == "" {
		return nil
	}
	return health.Usagef("--kind is only for processor:NAME").WithFix("leave it out")
}

func (a *app) listProcessorLetters(ctx context.Context, name string, kind processor.LetterKind) error {
	type printed struct {
		survey.ProcessorLetter
		Key   []byte `json:"key"`
		Value []byte `json:"value"`
	}
	list := letterList{app: a}
	return list.end(a.withProcessor(name, func(_ *service.Service, p *processor.Processor, _ *kafka.Cluster) error {
		return p.Letters(ctx, kind, func(l processor.Letter) error {
			text := describeLetter(l.Letter, l.Reason)
			if l.Kind == processor.RefusedResult {
				text = l.Topic + "  " + l.Reason
			}
			return list.add(printed{service.DescribeLetter(l), l.Key, l.Value}, fmt.Sprintf("%s  %-6s  %s", l.At.Format(time.RFC3339), l.Kind, text))
		})
	}))
}

func (a *app) retryProcessorLetters(ctx context.Context, name string, kind processor.LetterKind) error {
	return a.withProcessor(name, func(s *service.Service, p *processor.Processor, cluster *kafka.Cluster) error {
		outcome, err := s.RetryProcessor(ctx, p, cluster, kind, func(l dest.Letter, reason string) { a.notef("%s", describeLetter(l, reason)) })
		if err != nil {
			return err
		}
		ledger, err := p.Ledger(ctx, 0)
		if err != nil {
			return err
		}
		late, results := ledger.Count(processor.LateRecord), ledger.Count(processor.RefusedResult)
		err = a.report(struct {
			Processor string `json:"processor"`
			sink.Retried
			Late    int `json:"late"`
			Results int `json:"results"`
		}{p.Name(), outcome, late, results}, func() {
			a.printf("Applied %s, and dropped %d that later records have replaced. %d still parked.",
				count(outcome.Applied, string(kind)+" record"), outcome.Superseded, outcome.Failed)
			if late > 0 && kind != processor.LateRecord {
				a.printf("Not tried: %s. After raising grace, --kind late applies those whose windows are still open.", count(late, "late record"))
			} else if late > 0 {
				a.printf("A window that has closed is never changed. `auditrelay dead-letters drop processor:%s --kind late` gives them up.", p.Name())
			}
			if results > 0 {
				a.printf("Not tried: %s, which could replace a newer one.", count(results, "parked result"))
			}
		})
		if err == nil && outcome.Failed > 0 {
			return errFound
		}
		return err
	})
}

func (a *app) dropProcessorLetters(ctx context.Context, name string, kind processor.LetterKind) error {
	return a.withProcessor(name, func(_ *service.Service, p *processor.Processor, _ *kafka.Cluster) error {
		dropped, err := p.DropLetters(ctx, kind)
		if err != nil {
			return err
		}
		return a.report(map[string]any{"processor": p.Name(), "kind": kind, "dropped": dropped}, func() {
			a.printf("Dropped %s.", count(dropped, "dead letter"))
		})
	})
}
