// Package pipeline is what the stages of one entity share: its source, codec
// and topics, the state that they keep in Kafka, and the one way to send keys
// through the audit topic by hand.
package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/schemas"
)

// Pipeline is one entity, ready to be worked on. It describes the tables and
// topics as they were when it was opened; when they change, open another.
type Pipeline struct {
	*source.Entity
	Budget *source.Budget
	Codec  *schemas.Codec
	Kafka  *kafka.Cluster
	Topics kafka.Topics
	State  State
	Logger *slog.Logger
}

// Options says how to open a pipeline.
type Options struct {
	Config   *config.Config
	Budget   *source.Budget
	Registry *registry.Client
	Logger   *slog.Logger
	// AcceptLostState goes on although the state topic has forgotten the entity.
	AcceptLostState bool
	// ReadOnly creates no topic, registers no schema and stores no pin. The pipeline
	// can compare records, but must not send any.
	ReadOnly bool
	// Witness is set by a process that will publish. Its database becomes the origin.
	Witness *Witness
}

// Open creates missing topics, registers the schemas, and refuses topics whose
// keys would not be ours. Before any of that, it refuses a clone of the database.
func Open(ctx context.Context, e *source.Entity, opts Options) (_ *Pipeline, err error) {
	p := &Pipeline{Entity: e, Budget: opts.Budget, Logger: opts.Logger.With("entity", e.Name)}
	if p.Kafka, err = kafka.New(opts.Config.Name, opts.Config.Kafka); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if p.Topics, err = p.Kafka.Describe(ctx, e.Config.Topics); err != nil {
		return nil, err
	}
	p.State = NewState(p.Kafka, p.Topics, e.Name)
	if p.Topics.State.Partitions > 0 {
		if err := p.admit(ctx, opts.Witness); err != nil {
			return nil, err
		}
	}
	if opts.ReadOnly {
		return p, p.openReadOnly(ctx, opts.Registry)
	}
	if p.Topics, err = p.Kafka.Ensure(ctx, e.Config.Topics); err != nil {
		return nil, err
	}
	if err := p.Prepare(ctx, opts.Registry); err != nil {
		return nil, err
	}
	if err := p.Codec.Register(ctx); err != nil {
		return nil, err
	}
	pins, changed, err := p.CheckPins(ctx, opts.AcceptLostState)
	if err != nil {
		return nil, err
	}
	found := p.Topics.Check()
	if err := found.Err(); err != nil {
		return nil, err
	}
	for _, f := range found {
		if f.Level == health.Skipped {
			p.Logger.Warn("check "+f.Message, "fix", f.Fix)
		}
	}
	for _, f := range p.Codec.Kept() {
		p.Logger.Warn(f.Message, "fix", f.Fix)
	}
	if changed {
		err = p.State.Put(ctx, pinsKey, pins)
	}
	if err == nil && opts.Witness != nil {
		err = p.storeAsPublisher(ctx, opts.Witness)
	}
	return p, err
}

// storeAsPublisher stores what only a process that publishes may store.
func (p *Pipeline) storeAsPublisher(ctx context.Context, w *Witness) error {
	if err := p.claim(ctx); err != nil {
		return err
	}
	*w = Witness{Waiting: w.Waiting, workedOn: p.Identity}
	if err := p.storeMemory(ctx); err != nil {
		return err
	}
	if err := p.noteTypes(ctx); err != nil {
		return err
	}
	// What this instance published with a lost id may have come after another one's repair.
	if w.lostSchema != 0 && w.lostSchema != p.Codec.ValueSchemaID() {
		if err := p.State.RequestRepair(ctx, Repair{Reason: schemas.ErrSchemaLost.Error()}); err != nil {
			return err
		}
	}
	w.lostSchema = 0
	return nil
}

// openReadOnly needs only the public topic, so that one which someone else has filled
// can be compared before the first run.
func (p *Pipeline) openReadOnly(ctx context.Context, registry *registry.Client) error {
	if p.Topics.Public.Partitions == 0 {
		return health.Stopf("topic %s does not exist", p.Topics.Public.Name).WithFix("start `auditrelay run`, which creates it")
	}
	if err := p.Prepare(ctx, registry); err != nil || len(p.Topics.Missing()) > 0 {
		return err
	}
	_, _, err := p.CheckPins(ctx, false)
	return err
}

// Close releases the pipeline's connections.
func (p *Pipeline) Close() {
	if fetcher, ok := p.Fetcher.(interface{ Close() }); ok {
		fetcher.Close()
	}
	if p.State.State != nil {
		p.State.Close()
	}
	p.Kafka.Close()
}

// RelayID is the relay's consumer group and transactional id.
func (p *Pipeline) RelayID() string { return p.Kafka.Name + ".relay." + p.Name }

// EnricherGroup is the enrichers' consumer group.
func (p *Pipeline) EnricherGroup() string { return p.Kafka.Name + ".enricher." + p.Name }

// EnricherID is the transactional id that publishes the keys of one audit partition.
func (p *Pipeline) EnricherID(partition int32) string {
	return fmt.Sprintf("%s.%d", p.EnricherGroup(), partition)
}

// Counts is the work that this process has done for one entity.
type Counts struct {
	Relayed   atomic.Int64 // audit rows put on the audit topic
	Consumed  atomic.Int64 // records read from the audit topic
	Fetched   atomic.Int64 // entities read from the source
	Published atomic.Int64 // records put on the public topic, tombstones included
	Parked    atomic.Int64 // dead letters written

	Polled atomic.Pointer[Poll] // the last poll whose rows are on the audit topic
}

// Poll is what the relay learnt from one poll. It spares whoever watches the
// relay from asking the database.
type Poll struct {
	At       time.Time
	CaughtUp bool     // it left no committed row behind
	Queued   bool     // see source.Page
	Blockers []string // the transactions that keep the oldest hole open
}
