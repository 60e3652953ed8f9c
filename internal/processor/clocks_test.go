package processor

import (
	"math"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Whatever is dropped at a horizon, no record that is still in time may need.
func TestNothingThatIsDroppedIsNeeded(t *testing.T) {
	for _, window := range []timing{
		{kind: streamsql.Tumble, size: 4, advance: 4}, {kind: streamsql.Hop, size: 5, advance: 2}, {kind: streamsql.Sliding, size: 3}, {kind: streamsql.Session, size: 3},
	} {
		for horizon := int64(-9); horizon < 9; horizon++ {
			for at := int64(-20); at < 20; at++ {
				firstNeeded := at - window.size // the finish of a tick or a session
				if window.hops() {
					for firstNeeded = at + 1; (firstNeeded-window.size)%window.advance != 0; {
						firstNeeded++
					}
				}
				if lost := firstNeeded <= window.dropsThrough(horizon); lost != window.isLate(at, horizon) {
					t.Errorf("%+v, closed up to %d: a record at %d needs what ends at %d, and late is %t", window, horizon, at, firstNeeded, !lost)
				}
			}
		}
	}
}

// Brokers before Kafka 4 take any timestamp.
func TestAStampYearsAheadMovesNoClock(t *testing.T) {
	job := &Job{
		Processor: &Processor{cfg: config.Processor{Grace: time.Minute}},
		Plan:      &compile.Plan{Window: &streamsql.Window{Kind: streamsql.Session, Size: time.Second}, TimeColumn: 1, ProducedColumn: 1},
	}
	stamps := []string{"2024-01-01 00:00:00", "2999-01-01 00:00:00", "2024-01-01 00:05:00.5", "2024-01-01 00:04:00.499999"}
	c := clocks{horizon: math.MinInt64, latest: map[int32]int64{}}
	timely, refused := c.admit(job, dest.Rows{
		Columns: []dest.Column{{Type: row.Type{Kind: row.Long}}, {Type: row.Type{Kind: row.Timestamp}}},
		Len:     len(stamps),
		Row:     func(i int) [][]byte { return [][]byte{[]byte("0"), []byte(stamps[i])} },
	})
	if timely.Len != 3 || refused[3] == nil {
		t.Errorf("only the last is late, but got %v", refused)
	}
}
