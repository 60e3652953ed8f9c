package sinkflow

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// traceTimeout is how long the sinks may hold up a trace.
const traceTimeout = 10 * time.Second

// Trace follows a key into each sink that reads its partition. It changes nothing, and asks the sinks side by side.
func Trace(ctx context.Context, env *flow.Env, key inspect.OnTopic) []inspect.SinkTrace {
	env, err := withSinks(env)
	if err != nil {
		return []inspect.SinkTrace{notAsked(inspect.SinkTrace{Sink: "*"}, err)}
	}
	ctx, cancel := context.WithTimeout(ctx, traceTimeout)
	defer cancel()
	readers := slices.DeleteFunc(slices.Clone(env.Config.Sinks), func(cfg config.Sink) bool { return !reads(cfg, key.Partition) })
	traces := make([]inspect.SinkTrace, len(readers))
	var asked sync.WaitGroup
	for i, cfg := range readers {
		s := &Sink{env, cfg, backend.Destination(cfg.URL)}
		asked.Go(func() { traces[i] = s.trace(ctx, key) })
	}
	asked.Wait()
	return traces
}

// withSinks adds the config's sinks to a process that has had no need of them, and so may lack their variables.
func withSinks(env *flow.Env) (*flow.Env, error) {
	if env.Config.Sinks != nil {
		return env, nil
	}
	// With the entities among them, a file that has no sinks is no mistake.
	loaded, err := env.Load(config.EntitiesSection | config.SinksSection | config.SinkURLs | config.SinkMistakes)
	if err != nil {
		return nil, err
	}
	cfg := *env.Config
	cfg.Sinks = loaded.Sinks
	return &flow.Env{Config: &cfg, Registry: env.Registry, Log: env.Log}, nil
}

func reads(cfg config.Sink, p kafka.Partition) bool {
	return cfg.Reads(p.Topic) && (cfg.Partitions == nil || slices.Contains(cfg.Partitions, p.Number))
}

// trace returns when the context ends, even if a connection that hangs takes longer to close.
func (s *Sink) trace(ctx context.Context, key inspect.OnTopic) inspect.SinkTrace {
	named := inspect.SinkTrace{Sink: s.cfg.Name}
	if s.cfg.Mistake != nil {
		return notAsked(named, s.cfg.Mistake)
	}
	opened, err := s.open(nil)
	if err != nil {
		return notAsked(named, err)
	}
	table, err := opened.Mode.Table(key.Partition.Topic)
	if err != nil {
		opened.Close()
		return notAsked(named, err)
	}
	named.Where = s.whereIs(table, "")
	t := &tracer{flow: s, sink: opened, table: table, key: key, found: named}
	done := make(chan error, 1)
	go func() {
		err := t.run(ctx)
		opened.Close()
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil {
			return t.found
		}
		if ctx.Err() == nil {
			return notAsked(t.found, err)
		}
	case <-ctx.Done():
	}
	return notAsked(named, health.Waitf("it gave no answer within %s", traceTimeout).WithFix("see `auditrelay status`"))
}

func notAsked(t inspect.SinkTrace, why error) inspect.SinkTrace {
	t.Verdict = inspect.Unknown
	t.Explanation = "The sink could not be asked: " + health.OneLine(why)
	t.Fix = health.FixOf(why)
	if mistake, ok := errors.AsType[*config.Error](why); ok {
		t.Fix = mistake.Fix
	}
	return t
}
