package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

// The headers that we write.
const (
	ReasonHeader  = "auditrelay.reason"   // on audit records that were sent by hand
	AuditIDHeader = "auditrelay.audit-id" // on public records
)

// Reason says why a key was sent by hand.
type Reason string

// The reasons.
const (
	Replay     Reason = "replay"
	Backfilled Reason = "backfill"
	Repaired   Reason = "repair"
	Retry      Reason = "retry"
)

// maxKeyBytes is far above what a database index holds, and keeps every record
// that carries a key well within what a topic takes.
const maxKeyBytes = 32 << 10

// AuditRecords encodes audit rows. The reason is "" for the relay's own. A row
// whose key cannot be a Kafka key has nowhere to go, not even the dead letters,
// so it is left out with a warning rather than hold up the rest.
func (p *Pipeline) AuditRecords(rows []source.AuditRow, reason Reason) []*kgo.Record {
	var headers []kgo.RecordHeader
	if reason != "" {
		headers = []kgo.RecordHeader{{Key: ReasonHeader, Value: []byte(reason)}}
	}
	block := make([]kgo.Record, len(rows))
	records := make([]*kgo.Record, 0, len(rows)+2) // the relay adds its state
	space := make([]byte, 0, usualAuditBytes*len(rows))
	var first []any
	for i, r := range rows {
		if cap(space) < usualAuditBytes { // the keys are long
			space = make([]byte, 0, 64<<10)
		}
		record := &block[i]
		var err error
		if space, err = p.encodeAudit(space, record, r); err != nil {
			if first == nil {
				first = []any{"first_audit_id", r.ID, "reason", Brief(err)}
			}
			continue
		}
		record.Topic, record.Partition = p.Topics.Audit.Name, p.Topics.Audit.PartitionOf(record)
		record.Headers = headers
		records = append(records, record)
	}
	if first != nil {
		p.Logger.Warn("left out rows whose key cannot be a Kafka key", append(first, "rows", len(rows)-len(records))...)
	}
	return records
}

// ErrNoKey is why a nil row.Key cannot be used.
var ErrNoKey = errors.New("the key is NULL, or its type cannot hold it")

// usualAuditBytes holds the key and the value of a record whose key is an integer.
const usualAuditBytes = 32

// encodeAudit writes a record's bytes into space if they fit, and returns what is left.
func (p *Pipeline) encodeAudit(space []byte, record *kgo.Record, r source.AuditRow) ([]byte, error) {
	if r.Key == nil {
		return space, ErrNoKey
	}
	b, value, err := p.Codec.AppendAudit(space, r.ID, r.Key, r.Date)
	if err != nil {
		return space, err
	}
	if value > maxKeyBytes {
		return space, fmt.Errorf("the key is longer than %d KiB", maxKeyBytes>>10)
	}
	record.Key, record.Value = b[:value:value], b[value:len(b):len(b)]
	return b[len(b):], nil
}

// A Sender stays at most sendWindow batches of SendBatch keys ahead of the enricher.
const (
	SendBatch  = 2000
	sendWindow = 10
)

// Sender republishes entities by sending their keys through the audit topic.
// Only the enricher writes the public topic, so no snapshot can race a change.
type Sender struct {
	pipeline *Pipeline
	reason   Reason
	pacer    *Pacer
}

// NewSender returns a sender for one job.
func (p *Pipeline) NewSender(reason Reason) *Sender {
	return &Sender{p, reason, p.NewPacer(sendWindow)}
}

// Send sends audit rows again.
func (s *Sender) Send(ctx context.Context, rows []source.AuditRow) error {
	for batch := range slices.Chunk(rows, SendBatch) {
		if err := s.pacer.Wait(ctx); err != nil {
			return err
		}
		if err := s.pipeline.Kafka.Produce(ctx, s.pipeline.AuditRecords(batch, s.reason)...); err != nil {
			return err
		}
	}
	return nil
}

// SendKeys sends keys that have no audit row.
func (s *Sender) SendKeys(ctx context.Context, keys []row.Key) error {
	rows := make([]source.AuditRow, len(keys))
	now := time.Now()
	for i, key := range keys {
		rows[i] = source.AuditRow{Key: key, Date: now}
	}
	return s.Send(ctx, rows)
}

// Pacer keeps a job a bounded number of batches ahead of the enricher, so that
// live changes never queue behind much of it. It goes by where the audit topic
// ended after each batch rather than by lag, which live traffic would inflate.
type Pacer struct {
	pipeline *Pipeline
	window   int
	ends     []kafka.Offsets
}

// NewPacer returns a pacer that lets window batches be outstanding.
func (p *Pipeline) NewPacer(window int) *Pacer { return &Pacer{pipeline: p, window: window} }

// Wait returns when there is room for another batch, or no enricher is running.
func (pc *Pacer) Wait(ctx context.Context) error {
	p := pc.pipeline
	ends, err := p.Kafka.Ends(ctx, p.Topics.Audit.Name)
	if err != nil {
		return err
	}
	pc.ends = append(pc.ends, ends)
	if len(pc.ends) <= pc.window {
		return nil
	}
	pc.ends = pc.ends[1:]
	return until(ctx, func() (bool, error) {
		if done, err := p.enriched(ctx, pc.ends[0]); done || err != nil {
			return done, err
		}
		members, err := p.Kafka.Members(ctx, p.EnricherGroup())
		return members == 0, err
	})
}

// until asks again and again, at first quickly, until done says yes or fails.
func until(ctx context.Context, done func() (bool, error)) error {
	for pause := 20 * time.Millisecond; ; pause = min(pause*5/4, time.Second) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// stepPatience is how long one step of a long job is retried, so that a brief
// lock or a cut connection does not throw the whole job away.
const stepPatience = 2 * time.Minute

// Step runs one read of a long job, within the budget.
func (p *Pipeline) Step(ctx context.Context, units int, read func() error) error {
	var backoff retry.Backoff
	for deadline := time.Now().Add(stepPatience); ; {
		err := p.Budget.Background(ctx, units, read)
		if err == nil || health.KindOf(err) != health.Wait || time.Now().After(deadline) {
			return err
		}
		if err := retry.Sleep(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

// Keys reads the next page of the entity's keys. The position is nil after the last page.
func (p *Pipeline) Keys(ctx context.Context, after source.Position) (keys []row.Key, next source.Position, err error) {
	limit := p.Budget.Batch(SendBatch)
	err = p.Step(ctx, 1+limit/source.RowsPerUnit, func() error {
		keys, next, err = p.Scanner.Keys(ctx, after, limit)
		return err
	})
	return keys, next, err
}

// ScanAuditTable hands over the audit rows that have a key and lie in some ordered ranges, which it uses up.
// Each read goes through step, which is Step or the budget's Background. It reports whether it gave up at the limit.
func (p *Pipeline) ScanAuditTable(
	ctx context.Context, ranges []source.Range, limit int, step func(context.Context, int, func() error) error, each func(source.AuditRow),
) (cutShort bool, _ error) {
	for ; limit > 0 && len(ranges) > 0; limit -= SendBatch {
		var rows []source.AuditRow
		err := step(ctx, 1, func() (err error) {
			rows, err = p.History.Read(ctx, ranges, SendBatch)
			return err
		})
		if err != nil {
			return false, err
		}
		p.Budget.Spend(len(rows) / source.RowsPerUnit)
		for _, r := range rows {
			if r.Key != nil {
				each(r)
			}
		}
		if len(rows) < SendBatch {
			return false, nil
		}
		last := rows[len(rows)-1].ID
		ranges = slices.DeleteFunc(ranges, func(r source.Range) bool { return r.Last <= last })
		if len(ranges) > 0 {
			ranges[0].First = max(ranges[0].First, last+1)
		}
	}
	return len(ranges) > 0, nil
}
