package record

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

// eventWith returns an insert of one field, v.
func eventWith(schema, value string) []byte {
	return fmt.Appendf(nil, `{"schema":{"type":"struct","fields":[{"field":"after","type":"struct","fields":[{"field":"v",%s}]}]},`+
		`"payload":{"op":"c","source":{},"after":{"v":%s}}}`, schema, value)
}

// The captured records, which package e2e replays, have the usual values.
func TestUnusualConnectValues(t *testing.T) {
	decimal := func(scale int) string {
		return fmt.Sprintf(`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"%d"}`, scale)
	}
	named := func(name string) string { return `"type":"int64","name":"io.debezium.time.` + name + `"` }
	d := NewDebeziumReader(nil)
	for _, c := range []struct{ schema, value, want string }{
		{decimal(2), `"gA=="`, "-1.28"},
		{decimal(2), `"AIA="`, "1.28"},
		{decimal(-2), `"ew=="`, "12300"},
		{decimal(2), `12.50`, "12.50"},
		{decimal(2), `""`, "error: no digits"},
		{decimal(2), `"1.5"`, "error: is not base64"},
		{decimal(1e9), `"AQ=="`, "error: too many"},
		{`"type":"bytes","name":"org.apache.kafka.connect.data.Decimal"`, `"AQ=="`, "error: no scale"},
		{named("NanoTimestamp"), `-1`, "1969-12-31T23:59:59.999999"},
		{named("MicroTime"), `-3020399000000`, "-838:59:59.000000"},
		{named("MicroDuration"), `-1500000`, "PT-1.500000S"},
		{named("Timestamp"), `"soon"`, "error: not what its schema says"},
		{`"type":"bytes","name":"io.debezium.data.Bits","parameters":{"length":"12"}`, `"BQ=="`, "000000000101"},
		{`"type":"array","items":{"type":"array","items":{` + named("Date") + `}}`, `[[1, null],[]]`, `[["1970-01-02",null],[]]`},
		{`"type":"int32"`, `1.5`, "error: not what its schema says"},
		{`"type":"int32"`, `1,"w":2`, "error: other fields than its schema"},
		{`"type":"varchar"`, `"x"`, "error: not a type of Kafka Connect"},
		{`"type":"array"`, `[ "__debezium_unavailable_value" ]`, "unchanged"},
		{`"type":"string"`, `"__debezium_unavailable_value!"`, "__debezium_unavailable_value!"},
	} {
		event, err := d.Event(t.Context(), config.FormatJSON, eventWith(c.schema, c.value), false)
		if reason, ok := strings.CutPrefix(c.want, "error: "); ok || err != nil {
			if !ok || health.KindOf(err) != health.Park || !strings.Contains(fmt.Sprint(err), reason) {
				t.Errorf("%s as %s: got %v, want %s", c.value, c.schema, err, c.want)
			}
			continue
		}
		got := string(event.After.Members[0].AppendText(nil))
		if event.After.Members[0].Unchanged {
			got = "unchanged"
		}
		if got != c.want {
			t.Errorf("%s as %s: got %s, want %s", c.value, c.schema, got, c.want)
		}
	}
}

// Debezium's source has these for arrays of numbers, though the version that we captured sends null.
func TestPlaceholdersInArraysOfNumbers(t *testing.T) {
	unscaled := func(n int64) string {
		return base64.StdEncoding.EncodeToString(append([]byte{0}, big.NewInt(n).Bytes()...))
	}
	for name, item := range map[string]func(int64) string{
		"double":         func(n int64) string { return fmt.Sprintf("%d.0", n) },
		"decimal":        func(n int64) string { return `"` + unscaled(n*1000) + `"` },
		"Avro's decimal": func(n int64) string { return fmt.Sprintf(`"%d.00"`, n) },
		"any scale":      func(n int64) string { return `{"scale":0,"value":"` + unscaled(n) + `"}` },
	} {
		for text, want := range map[string]bool{"__debezium_unavailable_value": true, "__debezium_unavailable_valud": false, "__debezium_unavailable_value_": false} {
			var items []string
			for _, c := range text {
				items = append(items, item(int64(c)))
			}
			value := fmt.Appendf(nil, `{"op":"u","source":{},"after":{"v":[%s]}}`, strings.Join(items, ","))
			event, err := NewDebeziumReader(nil).Event(t.Context(), config.FormatJSON, value, false)
			if err != nil || event.After.Members[0].Unchanged != want {
				t.Errorf("%s as items of type %s: got %v, want unchanged to be %t", text, name, err, want)
			}
		}
	}
}

func TestAnUnwrappedRowIsNotSkipped(t *testing.T) {
	for _, value := range []string{`{}`, `{"id":1,"ts_ms":2}`, `{"id":1,"status":"END","event_count":2}`, `{"id":1,"source":"web","ddl":"x"}`} {
		if _, err := NewDebeziumReader(nil).Event(t.Context(), config.FormatJSON, []byte(value), false); !errors.Is(err, errNoEvent) {
			t.Errorf("%s: got %v, want it parked", value, err)
		}
	}
}

func TestADefaultBeforeADeleteIsDoubted(t *testing.T) {
	const event = `{"schema":{"type":"struct","fields":[{"field":"after","type":"struct","fields":[{"field":"v","type":"string","default":"main"}]}]},` +
		`"payload":{"op":"d","source":{"connector":%q},"before":{"v":%q}}}`
	for c, want := range map[[2]string]bool{{"postgresql", "main"}: true, {"postgresql", ""}: true, {"postgresql", "x"}: false, {"mysql", ""}: false} {
		got, err := NewDebeziumReader(nil).Event(t.Context(), config.FormatJSON, fmt.Appendf(nil, event, c[0], c[1]), true)
		if err != nil || got.Before.Members[0].Doubtful != want {
			t.Errorf("%q: got %+v, %v", c, got, err)
		}
	}
}

func TestJSONSchemasAreParsedOnceAndForgotten(t *testing.T) {
	d := NewDebeziumReader(nil)
	shapeOf := func(doc string) *Shape {
		event, err := d.Event(t.Context(), config.FormatJSON, eventWith(`"type":"int32","doc":"`+doc+`"`, "1"), false)
		if err != nil {
			t.Fatal(err)
		}
		return event.After.Shape
	}
	first := shapeOf("a")
	if shapeOf("a") != first || shapeOf("b") == first || shapeOf("a") != first {
		t.Error("a schema was parsed again, or taken for another")
	}
	d.jsonSchemas.size = schemaMemory
	if shapeOf("c"); len(d.jsonSchemas.byText) != 1 {
		t.Errorf("%d schemas are kept", len(d.jsonSchemas.byText))
	}
}

func TestAKeyThatIsAnAvroNullIsParked(t *testing.T) {
	fake := srfake.New()
	defer fake.Close()
	fake.SeedSchema("t-key", 1, 1, sr.Schema{Schema: `["null",{"type":"record","name":"K","fields":[{"name":"id","type":"long"}]}]`})
	client, err := registry.New(config.Registry{URL: fake.URL()})
	if err != nil {
		t.Fatal(err)
	}
	d := NewDebeziumReader(client)
	d.SetOrigin(registry.Origin{Topic: "t", Key: true})
	_, err = d.Key(t.Context(), config.FormatAvro, append(registry.AppendHeader(nil, 1), 0))
	if err == nil || health.KindOf(err) != health.Park {
		t.Errorf("got %v, want it parked", err)
	}
}

// FuzzDebezium changes the captured records. Its id is 0 for JSON.
func FuzzDebezium(f *testing.F) {
	files, _ := filepath.Glob("testdata/debezium/*.jsonl") // the pattern is valid
	fake, known := srfake.New(), map[int]bool{}
	f.Cleanup(fake.Close)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			f.Fatal(err)
		}
		first, connect := len(known), map[int][]byte{}
		for raw := range bytes.Lines(text) {
			var line struct {
				Schema        int
				Connect, Avro json.RawMessage
				Value         struct {
					Schema int
					JSON   json.RawMessage
					Avro   []byte
				}
			}
			if err = json.Unmarshal(raw, &line); err == nil && line.Schema > 0 {
				connect[line.Schema] = line.Connect
				id := first + line.Schema
				known[id] = true
				fake.SeedSchema("t-value", id, id, sr.Schema{Schema: string(line.Avro)})
				_, err = avro.Parse(string(line.Avro))
			}
			if v := line.Value; err != nil {
				f.Fatal(err)
			} else if v.Schema > 0 {
				f.Add(byte(first+v.Schema), v.Avro)
				f.Add(byte(0), []byte(v.JSON))
				f.Add(byte(0), fmt.Appendf(nil, `{"schema":%s,"payload":%s}`, connect[v.Schema], v.JSON))
			}
		}
	}
	client, err := registry.New(config.Registry{URL: fake.URL()})
	if err != nil {
		f.Fatal(err)
	}
	d := NewDebeziumReader(client)
	d.SetOrigin(registry.Origin{Topic: "t"})
	f.Fuzz(func(t *testing.T, id byte, b []byte) {
		format := config.FormatJSON
		if known[int(id)] {
			format, b = config.FormatAvro, append([]byte{0, 0, 0, 0, id}, b...)
		}
		check := func(flat Flat, err error) {
			if err != nil && health.KindOf(err) != health.Park {
				t.Fatalf("%v would stop a sink", err)
			}
			if err == nil && flat.Shape != nil && flat.Members != nil && len(flat.Members) != len(flat.Shape.Fields) {
				t.Fatalf("%d members for %d fields", len(flat.Members), len(flat.Shape.Fields))
			}
			for _, m := range flat.Members {
				if got := m.AppendJSON(nil); !json.Valid(got) {
					t.Fatalf("%q is not JSON", got)
				}
				for kind := row.Bool; kind <= row.Record && m.Untyped; kind++ {
					_, _ = Hints{Times: "connect", Scale: new(2)}.Decode(kind, m) // it must not panic
				}
			}
		}
		event, err := d.Event(t.Context(), format, b, true)
		check(event.After, err)
		check(event.Before, err)
		key, err := d.Key(t.Context(), format, b)
		check(key, err)
		key, _, err = d.DocumentKey(key)
		check(key, err)
	})
}
