package record

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	hamba "github.com/hamba/avro/v2"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
)

const foreignSchema = `{"type": "record", "name": "R", "fields": [
	{"name": "flag", "type": "boolean"},
	{"name": "small", "type": "int"},
	{"name": "ratio", "type": ["double", "null"]},
	{"name": "price", "type": {"type": "fixed", "name": "P", "size": 13, "logicalType": "decimal", "precision": 30, "scale": 4}},
	{"name": "tiny", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 5}},
	{"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
	{"name": "day", "type": {"type": "int", "logicalType": "date"}},
	{"name": "kind", "type": {"type": "enum", "name": "K", "symbols": ["A", "B"]}},
	{"name": "either", "type": ["null", "string", "long"]},
	{"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": ["null", "K", "P", "bytes", "float"]}}},
	{"name": "next", "type": ["null", "R"]},
	{"name": "text", "type": "string"}]}`

func foreignRecord(t testing.TB) (*avro.Schema, []byte) {
	n, err := avro.Parse(foreignSchema)
	if err != nil {
		t.Fatal(err)
	}
	value := func(next any) map[string]any {
		return map[string]any{
			"flag": true, "small": -7, "ratio": 0.5, "price": big.NewRat(-1<<62, 1), "tiny": big.NewRat(-12, 100_000),
			"at": time.UnixMilli(-1), "day": time.Unix(86400, 0).UTC(), "kind": "B", "either": "x",
			"tags": map[string]any{"a\n": []any{nil, []byte{255}, map[string]any{"K": "A"}}}, "next": next, "text": "ż",
		}
	}
	body, err := hamba.Marshal(hamba.MustParse(foreignSchema), value(map[string]any{"R": value(nil)}))
	if err != nil {
		t.Fatal(err)
	}
	return n, body
}

func flatten(f *Reader, n *avro.Schema, body []byte) (Flat, error) {
	if err := f.reset(body); err != nil {
		return Flat{}, err
	}
	return f.flatten(n, body)
}

func showFlat(flat Flat) []byte {
	if flat.Shape != nil && flat.Shape.Bare {
		return flat.Members[0].AppendJSON(nil)
	}
	b := []byte("{")
	for i, m := range flat.Members {
		name := string(m.Name)
		if flat.Shape != nil {
			name = flat.Shape.Fields[i].Name
		}
		b = m.AppendJSON(jsontext.AppendName(jsontext.AppendComma(b, i), name))
	}
	return append(b, '}')
}

func TestReaderReadsAForeignRecord(t *testing.T) {
	n, body := foreignRecord(t)
	var f Reader
	flat, err := flatten(&f, n, body)
	if err != nil {
		t.Fatal(err)
	}
	const form = `{"flag":true,"small":-7,"ratio":0.5,"price":"-4611686018427387904.0000","tiny":"-0.00012","at":"1969-12-31T23:59:59.999Z",` +
		`"day":"1970-01-02","kind":"B","either":"x","tags":{"a\n":[null,"/w==","A"]},"next":%s,"text":"ż"}`
	if got, want := string(showFlat(flat)), fmt.Sprintf(form, fmt.Sprintf(form, "null")); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	var types []string
	for _, field := range flat.Shape.Fields {
		types = append(types, avro.DescribeType(field.Type))
	}
	if got := strings.Join(types, " "); got != "boolean long double decimal(30,4) decimal(5,5) timestamp date string record record record string" {
		t.Errorf("the types are %s", got)
	}
	for _, f := range []*Reader{&f, {Skip: func(string) bool { return true }}} {
		for size := range body {
			if _, err := flatten(f, n, body[:size]); err == nil || health.KindOf(err) != health.Park {
				t.Errorf("the first %d bytes gave %v", size, err)
			}
		}
	}
}

func TestReaderKeepsToItsLimits(t *testing.T) {
	many := binary.AppendVarint(nil, 1<<60)
	wordy := `{"type": "array", "items": {"type": "record", "name": "E", "fields": [{"name": "` + strings.Repeat("n", 1000) + `", "type": "null"}]}}`
	for _, c := range []struct {
		schema string
		body   []byte
		want   string
	}{
		{`{"type": "array", "items": "null"}`, many, "too many values"},
		{wordy, many, "32 MiB"},
		{`{"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]}`, append(bytes.Repeat([]byte{2}, 70), 0), "64 levels"},
		{`"bytes"`, many, "end too early"},
		{`"bytes"`, make([]byte, maxFlatSize+1), "16 MiB"},
		{`{"type": "bytes", "logicalType": "decimal", "precision": 2}`, []byte{2, 100}, "too many digits"},
		{`["null", "long"]`, []byte{0}, "null"},
	} {
		n, err := avro.Parse(c.schema)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := flatten(new(Reader), n, c.body); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60s: got %v, want %s", c.schema, err, c.want)
		}
	}
	for text, want := range map[string]string{
		"{" + strings.Repeat(`"a":1,`, maxMembers) + `"b":1}`: "1000 members",
		`{"a":` + strings.Repeat("[", 1e6):                    "not JSON",
		`{"a":"\ud800"}`:                                      "surrogate",
		"{\"a\":\"\xff\"}":                                    "UTF-8",
		`{} {}`:                                               "not JSON",
		`null`:                                                "null",
	} {
		if _, err := new(Reader).JSON([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %s", text, err, want)
		}
	}
}

// The references are the decoder that builds a tree and, for the scalars, hamba/avro.
func FuzzFlattenAvro(f *testing.F) {
	n, body := foreignRecord(f)
	f.Add(body)
	// The reference stops before the map, since hamba/avro trusts the size that a block claims.
	scalars, _, _ := strings.Cut(foreignSchema, `,
	{"name": "either"`)
	reference, err := hamba.ParseWithCache(scalars+"]}", "", new(hamba.SchemaCache))
	if err != nil {
		f.Fatal(err)
	}
	var whole Reader
	skipping := Reader{Skip: func(string) bool { return true }}
	f.Fuzz(func(t *testing.T, body []byte) {
		flat, err := flatten(&whole, n, body)
		if _, skipErr := flatten(&skipping, n, body); (skipErr == nil) != (err == nil) {
			t.Fatalf("skipping gave %v, and reading %v", skipErr, err)
		}
		if err != nil {
			return
		}
		r := avro.NewReader(body, avro.OwnLimits)
		d := readDatum(&r, n, 0)
		if err := r.End(); err != nil {
			t.Fatalf("accepted what the decoder refuses: %v", err)
		}
		for i, m := range flat.Members {
			got, want := m.AppendJSON(nil), datumJSON(nil, d.Items[i])
			beyondMicros := n.Fields[i].Name == "at" && (m.Int > 9e18 || m.Int < -9e18)
			if !json.Valid(got) || !beyondMicros && !bytes.Equal(got, want) {
				t.Fatalf("field %s is %s, want %s", n.Fields[i].Name, got, want)
			}
		}
		var want struct {
			Flag  bool     `avro:"flag"`
			Small int32    `avro:"small"`
			Ratio *float64 `avro:"ratio"`
			Tiny  *big.Rat `avro:"tiny"`
			Kind  string   `avro:"kind"`
		}
		if err := hamba.Unmarshal(reference, body, &want); err != nil {
			t.Fatalf("accepted what hamba/avro refuses: %v", err)
		}
		m := flat.Members
		got := fmt.Sprintln(m[0].Int == 1, m[1].Int, m[2].Kind == 0, string(m[4].Bytes), string(m[7].Bytes))
		if got != fmt.Sprintln(want.Flag, want.Small, want.Ratio == nil, want.Tiny.FloatString(5), want.Kind) {
			t.Fatalf("got %s, but hamba/avro read %+v", got, want)
		}
	})
}

// datum is a decoded value with its type, which is never a union.
type datum struct {
	avro.Scalar
	Schema *avro.Schema
	Key    string  // within a map
	Items  []datum // of an array, a map or a record
}

func readDatum(r *avro.Reader, n *avro.Schema, depth int) datum {
	d := datum{Schema: r.Branch(n)}
	switch {
	case !r.Enter(depth):
	case d.Schema.IsContainer():
		r.Each(d.Schema, func(i int, key []byte, item *avro.Schema) {
			d.Items = append(d.Items, readDatum(r, item, depth+1))
			d.Items[i].Key = string(key)
		})
	default:
		d.Scalar = r.Scalar(d.Schema)
	}
	return d
}

// datumJSON writes a tree as JSON, with math/big for its decimals.
func datumJSON(b []byte, d datum) []byte {
	switch n := d.Schema; {
	case n.Base == avro.Array:
		b = append(b, '[')
		for i, item := range d.Items {
			b = datumJSON(jsontext.AppendComma(b, i), item)
		}
		return append(b, ']')
	case n.IsContainer():
		b = append(b, '{')
		for i, item := range d.Items {
			if n.Base == avro.Record {
				item.Key = n.Fields[i].Name
			}
			b = datumJSON(jsontext.AppendName(jsontext.AppendComma(b, i), item.Key), item)
		}
		return append(b, '}')
	case n.Unit != 0:
		return jsontext.AppendTicks(b, n.Scalar.Kind, d.Int, n.Unit)
	default:
		v, _ := avro.ColumnValue(n.Scalar, n, d.Scalar) // only a null has no value
		return jsontext.AppendScalar(b, n.Scalar, v)
	}
}

// encoding/json is the reference.
func FuzzFlattenJSON(f *testing.F) {
	for _, seed := range []string{
		` { "a" : -1.50e+3 , "b\u00e9\n":"\ud83d\ude42\\\"\/" ,"c":[{"]":"\"}"}],"d":true,"e":false,"f":null,"":{} } `, `{}`, `12`, `"x"`, `[1]`, `{"a":1,"a":2}`,
	} {
		f.Add([]byte(seed))
	}
	parse := func(b []byte) (v any, err error) {
		d := json.NewDecoder(bytes.NewReader(b))
		d.UseNumber()
		err = d.Decode(&v)
		return v, err
	}
	var flattener Reader
	f.Fuzz(func(t *testing.T, text []byte) {
		flat, err := flattener.JSON(text)
		if err != nil || !json.Valid(text) { // after a header or a byte order mark
			return
		}
		want, _ := parse(text)
		if got, err := parse(showFlat(flat)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}
