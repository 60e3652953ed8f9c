// Package processorflow is a processor as a flow. It answers the commands that every flow answers.
package processorflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
	"github.com/auditrelay/auditrelay/internal/streamsql"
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
		SeekFlags:   []string{"offset", "topic", "partition", "input", "force"},
		SeekUsage:   "a processor's cursor is set with --offset, and perhaps --topic and --partition",
		LetterKinds: []string{string(processor.BadRecord), string(processor.LateRecord), string(processor.RefusedResult)},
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

// parse also refuses a statement that only an ad hoc query can have, or that the settings of its output do not fit.
func parse(service *config.Config, cfg config.Processor) (*processor.Processor, error) {
	p, err := processor.Parse(service, cfg)
	if err != nil {
		return nil, err
	}
	switch s := p.Statement; {
	case s.Into.Text == "":
		err = streamsql.Errorf(s.Tokens[0].Pos, "a processor needs a topic to write").WithFix("begin with INSERT INTO and the topic's name")
	case s.Limit != nil:
		err = streamsql.Errorf(s.Limit.Pos, "a processor has no LIMIT").WithFix("remove it")
	case cfg.Output.Retention > 0 && p.Output.Compacted:
		err = health.Usagef("output.retention is for a statement without GROUP BY, and grouped results stay until they are replaced").
			WithFix("remove it")
	default:
		return p, nil
	}
	return nil, processor.Locate(err, cfg.SQL)
}

// named is for an error that is shown without the processor's name beside it.
func named(name string, err error) error { return fmt.Errorf("processor %s: %w", name, err) }

// open does no I/O. The meter may be nil.
func (f *Processor) open(meter *flow.Meter) (*processor.Processor, error) {
	p, err := parse(f.env.Config, f.cfg)
	if err == nil {
		err = p.Connect(f.env.Registry, meter)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// with opens the processor and a client of Kafka for the length of one call.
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
	connections := sinkflow.CheckConnections(f.env.Config, f.cfg.URL)
	p, err := f.open(nil)
	if err != nil {
		found.Add("statement", named(f.cfg.Name, err))
		return append(found, connections...)
	}
	defer p.Close()
	if cluster, err := f.env.Kafka(); found.Add("config", err) {
		defer cluster.Close()
		found = p.Check(ctx, cluster)
	}
	return append(found, connections...)
}

// Schemas implements flow.Publisher.
func (f *Processor) Schemas(ctx context.Context) (files []schemas.File, note string, _ error) {
	err := f.with(nil, func(p *processor.Processor, cluster *kafka.Cluster) error {
		plan, _, err := p.Plan(ctx, cluster)
		if err != nil {
			return err
		}
		writers, err := p.Writers(plan)
		for _, w := range writers {
			files = append(files, w.File)
		}
		return err
	})
	// The input may need the schemas of an earlier flow first.
	if _, missing := errors.AsType[processor.MissingInputError](err); missing {
		return nil, fmt.Sprintf("left out: processor %s: %v", f.cfg.Name, err), nil
	}
	return files, "", err
}

// Topics lists what the config's processors read and write. It leaves out
// those whose statements have a mistake, and returns the first such mistake too.
func Topics(cfg *config.Config) (all []kafka.Processing, mistake error) {
	for _, settings := range cfg.Processors {
		if p, err := parse(cfg, settings); err != nil {
			mistake = cmp.Or(mistake, named(settings.Name, err))
		} else {
			all = append(all, kafka.Processing{Inputs: p.Topics, Output: p.Output})
		}
	}
	return all, mistake
}
