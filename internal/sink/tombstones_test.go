package sink

import (
	"context"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

const oneDay = 24 * time.Hour

var onlyPartition = kafka.Partition{Topic: "t"}

// compactedTopic is one partition with a clock of its own, and the mirror that reads it.
type compactedTopic struct {
	*testing.T
	sink      *Sink
	db        *desttest.KeyValue
	now       time.Time
	retention kafka.Retention
	offsets   []int64 // that are left
	end       int64
	written   map[int64]time.Time // of the offsets whose timestamps can be trusted
	stopped   bool
}

func (c *compactedTopic) Extents(context.Context, []string) (map[kafka.Partition]kafka.Extent, error) {
	return map[kafka.Partition]kafka.Extent{onlyPartition: {Stable: c.end, End: c.end}}, nil
}

func (c *compactedTopic) TombstoneRetention(context.Context, string) (kafka.Retention, error) {
	return c.retention, nil
}

func (c *compactedTopic) between(from, to int64) []int64 {
	return slices.DeleteFunc(slices.Clone(c.offsets), func(offset int64) bool { return offset < from || offset >= to })
}

func (c *compactedTopic) CountRecords(_ context.Context, _ kafka.Partition, from, to int64) (int64, error) {
	return int64(len(c.between(from, to))), nil
}

func (c *compactedTopic) HasGaps(_ context.Context, _ kafka.Partition, from, to int64) (bool, error) {
	return int64(len(c.between(from, to))) < to-from, nil
}

func (c *compactedTopic) WrittenSince(
	_ context.Context, _ kafka.Partition, since time.Time, _ func(*kgo.Record) bool,
) (int64, error) {
	for _, offset := range c.offsets {
		if !c.written[offset].Before(since) {
			return offset, nil
		}
	}
	return math.MaxInt64, nil
}

func (c *compactedTopic) write(records int) {
	for range records {
		if c.written != nil {
			c.written[c.end] = c.now
		}
		c.offsets = append(c.offsets, c.end)
		c.end++
	}
}

// writeWithGap writes two records, of which compaction removes the first.
func (c *compactedTopic) writeWithGap() {
	c.write(2)
	c.compact(c.end - 2)
}

func (c *compactedTopic) compact(offset int64) {
	c.offsets = slices.DeleteFunc(c.offsets, func(o int64) bool { return o == offset })
}

func (c *compactedTopic) wait(d time.Duration) { c.now = c.now.Add(d) }

// run starts the mirror from what is stored, and lets it read at most so many records.
func (c *compactedTopic) run(records int) {
	c.Helper()
	ctx := c.Context()
	cursors, err := c.sink.cursors(ctx)
	c.must(err)
	r := &Run{Sink: c.sink, Options: Options{Counts: new(Counts), Status: health.NewStatus("t", slog.New(slog.DiscardHandler))}}
	w := &directWriter{decoder: c.sink.Mode.(*direct).newDecoder(nil, cursors)}
	l, b := r.NewLoader(cursors), w.NewBatch()
	l.guard = tombstoneGuard{log: c, now: func() time.Time { return c.now }}
	c.must(l.TakeCheckpoints(ctx))
	unread := c.between(cursors[onlyPartition].Next, c.end)
	for _, offset := range unread[:min(records, len(unread))] {
		key := strconv.AppendInt([]byte("key"), offset, 10)
		c.must(w.Add(ctx, b, &kgo.Record{Topic: "t", Offset: offset, Key: key, Value: []byte(`{"v":1}`)}))
	}
	err = Load(ctx, l, b, w.Write, func() {})
	if c.stopped = health.Halts(err); !c.stopped {
		c.must(err)
	}
}

func (c *compactedTopic) store(o dest.Offset, from int64) {
	c.must(c.db.Write(c.Context(), dest.Batch{Moves: []dest.Move{{Offset: o, From: from}}}))
}

func (c *compactedTopic) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func TestWhenAMirrorMayHaveMissedDeletes(t *testing.T) {
	const all = 1000
	caughtUp := func(c *compactedTopic) {
		c.write(2)
		c.run(all)
	}
	away := func(d time.Duration) func(*compactedTopic) {
		return func(c *compactedTopic) {
			c.wait(d)
			c.writeWithGap()
		}
	}
	retain := func(r kafka.Retention) func(*compactedTopic) { return func(c *compactedTopic) { c.retention = r } }
	// Each hour brings so many records and gaps, and the mirror reads one.
	trail := func(records int) func(*compactedTopic) {
		return func(c *compactedTopic) {
			for hour := 0; hour < 100 && !c.stopped; hour++ {
				c.wait(time.Hour)
				for range records {
					c.writeWithGap()
				}
				c.run(1)
			}
		}
	}
	idle := func(c *compactedTopic) {
		for range 100 {
			c.wait(time.Hour)
			c.run(all)
		}
	}
	halfLoaded := func(c *compactedTopic) {
		c.writeWithGap()
		c.write(1)
		c.writeWithGap()
		c.run(2)
	}
	ofTheRelease := func(c *compactedTopic) {
		c.write(2)
		c.store(dest.Offset{Topic: "t", Next: 2, State: `{"version":1,"leaderEpoch":0,"table":"t","columns":["k","v"]}`}, dest.Anywhere)
	}
	dated := func(c *compactedTopic) { c.written = map[int64]time.Time{} }
	pause := func(c *compactedTopic) { c.wait(2 * oneDay) }
	more := func(c *compactedTopic) { c.write(3) }
	overtaken := func(c *compactedTopic) { c.compact(1) }
	resumed := func(c *compactedTopic) { c.run(all) }
	day, unknown := kafka.Retention(oneDay.Milliseconds()), retain(kafka.RetentionUnknown)

	type steps = []func(*compactedTopic)
	for _, test := range []struct {
		name  string
		steps steps
		stops bool
	}{
		{"away too long", steps{caughtUp, away(2 * oneDay)}, true},
		{"away for less", steps{caughtUp, away(oneDay / 2)}, false},
		{"away too long, with nothing compacted", steps{caughtUp, pause, more}, false},
		{"not compacted", steps{retain(kafka.NotCompacted), caughtUp, away(9 * oneDay)}, false},
		{"idle for long, and then away briefly", steps{caughtUp, idle, away(time.Hour)}, false},
		{"always a little behind", steps{caughtUp, more, trail(1)}, false},
		{"ever further behind", steps{caughtUp, trail(3)}, true},
		{"the retention was raised too late", steps{caughtUp, away(2 * oneDay), retain(9 * day)}, true},
		{"the retention was lowered", steps{caughtUp, away(time.Hour), retain(1000)}, true},
		{"compaction was turned off too late", steps{caughtUp, away(2 * oneDay), retain(kafka.NotCompacted)}, true},
		{"compaction was turned on", steps{retain(kafka.NotCompacted), caughtUp, retain(day), away(2 * oneDay)}, true},
		{"no DescribeConfigs", steps{unknown, caughtUp, away(time.Hour)}, true},
		{"no DescribeConfigs, and nothing compacted", steps{unknown, caughtUp, pause, more}, false},
		{"no DescribeConfigs, in a first load", steps{unknown, halfLoaded}, false},
		{"DescribeConfigs was granted in time", steps{unknown, caughtUp, away(time.Hour), resumed, retain(day)}, false},
		{"a quick first load that compaction overtakes", steps{halfLoaded, overtaken}, false},
		{"a long first load", steps{halfLoaded, pause}, false},
		{"a long first load that compaction overtakes", steps{halfLoaded, pause, overtaken}, true},
		{"an offset of the release, with nothing compacted", steps{ofTheRelease, more}, false},
		{"an offset of the release, before a gap", steps{ofTheRelease, away(0)}, true},
		{"an offset of the release, after a recent record", steps{dated, ofTheRelease, away(time.Hour)}, false},
		{"an offset of the release, after an old record", steps{dated, ofTheRelease, away(2 * oneDay)}, true},
		{"away too long, but a recent record precedes the gap", steps{dated, caughtUp, pause, more, away(0)}, false},
		{"away too long, with an old gap and a recent one", steps{dated, caughtUp, away(0), pause, more, away(0)}, true},
		{"an offset of the release that has been up to date since", steps{ofTheRelease, resumed, away(time.Hour)}, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := &compactedTopic{T: t, now: time.Unix(1e9, 0), retention: day}
			c.db = desttest.NewKeyValue()
			cfg := config.Sink{Mode: config.ModeMirror, Park: true, Format: config.FormatJSON, KeyFormat: config.FormatString}
			c.sink = Direct(&flow.Env{Config: &config.Config{}}, cfg, dest.Driver{}, c.db, nil)
			c.store(NewCursor("", 0).Move(onlyPartition, 0).Offset, dest.Nowhere)
			for _, step := range test.steps {
				step(c)
			}
			c.run(all)
			stored, _ := c.db.Offsets(t.Context())
			if atEnd := stored[0].Next == c.end; c.stopped != test.stops || atEnd == test.stops {
				t.Errorf("stopped is %t at %+v, of %d", c.stopped, stored[0], c.end)
			}
		})
	}
}

// Destinations hold this, so later releases must read it and make the same.
func TestStoredCheckpoints(t *testing.T) {
	const state = `{"version":1,"leaderEpoch":3,"table":"t",` +
		`"checkpoints":[{"atMs":1000,"end":2,"deleteRetentionMs":-1},{"atMs":2000,"end":9,"deleteRetentionMs":9223372036854775807}],` +
		`"firstLoad":{"from":2,"end":9,"records":4,"recount":true,"failed":true},"stagedFrom":5}`
	want := Cursor{
		Next: 7, Version: 1, Epoch: 3, Table: "t", StagedFrom: 5,
		Checkpoints: []Checkpoint{{1000, 2, kafka.RetentionUnknown}, {2000, 9, kafka.NotCompacted}},
		FirstLoad:   firstLoad{From: 2, End: 9, Records: 4, Recount: true, Failed: true},
	}
	got, err := ReadCursor(dest.Offset{Next: 7, State: state})
	if err != nil || !reflect.DeepEqual(got, want) || got.Move(onlyPartition, 0).State != state {
		t.Errorf("got %+v, %v", got, err)
	}
}

// Destinations hold these, so later releases must read them and make the same.
func TestStoredFormats(t *testing.T) {
	const state = `{"version":1,"topicId":"q1Sh-9_ISia_zwGINzRvyQ","leaderEpoch":3,"table":"public.ad","columns":["adid","title"]}`
	want := Cursor{Next: 7, Version: 1, TopicID: "q1Sh-9_ISia_zwGINzRvyQ", Epoch: 3, Table: "public.ad", Columns: []string{"adid", "title"}}
	if got, err := ReadCursor(dest.Offset{Next: 7, State: state}); err != nil || !reflect.DeepEqual(got, want) || got.Move(onlyPartition, 0).State != state {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := ReadCursor(dest.Offset{State: `{"version":1,"leaderEpoch":3,"keyFormat":"long"}`}); got.KeyFormat != config.FormatLong {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := ReadCursor(dest.Offset{State: `{"version":2}`}); !health.Halts(err) {
		t.Errorf("a newer version gave %v", err)
	}
}
