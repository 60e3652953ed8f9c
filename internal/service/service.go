// Package service makes flows of a config, supervises them, and asks them all how they stand. It knows the kinds of flow only as a list.
package service

import (
	"log/slog"
	"os"
	"strings"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/processorflow"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
	"github.com/auditrelay/auditrelay/internal/source"
)

// Kinds lists the kinds of flow, in the order that records take.
func Kinds() []flow.Kind {
	return []flow.Kind{entityflow.Kind(), processorflow.Kind(), sinkflow.Kind()}
}

// Needs returns the parts of the config that all the flows need.
func Needs() (need config.Section) {
	for _, kind := range Kinds() {
		need |= kind.Needs
	}
	return need
}

// KindOf splits a flow as commands take it, such as ad or sink:orders, into its kind and its name.
func KindOf(ref string) (flow.Kind, string) {
	kinds := Kinds()
	for _, kind := range kinds[1:] { // Only the first kind has no prefix.
		if name, ok := strings.CutPrefix(ref, kind.Prefix); ok {
			return kind, name
		}
	}
	return kinds[0], ref
}

// Load reads the parts of a config that are needed.
func Load(path string, need config.Section) (*config.Config, error) {
	return config.Load(path, need, os.LookupEnv, backend.All())
}

// Service is a config, with what its flows share. The caller closes it.
type Service struct{ *flow.Env }

// Open reads the parts of a config that are needed, and connects to nothing.
func Open(path string, need config.Section, log *slog.Logger) (*Service, error) {
	cfg, err := Load(path, need)
	if err != nil {
		return nil, err
	}
	client, err := registry.New(cfg.Registry)
	if err != nil {
		return nil, err
	}
	s := &Service{Env: &flow.Env{
		Config: cfg, Registry: client, Log: log, Budget: source.NewBudget(cfg.Source), OpenSource: backend.Source,
		Load: func(need config.Section) (*config.Config, error) { return Load(path, need) },
	}}
	// A source that cannot be opened is no reason to refuse a config that has other flows too.
	if cfg.Source.URL != "" && len(s.Flows()) == len(cfg.Entities) {
		if _, err := s.Source(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Flow is a flow with its kind.
type Flow struct {
	flow.Flow
	Kind flow.Kind
}

// Ref is what commands call the flow.
func (f Flow) Ref() string { return f.Kind.Prefix + f.Name() }

// Title names the flow in headings.
func (f Flow) Title() string { return f.Kind.Name + " " + f.Name() }

// Blame names the flow in an error, which may be nil.
func (f Flow) Blame(err error) error { return f.Kind.Blame(f.Name(), err) }

// Flows lists the config's flows, kind by kind.
func (s *Service) Flows() (all []Flow) {
	for _, kind := range Kinds() {
		for _, name := range kind.Names(s.Config) {
			found, _ := kind.Find(s.Env, name) // The name is the config's own.
			all = append(all, Flow{found, kind})
		}
	}
	return all
}
