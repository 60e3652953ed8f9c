package processor

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// timing says which windows hold an instant, and when they close. Times are microseconds.
type timing struct {
	kind          streamsql.WindowKind
	size, advance int64
	step          int64          // the length of a pane
	zone          *time.Location // or nil
}

func timingOf(w *streamsql.Window) timing {
	t := timing{w.Kind, w.Size.Microseconds(), w.Advance.Microseconds(), 1, w.Zone}
	if t.hops() {
		t.step = t.size
		for rest := t.advance; rest != 0; { // The step is their greatest common divisor.
			t.step, rest = rest, t.step%rest
		}
	}
	return t
}

func (t timing) hops() bool { return t.kind == streamsql.Tumble || t.kind == streamsql.Hop }

func floorTo(at, step int64) int64 { return at - (at%step+step)%step }

// pane returns the start of the stretch around an instant in which no window begins or ends.
func (t timing) pane(at int64) int64 {
	if t.zone == nil {
		return floorTo(at, t.step)
	}
	reading, reaches := t.clockAt(at)
	return reaches(floorTo(reading, t.step))
}

// isLate reports whether a record needs something that is dropped at a horizon.
func (t timing) isLate(at, horizon int64) bool {
	if at >= horizon {
		return false
	}
	if t.zone != nil {
		for _, firstEnd := range t.zonedWindows(at) {
			return firstEnd <= horizon
		}
	}
	if t.hops() {
		firstEnd := floorTo(at-t.size, t.advance) + t.advance + t.size
		return firstEnd <= horizon
	}
	return true
}

// dropsThrough returns the latest finish of what no record can need once it is past a horizon.
func (t timing) dropsThrough(horizon int64) int64 {
	if t.hops() {
		return horizon
	}
	return horizon - t.size - 1
}

// A window with a time zone lies between two readings of that zone's clock. A reading is
// counted as if it were a time in UTC, and like an instant it is in microseconds.
//
// The bounds are worked out here and handed to PostgreSQL. Were it to use its own rules for the
// zone, it could disagree with the code that decides which records are late.

const (
	// longestFixedWindow is the longest window that keeps its length when the clocks change.
	// Otherwise a repeated hour would fall into one window of a minute.
	longestFixedWindow = int64(time.Hour / time.Microsecond)
	// changeReach is more than any zone's offset, and than any change of one. No zone has
	// changed its offset twice within double this time.
	changeReach = 26 * time.Hour
)

// wallClock is a zone's clock around one change of its offset, or around none.
type wallClock struct {
	change        int64 // the first instant that has the offset after
	before, after int64
}

// clockNear searches for the change itself, since Time.ZoneBounds also reports bounds at which
// nothing changes, and on the last day of a leap year an end that has passed.
func clockNear(zone *time.Location, at int64) wallClock {
	offset := func(second int64) int64 {
		_, seconds := time.Unix(second, 0).In(zone).Zone()
		return int64(seconds) * 1e6
	}
	const reach = int64(changeReach / time.Second)
	first := at/1e6 - reach
	c := wallClock{change: at, before: offset(first), after: offset(first + 2*reach)}
	if c.before != c.after {
		seconds := sort.Search(int(2*reach), func(i int) bool { return offset(first+int64(i)) != c.before })
		c.change = (first + int64(seconds)) * 1e6
	}
	return c
}

// highest returns the highest reading up to an instant. After the clock is set back, that
// stays the same until the clock has caught up.
func (c wallClock) highest(at int64) int64 {
	if at < c.change {
		return at + c.before
	}
	return max(at+c.after, c.change-1+c.before)
}

// reaches returns the first instant at which the clock shows a reading, or has skipped it.
func (c wallClock) reaches(reading int64) int64 {
	if at := reading - c.before; at < c.change {
		return at
	}
	return max(c.change, reading-c.after)
}

// clockAt returns an instant's reading, and how to find the instants of the readings around it.
func (t timing) clockAt(at int64) (reading int64, reaches func(reading int64) int64) {
	c := clockNear(t.zone, at)
	if t.size > longestFixedWindow {
		return c.highest(at), func(reading int64) int64 { return clockNear(t.zone, reading).reaches(reading) }
	}
	// A change by whole advances leaves the windows in step with the clock, so only the rest
	// counts. It counts as a step forward, which begins a window.
	shift := c.after - c.before
	c.after -= floorTo(shift, t.advance)
	return c.highest(at), c.reaches
}

// zonedWindows yields the start and finish of each window that holds an instant, the earliest first.
func (t timing) zonedWindows(at int64) iter.Seq2[int64, int64] {
	return func(yield func(start, finish int64) bool) {
		reading, reaches := t.clockAt(at)
		for from := floorTo(reading-t.size, t.advance) + t.advance; from <= reading; from += t.advance {
			// Starts that the clock skips fall on one instant. That is the key, so only the last has a window.
			start := reaches(from)
			if start != reaches(from+t.advance) && !yield(start, reaches(from+t.size)) {
				return
			}
		}
	}
}

// withPanes returns the kept rows of a batch, with each one's pane in a further column. With a zone
// it also adds the column windows, in which the first row of each pane lists the pane's windows.
func (t timing) withPanes(rows dest.Rows, kept []int, panes []int64) dest.Rows {
	columns := append(slices.Clone(rows.Columns), dest.Column{Name: "pane", SQLType: "bigint"})
	var windows [][]byte
	if t.zone != nil {
		columns = append(columns, dest.Column{Name: "windows", SQLType: "text"})
		windows = t.listWindows(panes)
	}
	var cells [][]byte
	var pane []byte
	return dest.Rows{Columns: columns, Len: len(kept), Row: func(i int) [][]byte {
		pane = strconv.AppendInt(pane[:0], panes[i], 10)
		cells = append(append(cells[:0], rows.Row(kept[i])...), pane)
		if windows != nil {
			cells = append(cells, windows[i])
		}
		return cells
	}}
}

// listWindows writes JSON such as [[start, finish], …] where a pane first appears, and nil where it appears again.
func (t timing) listWindows(panes []int64) [][]byte {
	cells, listed := make([][]byte, len(panes)), map[int64]bool{}
	for i, pane := range panes {
		if listed[pane] {
			continue
		}
		listed[pane] = true
		list := []byte("[")
		for start, finish := range t.zonedWindows(pane) {
			list = fmt.Appendf(list, "[%d,%d],", start, finish)
		}
		list[len(list)-1] = ']'
		cells[i] = list
	}
	return cells
}
