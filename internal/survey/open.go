package survey

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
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
func Open(ctx context.Context, cluster *kafka.Cluster, database source.Database, cfg config.Entity) (Opened, error) {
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
	p.Entity, err = database.Open(ctx, cfg.Name, known)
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
	if health.Halts(o.SourceErr) {
		return o.database.AuditTableSize(ctx, o.Name, o.known)
	}
	return source.TableSize{}, o.SourceErr
}
