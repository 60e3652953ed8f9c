package sqlsink

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// memory is a destination with the table t (k, v), which refuses a negative v.
type memory struct {
	dest.Database
	stored
	// fault may fail a transaction before it commits, or after.
	fault        func() (before, after error)
	transactions int
}

type stored struct {
	dest.Tx
	offsets map[int32]dest.Offset
	log     []string
	latest  map[string]string
	letters []dest.Letter
}

func (*memory) Identifier(name string) (string, error) { return name, nil }

func (*memory) Check(context.Context, *dest.Table, bool) (health.Findings, error) { return nil, nil }

func (*memory) Describe(_ context.Context, name dest.Name) (*dest.Table, error) {
	columns := []dest.Column{{Name: "k", Type: row.Type{Kind: row.String}}, {Name: "v", Type: row.Type{Kind: row.Long}}}
	return &dest.Table{Name: name, Columns: columns, Keys: [][]string{{"k"}}}, nil
}

func (m *memory) Offsets(context.Context) ([]dest.Offset, error) {
	return slices.Collect(maps.Values(m.offsets)), nil
}

func (m *memory) Write(_ context.Context, do func(dest.Tx) error) error {
	m.transactions++
	tx := stored{nil, maps.Clone(m.offsets), slices.Clone(m.log), maps.Clone(m.latest), slices.Clone(m.letters)}
	if err := do(&tx); err != nil {
		return err
	}
	before, after := m.fault()
	if before == nil {
		m.stored = tx
	}
	return errors.Join(before, after)
}

func (s *stored) Advance(_ context.Context, moves []dest.Move) error {
	for _, m := range moves {
		if s.offsets[m.Partition].Next != m.From {
			return dest.ErrMoved
		}
		s.offsets[m.Partition] = m.Offset
	}
	return nil
}

func (*stored) CheckTypes(context.Context, *dest.Table) error { return nil }

func eachRow(rows dest.Rows, do func(k, v string)) error {
	for i := range rows.Len {
		cells := map[string]string{}
		for c, cell := range rows.Row(i) {
			cells[rows.Columns[c].Name] = string(cell)
		}
		if strings.HasPrefix(cells["v"], "-") {
			return health.Parkf("negative")
		}
		do(cells["k"], cells["v"])
	}
	return nil
}

func (s *stored) Append(_ context.Context, _ *dest.Table, rows dest.Rows) error {
	return eachRow(rows, func(_, v string) { s.log = append(s.log, v) })
}

func (s *stored) Upsert(_ context.Context, _ *dest.Table, _ []string, rows dest.Rows, _ []dest.Column) error {
	return eachRow(rows, func(k, v string) { s.latest[k] = v })
}

func (s *stored) Delete(_ context.Context, _ *dest.Table, keys dest.Rows) error {
	return eachRow(keys, func(k, _ string) { delete(s.latest, k) })
}

func (s *stored) Park(_ context.Context, letters []dest.Letter) error {
	for _, l := range letters {
		l.ID = l.Offset + 1
		s.letters = append(s.letters, l)
	}
	return nil
}

func (s *stored) Unpark(_ context.Context, letter dest.Letter) error {
	s.letters = slices.DeleteFunc(s.letters, func(l dest.Letter) bool { return l.ID == letter.ID })
	return nil
}

func (m *memory) HasRowLetters(context.Context) (bool, error) { return len(m.letters) > 0, nil }

func (m *memory) RowLetters(_ context.Context, rowKeys [][]byte, after int64, limit int) (found []dest.Letter, _ error) {
	for _, l := range m.letters {
		isItsKey := func(key []byte) bool { return slices.Equal(key, l.RowKey) }
		if l.ID > after && len(found) < limit && !l.Superseded && slices.ContainsFunc(rowKeys, isItsKey) {
			found = append(found, l)
		}
	}
	return found, nil
}

func (s *stored) Supersede(_ context.Context, rowKeys func() [][]byte) error {
	for _, key := range rowKeys() {
		for i, l := range s.letters {
			s.letters[i].Superseded = l.Superseded || slices.Equal(l.RowKey, key)
		}
	}
	return nil
}

var onlyPartition = kafka.Partition{Topic: "t"}

// setup is what a test's sink is made from.
type setup struct {
	cfg      config.Sink
	database dest.Database
}

func inMemory(mode config.Mode) (*setup, *memory) {
	db := &memory{fault: func() (_, _ error) { return nil, nil }}
	db.offsets, db.latest = map[int32]dest.Offset{0: sink.NewCursor("", 0).Move(onlyPartition, 0).Offset}, map[string]string{}
	return &setup{database: db, cfg: config.Sink{Mode: mode, Format: config.FormatJSON, Park: true}}, db
}

// resume is one session, in batches of the given size.
func resume(s *setup, records []*kgo.Record, size int) error {
	ctx := context.Background()
	open := func(dest.Options) (dest.Database, error) { return s.database, nil }
	opened, err := New(&flow.Env{Config: &config.Config{}}, s.cfg, open, nil)
	if err != nil {
		return err
	}
	cursors, err := opened.StoredCursors(ctx)
	if err != nil {
		return err
	}
	r := &sink.Run{Sink: opened, Options: sink.Options{Counts: new(sink.Counts), Status: health.NewStatus("t", slog.New(slog.DiscardHandler))}}
	l := r.NewLoader(cursors)
	d := opened.Mode.(*database)
	w, b := writer{d.Tables.NewMapper(cursors, nil, nil), d}, rowmap.NewBatch()
	for chunk := range slices.Chunk(records[cursors[onlyPartition].Next:], size) {
		b.Reset()
		for _, r := range chunk {
			if err := w.Add(ctx, b, r); err != nil {
				return err
			}
		}
		if err := sink.Load(ctx, l, b, w.Write, func() {}); err != nil {
			return err
		}
	}
	return nil
}

// However records are batched and commits fail, the outcome is that of applying
// them one at a time.
func TestBatchesAndFaultsChangeNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		mirror := rapid.Bool().Draw(t, "mirror")
		s, db := inMemory(map[bool]config.Mode{false: config.ModeAppend, true: config.ModeMirror}[mirror])
		var records []*kgo.Record
		var log []string
		var bad []int64
		latest, last := map[string]string{}, map[string]int64{}
		for i, op := range rapid.SliceOfN(rapid.SampledFrom([]string{"put", "put", "put", "delete", "refused", "garbled"}), 1, 60).Draw(t, "ops") {
			key, v := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "key"), fmt.Sprint(i+1)
			r := &kgo.Record{Topic: "t", Offset: int64(i), Key: []byte(key)}
			switch records, last[key] = append(records, r), r.Offset; op {
			case "put":
				r.Value, log, latest[key] = []byte(`{"v":`+v+`}`), append(log, v), v
			case "delete":
				delete(latest, key)
			case "refused":
				r.Value, bad = []byte(`{"v":-`+v+`}`), append(bad, r.Offset)
			default:
				r.Value, bad = []byte(`{`), append(bad, r.Offset)
			}
		}
		faults, outage := rapid.SliceOf(rapid.IntRange(0, 3)).Draw(t, "faults"), errors.New("outage")
		db.fault = func() (before, after error) {
			if len(faults) == 0 {
				return nil, nil
			}
			fault := faults[0]
			faults = faults[1:]
			return map[int]error{0: outage}[fault], map[int]error{1: outage}[fault]
		}
		for err := outage; err != nil; {
			if err = resume(s, records, rapid.IntRange(1, 60).Draw(t, "size")); err != nil && !errors.Is(err, outage) {
				t.Fatal(err)
			}
		}

		var parked []int64
		for _, l := range db.letters {
			if parked = append(parked, l.Offset); mirror && l.Superseded != (last[string(records[l.Offset].Key)] > l.Offset) {
				t.Fatalf("the letter at %d has superseded = %v", l.Offset, l.Superseded)
			}
		}
		if !mirror {
			if !slices.Equal(db.log, log) || !slices.Equal(parked, bad) {
				t.Fatalf("got %v and parked %v; want %v and %v", db.log, parked, log, bad)
			}
			return
		}
		// A row that is refused is never sent if a later one in its batch replaces it.
		for _, offset := range bad {
			if last[string(records[offset].Key)] == offset && !slices.Contains(parked, offset) {
				t.Fatalf("record %d was not parked", offset)
			}
		}
		if !maps.Equal(db.latest, latest) {
			t.Fatalf("got %v, want %v", db.latest, latest)
		}
	})
}

func TestOneBadRowCostsFewTransactions(t *testing.T) {
	for _, bad := range []int{0, 487, 5000, 9999} {
		s, db := inMemory(config.ModeAppend)
		var records []*kgo.Record
		for i := range 10_000 {
			records = append(records, &kgo.Record{Topic: "t", Offset: int64(i), Value: []byte(`{"v":1}`)})
		}
		records[bad].Value = []byte(`{"v":-1}`)
		if err := resume(s, records, len(records)); err != nil || len(db.log) != 9999 || db.transactions > 35 {
			t.Errorf("with record %d bad: %d rows in %d transactions, %v", bad, len(db.log), db.transactions, err)
		}
	}
}

// Customer 42 is deleted, and order 42 is someone else's.
func TestAKeyThatOnlyPicksAPartitionNamesNoRow(t *testing.T) {
	records := []*kgo.Record{
		{Topic: "t", Offset: 0, Key: []byte("7"), Value: []byte(`{"k": "42", "v": 1}`)},
		{Topic: "t", Offset: 1, Key: []byte("42"), Value: []byte(`{"v": 2}`)},
		{Topic: "t", Offset: 2, Key: []byte("42")},
	}
	s, db := inMemory(config.ModeMirror)
	s.cfg.Key = []string{"k"}
	if err := resume(s, records, 1); err != nil || !maps.Equal(db.latest, map[string]string{"42": "1"}) || len(db.letters) != 2 {
		t.Fatalf("got %v and %d letters, %v", db.latest, len(db.letters), err)
	}
	if got := db.letters[1].Reason; !strings.Contains(got, "rename: {_key: k}") {
		t.Errorf("the reason is %q", got)
	}

	s, db = inMemory(config.ModeMirror)
	s.cfg.Key, s.cfg.Rename = []string{"k"}, []config.Pair{{From: "_key", To: "k"}}
	if err := resume(s, records, 1); err != nil || len(db.latest)+len(db.letters) != 0 {
		t.Errorf("with the rename: got %v and %d letters, %v", db.latest, len(db.letters), err)
	}
}

// The rows are written nowhere, so this measures the mapper and the loader.
func BenchmarkMapAndLoad(b *testing.B) {
	var records []*kgo.Record
	for i := range 10_000 {
		records = append(records, &kgo.Record{Topic: "t", Offset: int64(i), Key: fmt.Appendf(nil, "key%d", i), Value: []byte(`{"v":1}`)})
	}
	for _, mode := range []config.Mode{config.ModeAppend, config.ModeMirror} {
		b.Run(string(mode), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				s, db := inMemory(mode)
				s.database = discarding{db}
				if err := resume(s, records, 2000); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// discarding is memory that keeps no rows.
type discarding struct{ *memory }

type discardingTx struct{ dest.Tx }

func (d discarding) Write(_ context.Context, do func(dest.Tx) error) error {
	return do(discardingTx{&d.stored})
}

func (discardingTx) Append(context.Context, *dest.Table, dest.Rows) error { return nil }

func (discardingTx) Upsert(context.Context, *dest.Table, []string, dest.Rows, []dest.Column) error {
	return nil
}

func (discardingTx) Supersede(context.Context, func() [][]byte) error { return nil }
