package processor

import (
	"context"
	"fmt"
	"math"
	"math/big"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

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

	// Without GROUP BY, in place of Key: these are the record's that it came from.
	recordKey []byte
	time      time.Time
	partition int32
}

// Results returns the oldest results, which stay until Forget. It says whether there may be more.
func (j *Job) Results(ctx context.Context) (results []Result, more bool, _ error) {
	columns := j.outbox()
	var names []sql
	for _, c := range columns {
		names = append(names, sqlf(c.Name))
	}
	query := sqlf(`SELECT id, made_at, %s FROM (
		SELECT *, sum(%s) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
		FROM (SELECT * FROM %s ORDER BY id LIMIT %s) page) sized WHERE coalesce(before, 0) < %s ORDER BY id`,
		names, j.resultSize(), j.table("outbox"), pageRows, pageBytes).String()
	size := 0
	err := j.transact(ctx, func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, query, pgx.QueryExecModeDescribeExec) // for the binary format; Err has its error
		defer rows.Close()
		for rows.Next() {
			values, err := rows.Values()
			if err != nil {
				return err
			}
			for _, raw := range rows.RawValues() {
				size += len(raw)
			}
			r := Result{id: values[0].(int64), madeAt: values[1].(time.Time)}
			values = values[2:]
			for i := range values {
				values[i] = valueOf(columns[i].Type, values[i])
			}
			results = append(results, j.fill(r, values))
		}
		return rows.Err()
	})
	return results, len(results) == pageRows || size >= pageBytes, err
}

// resultSize adds up the bytes in those columns of the outbox that can be long.
func (p *Plan) resultSize() sql {
	size := sqlf("0::bigint")
	for _, c := range p.outbox() {
		if c.Type.Kind == row.String || c.Type.Kind == row.Bytes {
			size = sqlf("%s + coalesce(octet_length(%s), 0)", size, c.Name)
		}
	}
	return size
}

func (j *Job) fill(r Result, values []any) Result {
	r.Value = values[len(values)-len(j.Value):]
	if j.Key != nil {
		r.Retracted, r.Key = values[0].(bool), values[1:1+len(j.Key)]
		return r
	}
	r.recordKey, _ = values[0].([]byte)
	if micros, ok := values[1].(int64); ok {
		r.time = time.UnixMicro(micros)
	}
	r.partition = int32(values[2].(int64))
	return r
}

// valueOf takes what pgx has decoded.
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

// mark says which results have been published. An id alone would not do: after the
// database is restored from a backup, or the state rebuilt, ids are handed out again.
type mark struct {
	ID     int64     `json:"id"`
	MadeAt time.Time `json:"madeAt"`
}

func markOf(results []Result) (m mark) {
	for _, r := range results {
		if m.ID = r.id; r.madeAt.After(m.MadeAt) {
			m.MadeAt = r.madeAt
		}
	}
	return m
}

// Forget removes a page of results.
func (j *Job) Forget(ctx context.Context, results []Result) error {
	return j.transact(ctx, func(conn *pgx.Conn) error { return j.forget(ctx, conn, markOf(results)) })
}

func (j *Job) forget(ctx context.Context, conn *pgx.Conn, through mark) error {
	_, err := conn.Exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE id <= $1 AND made_at <= $2", j.table("outbox")), through.ID, through.MadeAt)
	return err
}
