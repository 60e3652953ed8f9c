package inspect

import (
	"context"
	"encoding/json"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/source/rest"
	"github.com/auditrelay/auditrelay/schemas"
)

// Trace is one key's way through every stage.
type Trace struct {
	Entity      string    `json:"entity"`
	Key         string    `json:"key"`
	At          time.Time `json:"at"` // when the database was read
	Verdict     Verdict   `json:"verdict"`
	Explanation string    `json:"explanation"`
	Fix         string    `json:"fix,omitempty"`

	Queued        bool                 `json:"queued"`       // a queued change may lead to it
	AuditRows     []AuditRow           `json:"auditRows"`    // the last traceEntries
	AuditRecords  []AuditRecord        `json:"auditRecords"` // likewise
	Published     *Record              `json:"published"`    // its last public record
	DeadLetter    *pipeline.DeadLetter `json:"deadLetter"`
	Database      json.RawMessage      `json:"database"`                // as it would be published now; null if it is gone
	DatabaseError string               `json:"databaseError,omitempty"` // why it cannot be read or encoded now
	Diff          []Change             `json:"diff"`
}

// AuditRow is a row of the audit table.
type AuditRow struct {
	AuditID int64     `json:"auditId"`
	Date    time.Time `json:"date"`
	Relayed bool      `json:"relayed"` // the cursor covers it
}

// AuditRecord is a record of the audit topic.
type AuditRecord struct {
	AuditID   int64     `json:"auditId"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time"`
	Reason    string    `json:"reason,omitempty"` // if it was sent by hand
	Enriched  bool      `json:"enriched"`         // the enricher has committed past it
}

// maxKeyText is well above what a database index holds.
const maxKeyText = 16 << 10

// TraceKey follows a key through an entity's stages. Unlike the commands that
// publish, it creates no topic and registers no schema.
func TraceKey(ctx context.Context, env *flow.Env, e *source.Entity, keyText string) (Trace, error) {
	if len(keyText) > maxKeyText {
		return Trace{}, health.Usagef("the key is longer than %d KiB", maxKeyText>>10)
	}
	key, err := ReadKey(ctx, e, keyText)
	if err != nil {
		return Trace{}, err
	}
	cluster, err := env.Kafka()
	if err != nil {
		return Trace{}, err
	}
	p := &pipeline.Pipeline{Entity: e, Budget: env.Budget, Kafka: cluster}
	defer p.Close()
	if p.Topics, err = Topics(ctx, cluster, e.Config); err != nil {
		return Trace{}, err
	}
	p.State = pipeline.NewState(cluster, p.Topics, e.Name)
	if p.Codec, err = schemas.Prepare(ctx, env.Registry, e.Entity); err != nil {
		return Trace{}, err
	}
	if !p.Codec.Registered() {
		return Trace{}, health.Stopf("the registry lacks the schemas for the entity's tables as they are now, " +
			"so nothing has been published with them").WithFix("start `auditrelay run`, or see its log")
	}
	if e.Config.Fetch.HTTP != nil {
		if e.Fetcher, err = rest.New(e.Entity, e.Fetcher); err != nil {
			return Trace{}, err
		}
	}
	return (&tracer{Pipeline: p, registry: env.Registry, key: key}).run(ctx)
}
