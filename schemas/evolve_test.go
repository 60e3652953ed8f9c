package schemas_test

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/schemas"
)

func TestAKeptFieldTakesExactValuesAndParksTheRest(t *testing.T) {
	text, long, day := kind(row.String), kind(row.Long), kind(row.Date)
	zoned, local := kind(row.Timestamp), kind(row.LocalTimestamp)
	for _, c := range []struct {
		was, is row.Type
		fits    map[any]string // as JSON
		parked  []any
	}{
		{decimal(5, 2), decimal(8, 3), map[any]string{big.NewInt(-12500): `"-12.50"`}, []any{big.NewInt(12501), big.NewInt(1e6)}},
		{decimal(5, 2), long, map[any]string{int64(7): `"7.00"`}, []any{int64(1000)}},
		{decimal(5, 2), text, map[any]string{"1.500": `"1.50"`}, []any{"1.505", "NaN", row.Unfit{Reason: "is too long"}}},
		{decimal(5, 2), kind(row.Double), map[any]string{0.1: `"0.10"`}, []any{0.125, math.NaN(), math.Inf(1)}},
		{long, text, map[any]string{"-7": "-7", "7.00": "7", "0  ": "0"}, []any{"007", "+47", "12E3", "", "7.5", "9223372036854775808"}},
		{long, kind(row.Float), map[any]string{float32(3): "3"}, []any{float32(3.5)}},
		{long, kind(row.Bool), map[any]string{true: "1", false: "0"}, nil},
		{kind(row.Bool), long, map[any]string{int64(1): "true", int64(0): "false"}, []any{int64(2)}},
		{kind(row.Bool), text, map[any]string{"true": "true", "f": "false"}, []any{"maybe"}},
		{kind(row.Double), text, map[any]string{"1e+20": "1e+20", "NaN": `"NaN"`}, []any{"0.10000000000000000001"}},
		{kind(row.Double), decimal(5, 2), map[any]string{big.NewInt(10): "0.1"}, nil},
		{kind(row.Float), kind(row.Double), map[any]string{0.5: "0.5"}, []any{0.1}},
		{text, long, map[any]string{int64(7): `"7"`}, nil},
		{text, kind(row.UUID), map[any]string{[16]byte{15: 1}: `"00000000-0000-0000-0000-000000000001"`}, nil},
		{day, text, map[any]string{"2024-02-29": `"2024-02-29"`}, []any{"2023-02-29", "2024-02-29 13:05:00"}},
		{day, zoned, map[any]string{-row.MicrosPerDay: `"1969-12-31"`}, []any{int64(1), int64(-1)}},
		{local, day, map[any]string{int64(1): `"1970-01-02T00:00:00"`}, []any{int64(math.MaxInt32)}},
		{local, zoned, map[any]string{int64(1): `"1970-01-01T00:00:00.000001"`}, nil},
		{zoned, text, map[any]string{"2024-02-29 13:05:00.25+01": `"2024-02-29T12:05:00.25Z"`}, []any{"2024-02-29 13:05:00", "2024-02-29"}},
	} {
		t.Run(fmt.Sprint(c.was.Kind, " to ", c.is.Kind), func(t *testing.T) {
			f := newFixture(t)
			before := must(f.register(adWith(column("x", c.was))).Value([]any{int64(1), nil}))
			codec := f.register(adWith(column("x", c.is)))
			equal(t, string(must(codec.Value([]any{int64(1), nil}))), string(before))
			for v, want := range c.fits {
				equal(t, f.show(config.FormatAvro, must(codec.Value([]any{int64(1), v}))), `{"id":1,"x":`+want+`}`)
			}
			for _, v := range c.parked {
				wantError(t, errorOf(codec.Value([]any{int64(1), v})), health.Park, "x: ")
			}
		})
	}
}

func TestFieldsAreKeptAtAnyDepth(t *testing.T) {
	with := func(t row.Type) *entity.Entity {
		return adWith(column("a b", arrayOf(t)), children("images", column("seller", record(column("zip", t)))))
	}
	value := func(element, zip any) []any { return []any{int64(1), []any{element, nil}, []any{[]any{[]any{zip}}}} }
	f := newFixture(t)
	first := f.register(with(kind(row.Long)))
	equal(t, len(first.Kept()), 0)
	f.register(adWith()) // the columns are gone for a while

	c := f.register(with(kind(row.String)))
	equal(t, string(must(c.Value(value("7", "8")))), string(must(first.Value(value(int64(7), int64(8))))))
	wantError(t, errorOf(c.Value(value("7", "N1"))), health.Park, "images[0].seller.zip: ")
	equal(t, len(c.Kept()), 2)
	wantError(t, c.Kept().AsProblems().Err(), health.Stop, "field a b[] keeps its type long", "now string", "`rename`", "topics.public")
	wantError(t, c.Kept()[1:].AsProblems().Err(), health.Stop, "field images[].seller.zip keeps")

	files := must(schemas.RegisteredFiles(t.Context(), f.registry, with(kind(row.String))))
	equal(t, slices.Equal(files, must(schemas.Files(with(kind(row.Long))))), true)
}

func TestOwnSchemasGetNoConversionsOfKeptFields(t *testing.T) {
	e := withValueSchema(adWith(column("x", kind(row.String))), `{"name":"x","type":"long"}`)
	wantError(t, errorOf(schemas.Files(e)), health.Usage, "x: a column of type string cannot be written as long")
}

// drop moves some fields of a record to its Dropped, as resolving an entity does.
func drop(t *row.Type, names ...string) {
	for _, name := range names {
		gone := row.Field{Name: name}
		if i := slices.IndexFunc(t.Fields, func(f row.Field) bool { return f.Name == name }); i >= 0 {
			if t.Fields[i].Required {
				gone.Type.Kind = row.Array
			}
			t.Fields = slices.Delete(t.Fields, i, i+1)
		}
		t.Dropped = append(t.Dropped, gone)
	}
}

func TestDroppedFieldsKeepTheSchema(t *testing.T) {
	f := newFixture(t)
	whole := must(f.register(everything()).Value(everythingValue()))
	f.register(adWith()) // the latest version lacks them all
	want := must(schemas.Files(everything()))[3].Schema

	for i, field := range everything().Type.Fields[1:] {
		e, value := everything(), slices.Delete(everythingValue(), i+1, i+2)
		drop(&e.Type, "never published", field.Name)
		equal(t, must(schemas.RegisteredFiles(t.Context(), f.registry, e))[3].Schema, want)
		equal(t, string(must(f.register(e).Value(value))[:5]), string(whole[:5]))
	}

	e := everything()
	drop(e.Type.Fields[14].Type.Elem, "sizes", "url")
	drop(&e.Type, "tags", "seller", "price", "2nd größe")
	equal(t, must(schemas.RegisteredFiles(t.Context(), f.registry, e))[3].Schema, want)
}

func TestDroppedFieldsAreEmptyAndOldValuesStale(t *testing.T) {
	for _, format := range []config.Format{config.FormatAvro, config.FormatJSON} {
		build := func() *entity.Entity {
			text := kind(row.String)
			shop := column("shop", record(column("name", text)))
			return inFormat(format, adWith(column("note", text), shop, ignored("Note", text), children("images")))
		}
		f, e := newFixture(t), build()
		old := f.register(build())
		drop(&e.Type.Fields[2].Type, "name")
		drop(&e.Type, "Note", "images")
		c := f.register(e)
		now := must(c.Value([]any{int64(1), "n", []any{}}))
		equal(t, f.show(format, now), `{"id":1,"note":"n","shop":{"name":null},"Note":null,"images":[]}`)

		isStale := func(name, note any, images ...any) bool {
			published := must(old.Value([]any{int64(1), "n", []any{name}, note, images}))
			return must(c.Digest(t.Context(), published)) != must(c.Digest(t.Context(), now))
		}
		equal(t, isStale(nil, nil), false)
		equal(t, isStale("Ann", nil), true)
		equal(t, isStale(nil, "x"), true)
		equal(t, isStale(nil, nil, []any{}), true)
	}
}

func TestDroppedFieldsOfOwnSchemas(t *testing.T) {
	without := func(field string) *entity.Entity {
		e := withValueSchema(adWith(), `{"name":"shop","type":["null",{"type":"record","name":"Shop","fields":[`+field+`]}]}`)
		e.Type.Fields = append(e.Type.Fields, column("shop", record()))
		drop(&e.Type.Fields[1].Type, "x")
		return e
	}
	for field, want := range map[string]string{
		`{"name":"x","type":["long","null"],"default":5}`: "5",
		`{"name":"x","type":["long","null"]}`:             "null",
	} {
		f := newFixture(t)
		b := must(f.register(without(field)).Value([]any{int64(1), []any{}}))
		equal(t, f.show(config.FormatAvro, b), `{"shop":{"x":`+want+`}}`)
	}
	wantError(t, errorOf(schemas.Files(without(`{"name":"x","type":"long"}`))), health.Stop, "shop.x: has lost its column", "a default")
}

func TestADroppedFieldOfARecursiveTypeIsLeftOut(t *testing.T) {
	f, e := newFixture(t), adWith()
	const withNext = `"long"}, {"name":"next","type":["null","Ad"],"default":null`
	f.seed("ad-value", strings.Replace(must(schemas.Files(e))[3].Schema, `"long"`, withNext, 1))
	drop(&e.Type, "next")
	equal(t, f.show(config.FormatAvro, must(f.register(e).Value([]any{int64(1)}))), `{"id":1}`)
}
