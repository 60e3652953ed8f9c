package sqlsink

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
)

// keeping is memory, with an Upsert that leaves v alone when it is not given.
type keeping struct{ *memory }

type keepingTx struct{ *stored }

func (k keeping) Write(ctx context.Context, do func(dest.Tx) error) error {
	return k.memory.Write(ctx, func(tx dest.Tx) error {
		inner, _ := tx.(*stored)
		return do(keepingTx{inner})
	})
}

func (tx keepingTx) Upsert(_ context.Context, _ *dest.Table, _ []string, rows dest.Rows, _ []dest.Column) error {
	return eachRow(rows, func(k, v string) {
		if !slices.ContainsFunc(rows.Columns, func(c dest.Column) bool { return c.Name == "v" }) {
			v = tx.latest[k]
		}
		tx.latest[k] = v
	})
}

// However events are batched, a value that one leaves out is the last that came.
func TestUnchangedValuesSurviveAnyBatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, db := inMemory(config.ModeMirror)
		s.cfg.Debezium, s.database = true, keeping{db}
		var records []*kgo.Record
		want := map[string]string{}
		for i, op := range rapid.SliceOfN(rapid.SampledFrom([]string{"set", "keep", "keep", "null", "delete"}), 1, 30).Draw(t, "ops") {
			key, v := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "key"), fmt.Sprint(i+1)
			event := func(v string) []byte {
				return fmt.Appendf(nil, `{"op":"u","source":{},"after":{"k":%q,"v":%s}}`, key, v)
			}
			r := &kgo.Record{Topic: "t", Offset: int64(i), Key: fmt.Appendf(nil, `{"k":%q}`, key)}
			switch records = append(records, r); op {
			case "set":
				r.Value, want[key] = event(v), v
			case "null":
				r.Value, want[key] = event("null"), ""
			case "keep":
				kept := want[key]
				r.Value, want[key] = event(`"__debezium_unavailable_value"`), kept
			default:
				r.Value = []byte(`{"op":"d","source":{}}`)
				delete(want, key)
			}
		}
		err := resume(s, records, rapid.IntRange(1, 30).Draw(t, "size"))
		if err != nil || len(db.letters) > 0 || !maps.Equal(db.latest, want) {
			t.Fatalf("got %v and %v, %v; want %v", db.latest, db.letters, err, want)
		}
	})
}

// However events are batched, a row has letters for just as long as the last value that came cannot be written.
func TestALetterLastsUntilItsValueIsReplaced(t *testing.T) {
	const leftOut = `"__debezium_unavailable_value"`
	rapid.Check(t, func(t *rapid.T) {
		s, db := inMemory(config.ModeMirror)
		s.cfg.Debezium, s.database = true, keeping{db}
		var records []*kgo.Record
		setAt, values := map[string]int64{}, map[string]string{}
		const good, refused, notANumber, unreadable = "1", "-1", `"no!"`, "{"
		kinds := rapid.SampledFrom([]string{good, refused, notANumber, unreadable, leftOut, leftOut, leftOut})
		for i, v := range rapid.SliceOfN(kinds, 1, 30).Draw(t, "values") {
			key := rapid.SampledFrom([]string{"a", "b"}).Draw(t, "key")
			records = append(records, &kgo.Record{Topic: "t", Offset: int64(i), Key: fmt.Appendf(nil, `{"k":%q}`, key),
				Value: fmt.Appendf(nil, `{"op":"u","source":{},"after":{"v":%s}}`, v)})
			if v != leftOut {
				setAt[key], values[key] = int64(i), v
			}
		}
		if err := resume(s, records, rapid.IntRange(1, 30).Draw(t, "size")); err != nil {
			t.Fatal(err)
		}
		for key, v := range values {
			var live []int64
			for _, l := range db.letters {
				if !l.Superseded && slices.Equal(l.Key, records[setAt[key]].Key) {
					live = append(live, l.Offset)
				}
			}
			if v == good && (live != nil || db.latest[key] != good) || v != good && !slices.Contains(live, setAt[key]) {
				t.Fatalf("row %s was set to %s at %d, and has %q and the letters %v", key, v, setAt[key], db.latest[key], live)
			}
		}
	})
}

func TestAnUnreadableEventSupersedesNothing(t *testing.T) {
	s, db := inMemory(config.ModeMirror)
	s.cfg.Debezium, s.database = true, keeping{db}
	var records []*kgo.Record
	for i, value := range []string{`{"op":"u","source":{},"after":{"v":-1}}`, `{`} {
		records = append(records, &kgo.Record{Topic: "t", Offset: int64(i), Key: []byte(`{"k":"a"}`), Value: []byte(value)})
	}
	if err := resume(s, records, 1); err != nil || len(db.letters) != 2 || db.letters[0].Superseded {
		t.Errorf("got %+v, %v", db.letters, err)
	}
}

func TestUpdatesBehindARefusedValueAreParked(t *testing.T) {
	s, db := inMemory(config.ModeMirror)
	s.cfg.Debezium, s.database, db.latest["a"] = true, keeping{db}, "1"
	var records []*kgo.Record
	for i, v := range []string{"-1", `"__debezium_unavailable_value"`} {
		records = append(records, &kgo.Record{Topic: "t", Offset: int64(i), Key: []byte(`{"k":"a"}`), Value: []byte(`{"op":"u","source":{},"after":{"v":` + v + `}}`)})
	}
	if err := resume(s, records, 2); err != nil || db.latest["a"] != "1" || len(db.letters) != 2 || db.letters[0].Superseded {
		t.Errorf("got %v and %v, %v", db.latest, db.letters, err)
	}
}

func TestOnlyAWholeRowSupersedesOneThatLacksValues(t *testing.T) {
	s, db := inMemory(config.ModeMirror)
	s.cfg.Debezium, s.database = true, keeping{db}
	var records []*kgo.Record
	for i, event := range []string{`"c","after":{"v":"__debezium_unavailable_value"}`, `"u","after":{"v":"__debezium_unavailable_value"}`, `"r","after":{"v":1}`} {
		records = append(records, &kgo.Record{Topic: "t", Offset: int64(i), Key: []byte(`{"k":"a"}`), Value: []byte(`{"source":{},"op":` + event + `}`)})
		err, whole := resume(s, records, 1), i == 2
		_, written := db.latest["a"]
		wrong := func(l dest.Letter) bool { return l.Superseded != whole }
		if err != nil || written != whole || len(db.letters) != min(i+1, 2) || slices.ContainsFunc(db.letters, wrong) {
			t.Fatalf("after event %d: got %v and %+v, %v", i, db.latest, db.letters, err)
		}
	}
}
