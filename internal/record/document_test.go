package record

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	hamba "github.com/hamba/avro/v2"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/config"
)

func TestJSONBecomesADocumentOnOneLine(t *testing.T) {
	const wrapped = `{"schema":{"type":"struct","fields":[{"field":"id","type":"int64"},
		{"field":"price","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]},"payload":%s}`
	for value, want := range map[string]string{
		"\ufeff{\r\n \"id\": 9007199254740993, \"a b\": [1.10, \"x\\n\"] }\n": `{"id":9007199254740993,"a b":[1.10,"x\n"]}`,
		"\x00\x00\x00\x00\x07{\"id\": 1}":                                     `{"id":1}`,
		fmt.Sprintf(wrapped, `{"id":7,"price":"BOI="}`):                       `{"id":7,"price":"12.50"}`,
		fmt.Sprintf(wrapped, `null`):                                          ``,
		`{"schema":"public","payload":1}`:                                     `{"schema":"public","payload":1}`,
		`{"id":`:                                                              `cannot decode`,
		"{\"a\":\"\xff\"}":                                                    `cannot decode`,
	} {
		out, _, err := new(Reader).AppendJSON(t.Context(), []byte("before"), config.FormatJSON, []byte(value))
		got := strings.TrimPrefix(string(out), "before")
		if err != nil {
			got, _, _ = strings.Cut(got+err.Error(), ":")
		}
		if got != want {
			t.Errorf("%q gives %s, want %s", value, got, want)
		}
	}
}

// Indexes and caches store these, so they are frozen.
func TestIDs(t *testing.T) {
	for key, want := range map[string]string{
		`{"id":9007199254740993}`:          `9007199254740993`,
		`"a,b\\c é"`:                       `a,b\c é`,
		`{"price":"12.50"}`:                `12.50`,
		`{"ok":true}`:                      `true`,
		`{"shop":3,"sku":"A7"}`:            `shop=3,sku=A7`,
		`{"a=":"x,b=y\\","b":null,"c":""}`: `a\==x\,b=y\\,b,c=`,
	} {
		if got, err := new(Reader).ID([]byte(key)); got != want || err != nil {
			t.Errorf("%s gives %s, %v, want %s", key, got, err, want)
		}
	}
	if _, err := new(Reader).ID([]byte(`{"id":null}`)); err == nil {
		t.Error("a null has an ID")
	}
}

func TestTwoCompositeKeysNeverHaveOneID(t *testing.T) {
	texts := []string{`""`, `"a"`, `","`, `"="`, `"\\"`, `"a="`, `",a"`, `"\\,"`}
	var fields []string
	for _, name := range texts {
		for _, value := range append(texts, "null") {
			fields = append(fields, name+":"+value)
		}
	}
	keys := map[string]string{}
	var reader Reader
	for _, first := range fields {
		for _, second := range fields {
			for _, third := range []string{"", `,"a":null`, `,"a":""`} {
				key := "{" + first + "," + second + third + "}"
				id, err := reader.ID([]byte(key))
				if other, seen := keys[id]; err != nil || seen {
					t.Fatalf("%s and %s both give %s, %v", key, other, id, err)
				}
				keys[id] = key
			}
		}
	}
}

func BenchmarkNestedAvroToJSON(b *testing.B) {
	children := func(name, second string) string {
		return fmt.Sprintf(`{"name":"%[1]ss","type":{"type":"array","items":{"type":"record","name":"%[1]s","fields":[{"name":"id","type":"long"},
			{"name":"adid","type":["null","long"]},{"name":"name","type":["null","string"]},{"name":%[2]q,"type":["null","string"]}]}}}`, name, second)
	}
	text := `{"type":"record","name":"Ad","fields":[{"name":"adid","type":"long"},{"name":"description","type":["null","string"]},
		{"name":"updated","type":{"type":"long","logicalType":"timestamp-micros"}},` + children("image", "url") + "," + children("attribute", "value") + `]}`
	some := func(n int, second, value string) (all []any) {
		for i := range n {
			all = append(all, map[string]any{"id": int64(1234567 + i), "adid": int64(123456), "name": "attribute-3", second: value})
		}
		return all
	}
	body, err := hamba.Marshal(hamba.MustParse(text), map[string]any{
		"adid": int64(123456), "description": strings.Repeat("In good condition. ", 6), "updated": time.Unix(1e9, 123456000),
		"images": some(5, "url", "https://images.example.org/0cc175b9c0f1b6a831c399e269772661.jpg"), "attributes": some(10, "value", "9b1c4e07"),
	})
	schema, _ := avro.Parse(text)
	var out []byte
	for b.Loop() {
		r := avroReader{Reader: avro.NewReader(body, avro.OwnLimits), text: out[:0], maxText: maxNestedSize}
		r.json(schema, schema, 0)
		out = r.text
		err = cmp.Or(err, r.End())
	}
	if err != nil {
		b.Fatal(err)
	}
	b.SetBytes(int64(len(out)))
}
