package record

import (
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
)

func BenchmarkFlatten(b *testing.B) {
	schema, body := foreignRecord(b)
	object := []byte(`{"id":4711,"title":"K\u00e4se \"alt\"","price":128.50,"active":true,"note":null,` +
		`"created":"2023-11-14T22:13:20.123456Z","tags":["a","b"],"seller":{"name":"Ann","rank":3}}`)
	envelope := []byte(envelopeOf(`{"field":"at",`+connectTimestamp+`},{"field":"n",`+connectDecimal+`}`, `{"at":1000,"n":"/5I="}`))
	event := eventWith(`"type":"array","items":{`+connectDecimal+`}`, `["/5I=","bg=="]`)
	whole := new(Reader)
	skipping := &Reader{Skip: func(string) bool { return true }}
	debezium := NewDebeziumReader(nil)
	for _, bench := range []struct {
		name string
		read func() (Flat, error)
	}{
		{"Avro", func() (Flat, error) { return flatten(whole, schema, body) }},
		{"AvroSkipping", func() (Flat, error) { return flatten(skipping, schema, body) }},
		{"JSON", func() (Flat, error) { return whole.JSON(object) }},
		{"ConnectJSON", func() (Flat, error) { return whole.ConnectJSON(envelope) }},
		{"DebeziumJSON", func() (Flat, error) {
			change, err := debezium.Event(b.Context(), config.FormatJSON, event, false)
			return change.After, err
		}},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := bench.read(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
