package survey

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/source"
)

// Opened is an entity that was opened only to be looked at, so it need not be able to run.
type Opened struct {
	*pipeline.Pipeline // without a codec
	// SourceErr is why only Kafka can be asked, or nil.
	SourceErr error

	database source.Database
	known    entity.Memory
}

// Open creates and changes nothing. It fails without Kafka, but not without the database.
// The caller closes the pipeline's State.
func Open(ctx context.Context, env *flow.Env, cluster *kafka.Cluster, cfg config.Entity) (Opened, error) {
	topics, err := cluster.Describe(ctx, cfg.Topics)
	if err != nil {
		return Opened{}, err
	}
	p := &pipeline.Pipeline{Kafka: cluster, Topics: topics, State: pipeline.NewState(cluster, topics, cfg.Name)}
	if len(topics.Missing()) == 0 {
		err = p.State.Peek(ctx)
	}
	var known entity.Memory
	if err == nil {
		known, err = p.State.Memory()
	}
	if err != nil {
		p.State.Close()
		return Opened{}, err
	}
	database, err := env.Source()
	if err == nil {
		p.Entity, err = database.Open(ctx, cfg.Name, known)
	}
	if err != nil {
		p.Entity = &source.Entity{Entity: &entity.Entity{Name: cfg.Name, Config: cfg}}
	}
	return Opened{p, err, database, known}, nil
}

// Size asks how large the audit table is. If the database has refused the entity, it goes by the table's name.
func (o Opened) Size(ctx context.Context) (source.TableSize, error) {
	if o.SourceErr == nil {
		return o.History.Size(ctx)
	}
	if o.database != nil && health.Halts(o.SourceErr) {
		return o.database.AuditTableSize(ctx, o.Name, o.known)
	}
	return source.TableSize{}, o.SourceErr
}

// sizeInterval is how often the audit table's size is looked up.
const sizeInterval = time.Minute

// AuditSize remembers the size of an audit table for a while. The zero value is ready to use.
type AuditSize struct {
	size *source.TableSize
	at   time.Time
}

// Measure returns nil if the size cannot be had, as while the table is being rewritten.
// The rest of a survey stands without it.
func (a *AuditSize) Measure(ctx context.Context, ask func(context.Context) (source.TableSize, error)) *source.TableSize {
	if time.Since(a.at) >= sizeInterval {
		a.size, a.at = nil, time.Now()
		if size, err := ask(ctx); err == nil {
			a.size = &size
		}
	}
	return a.size
}
