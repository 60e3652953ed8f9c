// Package sinkflow is a sink as a flow. It puts the sink together from its mode and its destination (sink.go),
// runs it (worker.go), and answers the commands that every flow answers (commands.go, status.go).
package sinkflow

import (
	"context"
	"slices"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/merge"
	"github.com/auditrelay/auditrelay/internal/sink/sqlsink"
)

const stage = "sink"

// Needs is the parts of the config that it takes to reach a sink's topics and its destination.
const Needs = config.SinksSection | config.SinkURLs | config.KafkaSection | config.RegistrySection

// Kind describes sinks to the service.
func Kind() flow.Kind {
	return flow.Kind{
		Name: "sink", Plural: "sinks", Prefix: "sink:", Placeholder: "NAME", Stages: []string{stage},
		NeedsToList: config.SinksSection, NeedsToRead: Needs, Needs: Needs,
		SeekFlags: []string{"offset", "topic", "partition"},
		SeekUsage: "a sink's cursor is set with --offset, and perhaps --topic and --partition",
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
	env    *flow.Env
	cfg    config.Sink
	driver dest.Driver
}

// Find returns the sink with a name.
func Find(env *flow.Env, name string) (*Sink, error) {
	cfg, err := env.Config.Sink(name)
	return &Sink{env, cfg, backend.Destination(cfg.URL)}, err
}

// Name implements flow.Flow.
func (s *Sink) Name() string { return s.cfg.Name }

func (s *Sink) ref() string { return Kind().Prefix + s.cfg.Name }

// open puts the sink together from its mode and its destination. It does no I/O. The meter may be nil.
func (s *Sink) open(meter *flow.Meter) (*sink.Sink, error) {
	switch {
	case !slices.Contains(s.driver.Modes(), s.cfg.Mode):
		return nil, health.Usagef("the destination has no mode %s", s.cfg.Mode).WithFix("give the sink another mode")
	case s.cfg.Mode == config.ModeMerge:
		return merge.New(s.env, s.cfg, s.driver.Warehouse, meter)
	case s.driver.Database != nil:
		return sqlsink.New(s.env, s.cfg, s.driver.Database, meter)
	}
	replica, err := s.driver.Replica(dest.ReplicaOptions{Service: s.env.Config.Name, Sink: s.cfg, Registry: s.env.Registry})
	if err != nil {
		return nil, err
	}
	return sink.Direct(s.env.Config, s.cfg, replica, meter), nil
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

// Script returns the SQL that creates or widens the sink's tables. A destination without SQL has no statements.
func (s *Sink) Script(ctx context.Context) (sqlsink.Script, error) {
	type scripter interface {
		Script(context.Context, *sink.Sink, *kafka.Cluster) (sqlsink.Script, error)
	}
	script := sqlsink.Script{Sink: s.cfg.Name, Statements: []string{}, Notes: []string{}}
	err := s.With(func(opened *sink.Sink, cluster *kafka.Cluster) (err error) {
		if mode, hasSQL := opened.Mode.(scripter); hasSQL {
			script, err = mode.Script(ctx, opened, cluster)
		}
		return err
	})
	return script, err
}
