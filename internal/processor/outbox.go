package processor

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// A page of the outbox ends at whichever of these comes first.
const (
	pageRows  = 10_000
	pageBytes = 8 << 20
)

// Result is a row of the outbox. Its values are those of package row.
type Result struct {
	id     int64
	madeAt time.Time

	Key, Value []any
	Retracted  bool // the key has no result any more

	// Without GROUP BY, a result has these of its record in place of Key.
	recordKey []byte
	time      time.Time
	partition int32
}

// Results returns the oldest results, which stay until DeleteResults. It says whether there may be more.
func (j *Job) Results(ctx context.Context) (results []Result, more bool, _ error) {
	query := fmt.Sprintf(`SELECT id, made_at, %s FROM (
		SELECT *, sum(%s) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
		FROM (SELECT * FROM %s ORDER BY id LIMIT %d) page) sized WHERE coalesce(before, 0) < %d ORDER BY id`,
		j.Plan.OutboxNames(), j.resultSize(), j.Table("outbox"), pageRows, pageBytes)
	size := 0
	err := j.Write(ctx, func(tx dest.SQL) error {
		rows, _ := tx.Conn().Query(ctx, query, pgx.QueryExecModeDescribeExec) // This mode has the binary format. Err reports a failure.
		defer rows.Close()
		for rows.Next() {
			values, err := rows.Values()
			if err != nil {
				return err
			}
			for _, raw := range rows.RawValues() {
				size += len(raw)
			}
			results = append(results, j.resultOf(values))
		}
		return rows.Err()
	})
	return results, len(results) == pageRows || size >= pageBytes, err
}

// resultSize adds up the bytes in those columns of the outbox that can be long.
func (j *Job) resultSize() string {
	size := "0::bigint"
	for _, c := range j.Plan.Outbox {
		if c.Type.Kind == row.String || c.Type.Kind == row.Bytes {
			size += " + coalesce(octet_length(" + c.Name + "), 0)"
		}
	}
	return size
}

func (j *Job) resultOf(values []any) Result {
	r := Result{id: values[0].(int64), madeAt: values[1].(time.Time)}
	values = values[2:]
	for i := range values {
		values[i] = valueOf(j.Plan.Outbox[i].Type, values[i])
	}
	r.Value = values[len(values)-len(j.Plan.Value):]
	if j.Plan.Key != nil {
		r.Retracted = values[0].(bool)
		r.Key = values[1 : 1+len(j.Plan.Key)]
		return r
	}
	r.recordKey, _ = values[0].([]byte)
	if micros, ok := values[1].(int64); ok {
		r.time = time.UnixMicro(micros)
	}
	r.partition = int32(values[2].(int64))
	return r
}

// valueOf turns what pgx has decoded into a value of package row.
func valueOf(t row.Type, v any) any {
	switch v := v.(type) {
	case time.Time:
		if t.Kind == row.Date {
			return floorTo(v.Unix(), 86400) / 86400
		}
		if v.Unix() >= math.MaxInt64/1_000_000 {
			return row.Unfit{Reason: "the timestamp is too far in the future to count in microseconds"}
		}
		return v.UnixMicro()
	case pgtype.InfinityModifier:
		bounds := [2]int64{row.MinTimestamp, row.MaxTimestamp}
		if t.Kind == row.Date {
			bounds = [2]int64{row.MinDate, row.MaxDate}
		}
		return bounds[max(0, v)]
	case pgtype.Time:
		if v.Microseconds >= row.MicrosPerDay {
			return row.Unfit{Reason: "24:00:00 is not a time of day"}
		}
		return v.Microseconds
	case pgtype.Numeric:
		if v.NaN {
			return row.Unfit{Reason: "NaN is not a decimal"}
		}
		// The column has the scale, so no digit is lost either way.
		shift := int64(v.Exp) + int64(t.Scale)
		power := new(big.Int).Exp(big.NewInt(10), big.NewInt(max(shift, -shift)), nil)
		if shift < 0 {
			return power.Quo(v.Int, power)
		}
		return power.Mul(v.Int, power)
	default:
		return v
	}
}

// outboxPosition says which results have been published. An id alone would not do: after the
// database is restored from a backup, or the state rebuilt, ids are handed out again.
type outboxPosition struct {
	ID     int64     `json:"id"`
	MadeAt time.Time `json:"madeAt"`
}

func positionAfter(results []Result) outboxPosition {
	newest := slices.MaxFunc(results, func(a, b Result) int { return a.madeAt.Compare(b.madeAt) })
	return outboxPosition{ID: results[len(results)-1].id, MadeAt: newest.madeAt}
}

// DeleteResults removes a page of results, which may not be empty, from the outbox.
func (j *Job) DeleteResults(ctx context.Context, results []Result) error {
	return j.deleteThrough(ctx, positionAfter(results))
}

func (j *Job) deleteThrough(ctx context.Context, last outboxPosition) error {
	return j.Exec(ctx, "DELETE FROM "+j.Table("outbox")+" WHERE id <= $1 AND made_at <= $2", last.ID, last.MadeAt)
}

const (
	// The stream is not read while the outbox holds either of these. Its records wait in Kafka instead.
	outboxRows  = 100_000
	outboxBytes = 256 << 20
	// outboxStall is how long a full outbox may stand still before the stream shows as waiting.
	// One that is full but moves is only a backlog being worked off.
	outboxStall = 2 * time.Second
)

// measureOutbox also returns the id of the oldest result, which changes as long as any instance publishes.
func (j *Job) measureOutbox(ctx context.Context) (full bool, oldest int64, _ error) {
	query := fmt.Sprintf(`SELECT count(*) >= %d OR coalesce(sum(size), 0) >= %d, coalesce(min(id), 0)
		FROM (SELECT id, %s AS size FROM %s ORDER BY id LIMIT %[1]d) waiting`, outboxRows, outboxBytes, j.resultSize(), j.Table("outbox"))
	err := j.Scan(ctx, query, &full, &oldest)
	return full, oldest, err
}

// errFull says why the stream waits, with this instance's last failure to publish if it has one.
func (j *Job) errFull() error {
	full := fmt.Sprintf("the outbox is full, at %d results or %d MiB, so the stream waits", outboxRows, outboxBytes>>20)
	const fix = "reading goes on by itself once results are published"
	if failure := j.publishFailure.Load(); failure != nil {
		err := health.Waitf("%s: publishing to topic %s last failed with: %w", full, j.Output.Name, *failure)
		if health.FixOf(*failure) == "" {
			err.Fix = "check the brokers and the topic's settings; " + fix
		}
		return err
	}
	return health.Waitf("%s: no results are being published to topic %s", full, j.Output.Name).
		WithFix("see the stage processor:%s:results of the instance that publishes; %s", j.cfg.Name, fix)
}

// awaitRoom holds the stream back while the outbox is full. It is called before a transaction
// begins, so it holds no lock that the publisher needs. With once, no publisher runs beside the stream, so it publishes.
func (j *Job) awaitRoom(ctx context.Context, stages *Stages, once bool) (err error) {
	defer func() {
		if health.KindOf(err) == health.Park { // The sink would blame a record for it.
			err = health.Stopf("making room in the outbox: %w", err)
		}
	}()
	var oldest int64
	var movedAt time.Time
	for {
		full, id, err := j.measureOutbox(ctx)
		if err != nil || !full {
			return err
		}
		if once {
			return j.publish(ctx, &stages.Results, once)
		}
		pause := pollInterval
		if id != oldest {
			oldest = id
			movedAt = time.Now()
		} else if time.Since(movedAt) >= outboxStall {
			stages.Stream.Status.Fail(j.errFull())
			pause = outboxStall
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
