package schemas_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/schemas"
)

func eachFormat(t *testing.T, test func(*testing.T, config.Format)) {
	for _, format := range []config.Format{config.FormatAvro, config.FormatJSON} {
		t.Run(string(format), func(t *testing.T) { test(t, format) })
	}
}

func framed(id int, body string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), body...)
}

func TestUnfitValuesNameTheirColumn(t *testing.T) {
	e := adWith(column("my title", kind(row.String)), children("images", column("price", decimal(3, 1))))
	image := func(price any) []any { return []any{price} }
	eachFormat(t, func(t *testing.T, format config.Format) {
		c := newFixture(t).register(inFormat(format, e))
		for want, value := range map[string][]any{
			"images[2].price: NaN is no decimal": {int64(1), nil, []any{image(nil), image(big.NewInt(1)), image(row.Unfit{Reason: "NaN is no decimal"})}},
			"images: too many rows":              {int64(1), nil, row.Unfit{Reason: "too many rows"}},
			"images[0]: is null":                 {int64(1), nil, []any{nil}},
			"my title: is not valid UTF-8":       {int64(1), "\xff", []any{}},
			"my title: a int64 cannot":           {int64(1), int64(2), []any{}},
			"id: is null":                        {nil, nil, []any{}},
			"1 values for 3 fields":              {int64(1)},
		} {
			wantError(t, errorOf(c.Value(value)), health.Park, want)
		}
	})
}

func TestSimilarNamesKeepTheirValues(t *testing.T) {
	f, long := newFixture(t), kind(row.Long)
	c := f.register(adWith(column("a_x0020_b", long), column("a b", long), column("ID", long)))
	b := must(c.Value([]any{int64(1), int64(2), int64(3), int64(4)}))
	equal(t, f.show(config.FormatAvro, b), `{"id":1,"a_x005F_x0020_b":2,"a_x0020_b":3,"ID":4}`)
}

func TestValuesThatAvroCannotHold(t *testing.T) {
	c := newFixture(t).register(adWith(column("price", decimal(3, 1)), column("day", kind(row.Date)), column("closes", kind(row.Time))))
	wantError(t, errorOf(c.Value([]any{int64(1), big.NewInt(-1000), nil, nil})), health.Park, "price: -100.0 has too many digits")
	wantError(t, errorOf(c.Value([]any{int64(1), nil, int64(math.MaxInt32 + 1), nil})), health.Park, "day: ")
	wantError(t, errorOf(c.Value([]any{int64(1), nil, nil, row.MicrosPerDay})), health.Park, "closes: ")
}

func TestEveryTruncationIsRefused(t *testing.T) {
	eachFormat(t, func(t *testing.T, format config.Format) {
		f := newFixture(t)
		values := f.register(inFormat(format, everything()))
		f.fake.Reset()
		f.registry = f.client(true)
		keys := f.register(inFormat(format, newEntity(keyColumn("shop", kind(row.Long)), keyColumn("sku", kind(row.String)))))
		key := row.Key{int64(4711), "A7"}
		for _, c := range []struct {
			whole []byte
			read  func([]byte) error
		}{
			{must(keys.Key(key)), func(b []byte) error { return errorOf(keys.ReadKey(b)) }},
			{must(keys.AuditKey(key)), func(b []byte) error { return errorOf(keys.ReadAuditKey(b)) }},
			{auditValue(keys, 99999, key, time.Unix(1e9, 0)), func(b []byte) error { return errorOf(keys.ReadAuditID(b)) }},
			{must(keys.Value([]any(key))), func(b []byte) error { return errorOf(schemas.ToJSON(t.Context(), f.registry, format, b)) }},
			{must(values.Value(everythingValue())), func(b []byte) error { return errorOf(values.Digest(t.Context(), b)) }},
		} {
			if err := c.read(c.whole); err != nil {
				t.Fatal(err)
			}
			for size := range len(c.whole) {
				wantError(t, c.read(c.whole[:size]), health.Park)
			}
			wantError(t, c.read(append(c.whole, '0')), health.Park)
		}
	})
}

func TestForeignKeysAreRefused(t *testing.T) {
	f := newFixture(t)
	c := f.register(adWith())
	wantError(t, errorOf(c.ReadAuditKey(must(c.Key(row.Key{int64(1)})))), health.Park, "schema id is 3, not 1")
	wantError(t, errorOf(c.ReadAuditKey(framed(1, "\x82\x00"))), health.Park, "other bytes")
	wantError(t, errorOf(c.ReadAuditID(framed(9, "\x02\x02\x02"))), health.Park, "schema id is 9, not 2")
	wantError(t, errorOf(c.ReadKey([]byte("471100"))), health.Park, "wire format")

	c = f.register(inFormat(config.FormatJSON, adWith()))
	for _, text := range []string{`{"id": 1}`, `{"id":"1"}`, `{"id":true}`, `{"id":1,"x":2}`, `{"id":null}`, `1`} {
		wantError(t, errorOf(c.ReadKey([]byte(text))), health.Park)
	}
	for format, foreign := range map[config.Format]string{config.FormatString: "007", config.FormatLong: "7"} {
		e := inFormat(config.FormatJSON, adWith())
		e.Config.KeyFormat = format
		wantError(t, errorOf(f.register(e).ReadKey([]byte(foreign))), health.Park)
		wantError(t, errorOf(f.register(e).ReadKey(nil)), health.Park)
	}
}

func TestHostileBytes(t *testing.T) {
	f := newFixture(t)
	huge := string(binary.AppendVarint(nil, math.MaxInt64))
	for _, c := range []struct{ schema, body, want string }{
		{`"string"`, huge, "end too early"},
		{`"bytes"`, "\x01", "end too early"},
		{`"string"`, "\x02\xff", "UTF-8"},
		{`"long"`, strings.Repeat("\xff", 11), "too long"},
		{`"int"`, huge, "out of range"},
		{`"boolean"`, "\x02", "neither"},
		{`["null","long"]`, "\x04", "choice 2"},
		{`{"type":"enum","name":"E","symbols":["A"]}`, "\x01", "choice -1"},
		{`{"type":"array","items":"long"}`, huge, "end too early"},
		{`{"type":"array","items":"null"}`, huge, "too many values"},
		{`{"type":"array","items":"null"}`, string(binary.AppendVarint(nil, math.MinInt64)) + "\x00", "too many values"},
		{`{"type":"bytes","logicalType":"decimal","precision":2}`, "\x02\x7f", "too many digits"},
		{recordOf(`{"name":"next","type":["null","Ad"]}`), strings.Repeat("\x02", 1e5), "levels"},
	} {
		wantError(t, errorOf(schemas.ToJSON(t.Context(), f.registry, config.FormatAvro, framed(f.seed("any", c.schema), c.body))), health.Park, c.want)
	}
	sized := framed(f.seed("any", `{"type":"array","items":"long"}`), "\x03\x04\x02\x04\x02\x06\x00")
	equal(t, f.show(config.FormatAvro, sized), "[1,2,3]")
}

func TestDamagedValuesAreReadOrParked(t *testing.T) {
	f := newFixture(t)
	c := f.register(everything())
	whole, ctx := must(c.Value(everythingValue())), t.Context()
	rapid.Check(t, func(t *rapid.T) {
		b := slices.Clone(whole)
		for range rapid.IntRange(1, 4).Draw(t, "changes") {
			b[rapid.IntRange(5, len(b)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		_, digestErr := c.Digest(ctx, b)
		text, err := schemas.ToJSON(ctx, f.registry, config.FormatAvro, b)
		if err == nil {
			_, err = schemas.ToJSON(ctx, f.registry, config.FormatJSON, text)
		}
		if (err == nil) != (digestErr == nil) || err != nil && health.KindOf(err) != health.Park {
			t.Fatalf("JSON: %v, Digest: %v", err, digestErr)
		}
	})
}

func TestConcurrentUse(t *testing.T) {
	c := newFixture(t).register(adWith(column("title", kind(row.String))))
	var group sync.WaitGroup
	for i := range 4 {
		group.Go(func() {
			title := strings.Repeat(string(rune('a'+i)), 20)
			var all [][]byte
			for range 500 {
				all = append(all, must(c.Value([]any{int64(i), title})))
			}
			equal(t, slices.IndexFunc(all, func(b []byte) bool { return !bytes.HasSuffix(b, []byte(title)) }), -1)
		})
	}
	group.Wait()
}

func TestHotPathsAllocateOnce(t *testing.T) {
	c := newFixture(t).register(everything())
	key, value := row.Key{int64(4711)}, any(everythingValue())
	// The race detector makes sync.Pool forget a buffer now and then, so take the best run.
	fewest := func(run func()) float64 {
		best := math.Inf(1)
		for range 20 {
			best = min(best, testing.AllocsPerRun(1, run))
		}
		return best
	}
	space := make([]byte, 0, 64)
	equal(t, fewest(func() { _, _, _ = c.AppendAudit(space, 1e9, key, time.Unix(1e9, 0)) }), 0)
	equal(t, fewest(func() { must(c.Value(value)) }), 1)
}

func BenchmarkCodec(b *testing.B) {
	c := newFixture(b).register(everything())
	text := must(register(b.Context(), nil, inFormat(config.FormatJSON, everything())))
	key, value, now := row.Key{int64(4711)}, any(everythingValue()), time.Now()
	auditKey, audit, public := must(c.AuditKey(key)), auditValue(c, 1e9, key, now), must(c.Value(value))
	for _, bench := range []struct {
		name string
		run  func()
	}{
		{"AuditValue", func() { auditValue(c, 1e9, key, now) }},
		{"AuditValueJSON", func() { auditValue(text, 1e9, key, now) }},
		{"ReadAuditKey", func() { must(c.ReadAuditKey(auditKey)) }},
		{"ReadAuditID", func() { must(c.ReadAuditID(audit)) }},
		{"Value", func() { must(c.Value(value)) }},
		{"ValueJSON", func() { must(text.Value(value)) }},
		{"Digest", func() { must(c.Digest(b.Context(), public)) }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				bench.run()
			}
		})
	}
}
