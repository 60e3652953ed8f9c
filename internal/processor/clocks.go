package processor

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	// sweepRows bounds how long dropping windows keeps batches waiting.
	sweepRows = 20_000
	// maxSkew is how far ahead a producer's clock can be, as in the wrong zone, and still tell that time passes.
	maxSkew = row.MicrosPerDay
)

// clocks say how far time has come in the stream, in microseconds.
//
// Partitions are read at different speeds, and a copy's partitions stand still while it
// is dead. So a record is held against its own partition's clock, and windows close
// only by the slowest partition that has anything left to read.
type clocks struct {
	horizon int64           // what ends by then is closed, and may have been dropped
	latest  map[int32]int64 // the latest time in each partition
}

func (j *Job) readClocks(ctx context.Context, conn *pgx.Conn, lock string) (c clocks, _ error) {
	err := conn.QueryRow(ctx, "SELECT horizon, clocks FROM "+j.table("processor")+lock).Scan(&c.horizon, &c.latest)
	return c, err
}

func (j *Job) lockClocks(ctx context.Context, conn *pgx.Conn) (clocks, error) {
	return j.readClocks(ctx, conn, " FOR UPDATE")
}

func (c *clocks) json() string {
	text, _ := json.Marshal(c.latest) // it holds only numbers
	return string(text)
}

// admit moves the clocks through a batch, and sets aside the records that are late.
func (c *clocks) admit(j *Job, rows dest.Rows) (timely dest.Rows, refused map[int]error) {
	window, grace, now := timingOf(j.Window), j.cfg.Grace.Microseconds(), time.Now().UnixMicro()
	kind := rows.Columns[j.time].Type.Kind
	kept, panes, refused := make([]int, 0, rows.Len), make([]int64, 0, rows.Len), map[int]error{}
	for i := range rows.Len {
		cells := rows.Row(i)
		at, err := j.eventTime(kind, cells[j.time])
		if err != nil {
			refused[i] = err
			continue
		}
		partition := int32(digits(cells[j.partition]))
		latest, known := c.latest[partition]
		horizon := c.horizon
		if known && j.cfg.Grace != Forever {
			horizon = max(horizon, latest-grace)
		}
		if window.isLate(at, horizon) {
			refused[i] = fmt.Errorf(dest.LatePrefix+"its time is %s, and windows are closed up to %s (grace is %s)", isoTime(at), isoTime(horizon), j.cfg.Grace)
			continue
		}
		if !known || at > latest {
			stamp := now
			if cell := cells[j.stamp]; cell != nil {
				stamp = microsOf(cell)
			}
			// One record that is dated ahead must not close the windows of all those that follow
			// it. In a backlog, the present is no bound on that, but when it was produced is.
			if reached := min(at, stamp, now); stamp <= now+maxSkew && (!known || reached > latest) {
				c.latest[partition] = reached
			}
		}
		kept, panes = append(kept, i), append(panes, window.pane(at))
	}
	timely = withPanes(rows, kept, panes)
	if window.zone != nil {
		timely = window.withWindows(timely, panes)
	}
	return timely, refused
}

func isoTime(micros int64) string { return row.Format(row.Type{Kind: row.Timestamp}, micros) }

// reached returns the time that the whole stream has come to, given which partitions
// have records left. Whatever is produced after they were measured is later than all
// that had been read by then, or else out of order by its own fault.
func (c *clocks) reached(behind []int32) (at int64, known bool) {
	at = math.MinInt64
	for _, latest := range c.latest {
		at = max(at, latest)
	}
	for _, partition := range behind {
		latest, heard := c.latest[partition]
		if !heard {
			return 0, false
		}
		at = min(at, latest)
	}
	return at, len(c.latest) > 0
}

// Sweep closes the windows that the stream has left behind, and drops their state.
func (j *Job) Sweep(ctx context.Context, cluster *kafka.Cluster) error {
	if j.Window == nil {
		return nil
	}
	// In this order: a clock may be older than its offset, and an offset than its end.
	var c clocks
	err := j.transact(ctx, func(conn *pgx.Conn) (err error) {
		c, err = j.readClocks(ctx, conn, "")
		return err
	})
	if err != nil {
		return err
	}
	if fastest, known := c.reached(nil); !known || fastest-j.cfg.Grace.Microseconds() <= c.horizon {
		return nil
	}
	behind, err := j.behind(ctx, cluster)
	at, known := c.reached(behind)
	if err != nil || !known || at-j.cfg.Grace.Microseconds() <= c.horizon {
		return err
	}
	horizon := at - j.cfg.Grace.Microseconds()
	for dropped := int64(sweepRows); dropped == sweepRows && err == nil; {
		err = j.transact(ctx, func(conn *pgx.Conn) error {
			if _, err := conn.Exec(ctx, "UPDATE "+j.table("processor")+" SET horizon = greatest(horizon, $1)", horizon); err != nil {
				return err
			}
			tag, err := conn.Exec(ctx, fmt.Sprintf("DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %[1]s WHERE finish <= $1 ORDER BY finish LIMIT %d))",
				j.table("windows"), sweepRows), timingOf(j.Window).dropsThrough(horizon))
			dropped = tag.RowsAffected()
			return err
		})
	}
	return err
}

// behind lists the stream's partitions that hold anything unread, in open transactions too.
func (j *Job) behind(ctx context.Context, cluster *kafka.Cluster) (partitions []int32, _ error) {
	offsets, err := j.db.Offsets(ctx)
	if err != nil {
		return nil, err
	}
	extents, err := cluster.Extents(ctx, []string{j.Inputs[0].Topic})
	if err == nil && len(extents) == 0 {
		err = health.Waitf("topic %s does not exist", j.Inputs[0].Topic)
	}
	for p, extent := range extents {
		next := extent.Start
		if at := slices.IndexFunc(offsets, func(o dest.Offset) bool { return o.Partition == p.Number }); at >= 0 {
			next = offsets[at].Next
		}
		if next < extent.End {
			partitions = append(partitions, p.Number)
		}
	}
	return partitions, err
}
