// Package processorflow is a processor as a flow. It answers the commands that every flow answers.
package processorflow

import (
	"cmp"
	"context"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
	"github.com/auditrelay/auditrelay/schemas"
)

// The stages of a processor.
const (
	streamStage  = "processor"
	tablesStage  = "processor-tables"
	resultsStage = "processor-results"
)

// Needs is the parts of the config that it takes to reach a processor's topics and its state.
const Needs = config.ProcessorsSection | config.ProcessorURLs | config.KafkaSection | config.RegistrySection

// Kind describes processors to the service.
func Kind() flow.Kind {
	return flow.Kind{
		Name: "processor", Plural: "processors", Prefix: "processor:", Placeholder: "NAME", Stages: []string{streamStage}, Chained: true,
		NeedsToList: config.ProcessorsSection, NeedsToRead: Needs, Needs: Needs,
		Names: func(cfg *config.Config) (names []string) {
			for _, p := range cfg.Processors {
				names = append(names, p.Name)
			}
			return names
		},
		Find: func(env *flow.Env, name string) (flow.Flow, error) { return Find(env, name) },
	}
}

// Processor is one entry of the config's processors.
type Processor struct {
	env *flow.Env
	cfg config.Processor
}

// Find returns the processor with a name.
func Find(env *flow.Env, name string) (*Processor, error) {
	cfg, err := env.Config.Processor(name)
	return &Processor{env, cfg}, err
}

// Name implements flow.Flow.
func (f *Processor) Name() string { return f.cfg.Name }

func (f *Processor) ref() string { return Kind().Prefix + f.cfg.Name }

// open parses the statement, and does no I/O. The meter may be nil.
func (f *Processor) open(meter *flow.Meter) (*processor.Processor, error) {
	p, err := processor.New(f.env.Config, f.cfg, f.env.Registry, meter)
	if err != nil {
		return nil, err
	}
	if err := p.CheckStanding(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// With opens the processor and a client of Kafka for the length of one command.
func (f *Processor) With(use func(*processor.Processor, *kafka.Cluster) error) error {
	return f.with(nil, use)
}

func (f *Processor) with(meter *flow.Meter, use func(*processor.Processor, *kafka.Cluster) error) error {
	p, err := f.open(meter)
	if err != nil {
		return err
	}
	defer p.Close()
	cluster, err := f.env.Kafka()
	if err != nil {
		return err
	}
	defer cluster.Close()
	return use(p, cluster)
}

// Check implements flow.Flow.
func (f *Processor) Check(ctx context.Context) (found health.Findings) {
	err := f.With(func(p *processor.Processor, cluster *kafka.Cluster) error {
		found = p.Check(ctx, cluster)
		return nil
	})
	found.Add("statement", err)
	return append(found, sinkflow.CheckConnections(f.env.Config, f.cfg.URL)...)
}

// Schemas implements flow.Publisher.
func (f *Processor) Schemas(ctx context.Context) (files []schemas.File, note string, _ error) {
	err := f.With(func(p *processor.Processor, cluster *kafka.Cluster) error {
		plan, _, err := p.Plan(ctx, cluster)
		if err == nil {
			files, err = p.Schemas(plan)
		}
		return err
	})
	if processor.AwaitsInput(err) { // The input may need the schemas of an earlier flow first.
		return nil, fmt.Sprintf("left out: processor %s: %v", f.cfg.Name, err), nil
	}
	return files, "", err
}

// Topics lists what the config's processors read and write. It leaves out
// those whose statements have a mistake, and returns the first such mistake too.
func Topics(cfg *config.Config) (all []kafka.Processing, mistake error) {
	for _, p := range cfg.Processors {
		if outline, err := processor.OutlineOf(cfg, p); err != nil {
			mistake = cmp.Or(mistake, err)
		} else {
			all = append(all, kafka.Processing{Inputs: outline.Topics(), Output: outline.Output})
		}
	}
	return all, mistake
}
