package processor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink/cell"
)

const (
	// Forever is the grace with which no record is late.
	Forever time.Duration = math.MaxInt64
	// sweepRows bounds how long dropping windows keeps batches waiting.
	sweepRows = 20_000
	// maxSkew is how far ahead a producer's clock can be, as in the wrong zone, and still tell that time passes.
	maxSkew = row.MicrosPerDay
)

// clocks say how far time has come in the stream, in microseconds.
//
// Partitions are read at different speeds, and an instance's partitions stand still while it
// is dead. So a record is compared with its own partition's clock, and windows close
// only by the slowest partition that has anything left to read.
type clocks struct {
	horizon int64           // what ends by then is closed, and may have been dropped
	latest  map[int32]int64 // the latest time in each partition
}

func (j *Job) selectClocks() string { return "SELECT horizon, clocks FROM " + j.Table("processor") }

// admit moves the clocks through a batch, and sets aside the records that are late.
func (c *clocks) admit(j *Job, rows dest.Rows) (timely dest.Rows, refused map[int]error) {
	window, grace, now := timingOf(j.Plan.Window), j.cfg.Grace.Microseconds(), time.Now().UnixMicro()
	kind := rows.Columns[j.Plan.TimeColumn].Type.Kind
	kept, panes := make([]int, 0, rows.Len), make([]int64, 0, rows.Len)
	refused = map[int]error{}
	for i := range rows.Len {
		cells := rows.Row(i)
		at, err := j.eventTime(kind, cells[j.Plan.TimeColumn])
		if err != nil {
			refused[i] = err
			continue
		}
		partition := int32(dest.Int(cells[j.Plan.PartitionColumn]))
		latest, known := c.latest[partition]
		horizon := c.horizon
		if known && j.cfg.Grace != Forever {
			horizon = max(horizon, latest-grace)
		}
		if window.isLate(at, horizon) {
			refused[i] = fmt.Errorf(dest.LatePrefix+"its time is %s, and windows are closed up to %s (grace is %s)",
				isoTime(at), isoTime(horizon), j.cfg.Grace)
			continue
		}
		if !known || at > latest {
			produced := now
			if cell := cells[j.Plan.ProducedColumn]; cell != nil {
				produced = dest.Micros(cell)
			}
			// One record that is dated ahead must not close the windows of all those that follow
			// it. In a backlog, the present is no bound on that, but when it was produced is.
			if reached := min(at, produced, now); produced <= now+maxSkew && (!known || reached > latest) {
				c.latest[partition] = reached
			}
		}
		kept = append(kept, i)
		panes = append(panes, window.pane(at))
	}
	return window.withPanes(rows, kept, panes), refused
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
	if j.Plan.Window == nil {
		return nil
	}
	// The clocks are read before the offsets, and those before the ends, since each may only be older than the next.
	var c clocks
	if err := j.Scan(ctx, j.selectClocks(), &c.horizon, &c.latest); err != nil {
		return err
	}
	grace := j.cfg.Grace.Microseconds()
	if fastest, known := c.reached(nil); !known || fastest-grace <= c.horizon {
		return nil
	}
	behind, err := j.behind(ctx, cluster)
	at, known := c.reached(behind)
	horizon := at - grace
	if err != nil || !known || horizon <= c.horizon {
		return err
	}
	drop := fmt.Sprintf("DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %[1]s WHERE finish <= $1 ORDER BY finish LIMIT %d))",
		j.Table("windows"), sweepRows)
	for dropped := int64(sweepRows); dropped == sweepRows && err == nil; {
		err = j.Write(ctx, func(tx dest.SQL) error {
			if _, err := tx.Conn().Exec(ctx, "UPDATE "+j.Table("processor")+" SET horizon = greatest(horizon, $1)", horizon); err != nil {
				return err
			}
			tag, err := tx.Conn().Exec(ctx, drop, timingOf(j.Plan.Window).dropsThrough(horizon))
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
	extents, err := cluster.Extents(ctx, j.Topics[:1])
	if err == nil && len(extents) == 0 {
		err = health.Waitf("topic %s does not exist", j.Topics[0])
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

// Without a unit, a long counts milliseconds only if its size is between these, which are in the
// years 1973 and 5138. No other unit gives such a number for any time between those years.
const (
	leastMilliseconds = 100_000_000_000
	mostMilliseconds  = 1000 * leastMilliseconds
)

// eventTime reads the time that a record's windows go by, in microseconds.
func (j *Job) eventTime(kind row.Kind, text []byte) (int64, error) {
	switch {
	case text == nil:
		return 0, health.Parkf("the record has no time, so it is in no window")
	case kind == row.Date && j.Plan.Window.Zone != nil:
		// West of Greenwich, the date's midnight in UTC would be in the day before.
		midnight := dest.Micros(text)
		return clockNear(j.Plan.Window.Zone, midnight).reaches(midnight), nil
	case kind == row.Timestamp || kind == row.LocalTimestamp || kind == row.Date:
		return dest.Micros(text), nil
	}
	unit := cmp.Or(j.cfg.TimeUnit, config.Milliseconds)
	at, fits := cell.Microseconds(text, unit)
	inRange := fits && row.MinTimestamp <= at && at <= row.MaxTimestamp
	millis := max(at, -at) / 1000
	if j.cfg.TimeUnit == "" && (!inRange || millis < leastMilliseconds || millis >= mostMilliseconds) {
		return 0, health.Parkf("its time %s is not between 1973 and 5138 as milliseconds, so it may count %s; "+
			"give the unit with %s", text, likelyUnit(len(text)), compile.UnitSetting(j.Statement))
	}
	if !inRange {
		return 0, health.Parkf("its time %s, taken as %s, is outside the years 1 to 9999; check %s",
			text, unit, compile.UnitSetting(j.Statement))
	}
	return at, nil
}

// likelyUnit is the unit in which a recent time has so many digits. It is only ever suggested.
func likelyUnit(digits int) config.TimeUnit {
	switch {
	case digits <= 5:
		return config.Days
	case digits <= 12:
		return config.Seconds
	case digits <= 17:
		return config.Microseconds
	default:
		return config.Nanoseconds
	}
}
