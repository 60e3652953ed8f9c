package record

import (
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	connectTimestamp = `"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"`
	connectDecimal   = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}`
)

func envelopeOf(fields, payload string) string {
	return `{"schema":{"type":"struct","fields":[` + fields + `]},"payload":` + payload + `}`
}

func TestConnectJSONIsItsPayload(t *testing.T) {
	var f Reader
	for _, c := range []struct{ text, want string }{
		{envelopeOf(`{"field":"id","type":"int32"},{"field":"gone","type":"string"}`, `{"more":true,"id":7}`), `{"more":true,"id":7}`},
		{envelopeOf(`{"field":"at",`+connectTimestamp+`},{"field":"n",`+connectDecimal+`}`, `{"at":1000,"n":"/5I="}`),
			`{"at":"1970-01-01T00:00:01Z","n":"-1.10"}`},
		{envelopeOf(`{"field":"a","type":"array","items":{"type":"struct","fields":[{"field":"n",`+connectDecimal+`}]}}`,
			`{"a":[{"n":"bg=="},{"n":null},null]}`), `{"a":[{"n":"1.10"},{"n":null},null]}`},
		{envelopeOf(`{"field":"m","type":"map","keys":{"type":"string"},"values":{`+connectTimestamp+`}}`, `{"m":{"\n":0}}`),
			`{"m":{"\n":"1970-01-01T00:00:00Z"}}`},
		{envelopeOf(`{"field":"m","type":"map","keys":{"type":"int8"},"values":{`+connectDecimal+`}}`, `{"m":[[1,"bg=="]]}`), `{"m":[[1,"1.10"]]}`},
		{`{"payload":"a\n","schema":{"type":"string","optional":false}}`, `"a\n"`},
		{`{"schema":null,"payload":{"id":7}}`, `{"id":7}`},
		{`{"schema":null,"payload":null}`, "error: the payload is null"},
		{envelopeOf(`{"field":"id","type":"int32"}`, `{"id":1.5}`), `error: cannot decode: the payload: field id: "1.5" is not what its schema says`},
		{envelopeOf(`{"field":"id","type":"int"}`, `{}`), `error: cannot decode: the schema of Kafka Connect: "int" is not a type of Kafka Connect`},
		// These are ordinary objects.
		{`{"schema":"v1","payload":{"id":7}}`, ""},
		{`{"schema":{"version":1},"payload":{"id":7}}`, ""},
		{`{"schema":{"type":"object"},"payload":{"id":7}}`, ""},
		{`{"schema":{"type":"array","items":{"type":"number"}},"payload":[1]}`, ""},
		{`{"schema":{"type":"string"},"payload":"a","id":7}`, ""},
	} {
		flat, err := f.ConnectJSON([]byte(c.text))
		got := string(showFlat(flat))
		if err != nil {
			got = "error: " + err.Error()
		}
		if c.want == "" {
			c.want = c.text
		}
		if got != c.want || err != nil && health.KindOf(err) != health.Park {
			t.Errorf("%s\n got %s\nwant %s", c.text, got, c.want)
		}
	}
}

func TestAReaderThatTakesThePayloadFieldGetsIt(t *testing.T) {
	f := Reader{Column: func(string) row.Kind { return row.Record }}
	ordinary := envelopeOf(`{"field":"id","type":"int32"}`, `{"id":7}`)
	for text, want := range map[string]string{
		ordinary:                      ordinary,
		`{"schema":null,"payload":1}`: `{"schema":null,"payload":1}`,
		envelopeOf(`{"field":"payload","type":"string"}`, `{"payload":"a"}`): `{"payload":"a"}`,
	} {
		if flat, err := f.ConnectJSON([]byte(text)); err != nil || string(showFlat(flat)) != want {
			t.Errorf("%s gave %s, %v", text, showFlat(flat), err)
		}
	}
}

func TestAvroKeepsWhatItsSchemaMeans(t *testing.T) {
	const (
		data    = `"connect.name":"org.apache.kafka.connect.data.`
		decimal = `{"type":"bytes",` + data + `Decimal","connect.parameters":{"scale":"2"}}`
		created = `{"type":"record","name":"shop.Created","fields":[{"name":"id","type":"long"}]}`
		deleted = `{"type":"record","name":"shop.Deleted","fields":[{"name":"id","type":"long"}]}`
		scaled  = `{"type":"record","name":"V","connect.name":"io.debezium.data.VariableScaleDecimal",
			"fields":[{"name":"scale","type":"int"},{"name":"value","type":"bytes"}]}`
	)
	for _, c := range []struct{ schema, body, kind, want string }{
		{`{"type":"long",` + data + `Timestamp"}`, "\x02", "timestamp", `"1970-01-01T00:00:00.001Z"`},
		{`["null",{"type":"int",` + data + `Date"}]`, "\x02\x02", "date", `"1970-01-02"`},
		{`{"type":"int",` + data + `Time"}`, "\x02", "time", `"00:00:00.001"`},
		{decimal, "\x02\x92", "decimal", `"-1.10"`},
		{`{"type":"long","connect.name":"io.debezium.time.MicroTime"}`, "\x02", "time", `"00:00:00.000001"`},
		{scaled, "\x02\x02\x0f", "decimal", `"1.5"`},
		{`{"type":"string",` + data + `Timestamp"}`, "\x02a", "string", `"a"`},
		{`{"type":"map","values":{"type":"array","items":` + decimal + `}}`, "\x02\x02k\x04\x02n\x02\x01\x00\x00", "record", `{"k":["1.10","0.01"]}`},
		{`["null",` + created + `]`, "\x02\x0e", "record", `{"id":7}`},
		{`["null",` + created + `,` + deleted + `]`, "\x04\x0e", "record", `{"id":7,"_branch":"shop.Deleted"}`},
		{`{"type":"array","items":[` + created + `,` + deleted + `]}`, "\x04\x00\x02\x02\x04\x00", "record",
			`[{"id":1,"_branch":"shop.Created"},{"id":2,"_branch":"shop.Deleted"}]`},
		{`[` + created + `,{"type":"record","name":"B","fields":[{"name":"_branch","type":"long"}]}]`, "\x02\x02", "record", `{"_branch":1,"__branch":"B"}`},
	} {
		n, err := avro.Parse(`{"type":"record","name":"R","fields":[{"name":"f","type":` + c.schema + `}]}`)
		if err != nil {
			t.Fatal(err)
		}
		flat, err := flatten(new(Reader), n, []byte(c.body))
		if err != nil {
			t.Errorf("%s: %v", c.schema, err)
			continue
		}
		got, kind := string(flat.Members[0].AppendJSON(nil)), flat.Shape.Fields[0].Type.Kind.String()
		if got != c.want || kind != c.kind {
			t.Errorf("%s gave the %s %s, want the %s %s", c.schema, kind, got, c.kind, c.want)
		}
		for size := range len(c.body) {
			if _, err := flatten(new(Reader), n, []byte(c.body[:size])); err == nil || !strings.Contains(err.Error(), "cannot decode") {
				t.Errorf("%s: the first %d bytes gave %v", c.schema, size, err)
			}
		}
	}
}

func FuzzConnectJSON(f *testing.F) {
	f.Add([]byte(envelopeOf(`{"field":"m","type":"map","keys":{"type":"int8"},"values":{`+connectDecimal+`}}`, `{"m":[[1,"bg=="]]}`)))
	var flattener Reader
	f.Fuzz(func(t *testing.T, text []byte) {
		if flat, err := flattener.ConnectJSON(text); err == nil && jsontext.Check(showFlat(flat)) != nil {
			t.Fatalf("%s is not JSON", showFlat(flat))
		}
	})
}
