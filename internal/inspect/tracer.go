package inspect

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/survey"
	"github.com/auditrelay/auditrelay/schemas"
)

// Neither the audit table nor a topic has an index on the key, so a trace reads
// only their ends.
const (
	traceEntries   = 20      // listed of the audit table, and of the audit topic
	tracePage      = 5000    // audit rows in one statement
	traceRelayed   = 20_000  // audit ids below the mark
	traceUnrelayed = 200_000 // audit rows that the cursor does not cover
	traceOffsets   = 200_000 // of the audit topic's partition, or all that are not enriched
)

// tracer gathers the evidence about one key.
type tracer struct {
	*pipeline.Pipeline
	registry *registry.Client
	key      row.Key
	evidence

	keyText             string
	auditKey, publicKey []byte
	current             []byte        // the value that would be published now
	publicEnds          kafka.Offsets // before the database was read
	rows                map[int64]AuditRow
	cursor              pipeline.Cursor
}

// run looks in the order in which a change moves, so it cannot miss one that the
// database showed it.
func (t *tracer) run(ctx context.Context) (Trace, error) {
	t.Trace = Trace{Entity: t.Name, Database: json.RawMessage("null"), AuditRows: []AuditRow{}, AuditRecords: []AuditRecord{}}
	t.rows, t.where = map[int64]AuditRow{}, t.Config.Where
	for _, look := range []func(context.Context) error{
		t.readSource, t.readQueue, t.readState, t.readAuditTable, t.readAuditTopic, t.readPublicTopic, t.readDeadLetter,
		t.readOlderRows, t.countInstances, t.findOpenTransactions, t.check,
	} {
		if err := look(ctx); err != nil {
			return Trace{}, err
		}
	}
	published := json.RawMessage("null")
	if t.Published != nil && t.Published.Value != nil {
		published = t.Published.Value
	}
	t.Diff = []Change{}
	if t.failure == nil {
		t.Diff = diff(published, t.Database)
	} else {
		t.DatabaseError = pipeline.Brief(t.failure)
	}
	t.Key = t.keyText
	t.Verdict, t.Explanation, t.Fix = t.judge()
	return t.Trace, nil
}

func (t *tracer) readSource(ctx context.Context) (err error) {
	if t.publicEnds, err = t.Kafka.StableEnds(ctx, t.Topics.Public.Name); err != nil {
		return err
	}
	t.At = time.Now().UTC()
	results, err := t.Fetcher.Fetch(ctx, []row.Key{t.key})
	if err != nil {
		return err
	}
	result := results[0]
	t.failure = result.Err
	if t.failure == nil && result.Value != nil {
		t.key, t.exists = result.Key, true // as the database spells it
		t.current, t.failure = t.Codec.Value(result.Value)
	}
	t.keyText = row.FormatKey(t.Pipeline.Key, t.key)
	if t.auditKey, err = t.Codec.AuditKey(t.key); err != nil {
		return health.Usagef("%w", err)
	}
	if t.publicKey, err = t.Codec.Key(t.key); err != nil {
		return health.Usagef("%w", err)
	}
	if t.failure == nil {
		t.Database, err = schemas.ToJSON(ctx, t.registry, t.Config.Format, t.current)
	}
	return err
}

func (t *tracer) readQueue(ctx context.Context) error {
	waiting, err := t.Queue.Waiting(ctx, []row.Key{t.key})
	t.Queued = slices.Contains(waiting, true)
	return err
}

func (t *tracer) readState(ctx context.Context) (err error) {
	if err := t.State.Sync(ctx); err != nil {
		return err
	}
	if t.cursor, _, err = t.State.Cursor(); err != nil {
		return err
	}
	first, err := t.State.Backfill(pipeline.FirstBackfill)
	if err != nil {
		return err
	}
	repairs, err := t.State.Repairs()
	t.backfilling, t.repairing = t.Config.InitialBackfill && !first.Done, len(repairs) > 0
	t.noBackfill = !t.Config.InitialBackfill
	return err
}

func (t *tracer) auditPartition() int32 { return t.Topics.Audit.Record(t.auditKey, nil).Partition }

func (t *tracer) readAuditTopic(ctx context.Context) error {
	topic, partition := t.Topics.Audit.Name, t.auditPartition()
	committed, err := t.Kafka.Committed(ctx, t.EnricherGroup(), topic)
	if err != nil {
		return err
	}
	ends, err := t.Kafka.Ends(ctx, topic)
	if err != nil {
		return err
	}
	from := kafka.Offsets{partition: min(committed[partition], ends[partition]-traceOffsets)}
	return t.Kafka.Read(ctx, topic, from, func(r *kgo.Record) error {
		if !bytes.Equal(r.Key, t.auditKey) {
			return nil
		}
		id, _ := t.Codec.ReadAuditID(r.Value) // the enricher stops at such a record, and says why
		t.unenriched = r.Offset >= committed[partition]
		record := AuditRecord{id, partition, r.Offset, r.Timestamp.UTC(), kafka.Header(r, pipeline.ReasonHeader), !t.unenriched}
		t.Trace.AuditRecords = last(append(t.Trace.AuditRecords, record), traceEntries)
		return nil
	})
}

// readPublicTopic searches backwards in growing steps, since a key that is asked
// about has often just changed.
func (t *tracer) readPublicTopic(ctx context.Context) error {
	topic, partition := t.Topics.Public.Name, t.Topics.Public.Record(t.publicKey, nil).Partition
	var found *kgo.Record
	from, before := t.publicEnds[partition], int64(math.MaxInt64)
	for step := int64(1000); found == nil && before > 0; step *= 8 {
		from -= step
		err := t.Kafka.Read(ctx, topic, kafka.Offsets{partition: from}, func(r *kgo.Record) error {
			if r.Offset >= before {
				return errEnough
			}
			if bytes.Equal(r.Key, t.publicKey) {
				found = r
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		before = from
	}
	if found == nil {
		t.equal = !t.exists
		return nil
	}
	record, err := decode(ctx, t.registry, found, t.Config.KeyFormat, t.Config.Format)
	if err != nil {
		return err
	}
	t.Published, t.onTopic, t.overtaken = &record, found.Value != nil, found.Offset >= t.publicEnds[partition]
	if found.Value == nil || t.current == nil || record.Error != "" {
		t.equal = !t.onTopic && !t.exists
		return nil
	}
	// Digests leave out what verify does not compare.
	have, haveErr := t.Codec.Digest(ctx, found.Value)
	want, wantErr := t.Codec.Digest(ctx, t.current)
	if err := cmp.Or(haveErr, wantErr); health.KindOf(err) != health.Park {
		t.equal = have == want
		return err
	}
	return nil
}

func (t *tracer) readDeadLetter(ctx context.Context) error {
	letters, err := pipeline.DeadLetters(ctx, t.Kafka, t.Topics.DeadLetters.Name, kafka.Offsets{t.auditPartition(): 0})
	if i := slices.IndexFunc(letters, func(l pipeline.DeadLetter) bool { return l.Key == t.keyText }); i >= 0 {
		t.DeadLetter = &letters[i]
	}
	return err
}

func (t *tracer) countInstances(ctx context.Context) (err error) {
	if t.relays, err = t.Kafka.Members(ctx, t.RelayID()); err != nil {
		return err
	}
	t.enrichers, err = t.Kafka.Members(ctx, t.EnricherGroup())
	return err
}

// findOpenTransactions does not go by the cursor's holes: a transaction leaves
// none until a later one has committed.
func (t *tracer) findOpenTransactions(ctx context.Context) (err error) {
	if t.equal {
		t.open, err = survey.Lingering(ctx, t.Log)
	}
	return err
}

func (t *tracer) check(ctx context.Context) error {
	found, _, err := t.Checker.Check(ctx)
	t.problem = found.FirstProblem()
	return err
}
