// Package sinkflow is a sink as a flow. It wires the sink to its destination, and answers the commands that every flow answers.
package sinkflow

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

const stage = "sink"

// Needs is the parts of the config that it takes to reach a sink's topics and its destination.
const Needs = config.SinksSection | config.SinkURLs | config.KafkaSection | config.RegistrySection

// Kind describes sinks to the service.
func Kind() flow.Kind {
	return flow.Kind{
		Name: "sink", Plural: "sinks", Prefix: "sink:", Placeholder: "NAME", Stages: []string{stage},
		NeedsToList: config.SinksSection, NeedsToRead: Needs, Needs: Needs,
		Names: func(cfg *config.Config) (names []string) {
			for _, s := range cfg.Sinks {
				names = append(names, s.Name)
			}
			return names
		},
		Find: func(env *flow.Env, name string) (flow.Flow, error) { return Find(env, name) },
	}
}

// Sink is one entry of the config's sinks.
type Sink struct {
	env *flow.Env
	cfg config.Sink
}

// Find returns the sink with a name.
func Find(env *flow.Env, name string) (*Sink, error) {
	cfg, err := env.Config.Sink(name)
	return &Sink{env, cfg}, err
}

// Name implements flow.Flow.
func (s *Sink) Name() string { return s.cfg.Name }

func (s *Sink) ref() string { return Kind().Prefix + s.cfg.Name }

// open does no I/O. The meter may be nil.
func (s *Sink) open(meter *flow.Meter) (*sink.Sink, error) {
	return sink.New(s.env.Config, s.cfg, s.env.Registry, backend.Destination(s.cfg.URL), meter)
}

// With opens the sink and a client of Kafka for the length of one command.
func (s *Sink) With(use func(*sink.Sink, *kafka.Cluster) error) error {
	opened, err := s.open(nil)
	if err != nil {
		return err
	}
	defer opened.Close()
	cluster, err := s.env.Kafka()
	if err != nil {
		return err
	}
	defer cluster.Close()
	return use(opened, cluster)
}

// Check implements flow.Flow.
func (s *Sink) Check(ctx context.Context) (found health.Findings) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) error {
		found = opened.Check(ctx, cluster)
		return nil
	})
	found.Add("config", err)
	return append(found, CheckConnections(s.env.Config, s.cfg.URL)...)
}

// CheckConnections warns if the way to Kafka, the registry or a destination is open to the network.
func CheckConnections(cfg *config.Config, url string) health.Findings {
	found := flow.CheckEncryption(cfg)
	if check := backend.Destination(url).CheckURL; check != nil {
		check(&found, url)
	}
	return found
}

// Script returns the SQL that creates or widens the sink's tables.
func (s *Sink) Script(ctx context.Context) (script sink.Script, _ error) {
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) (err error) {
		script, err = opened.Script(ctx, cluster)
		return err
	})
	return script, err
}
