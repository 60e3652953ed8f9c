package record

import (
	"testing"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestTypesAtPaths(t *testing.T) {
	n, err := avro.Parse(`{"type":"record","name":"R","fields":[
		{"name":"name","type":"string"},
		{"name":"list","type":{"type":"array","items":"R"}},
		{"name":"next","type":["null","R"]},
		{"name":"byName","type":{"type":"map","values":"R"}},
		{"name":"event","type":["null",
			{"type":"record","name":"A","fields":[{"name":"id","type":"long"},{"name":"v","type":"long"}]},
			{"type":"record","name":"B","fields":[{"name":"id","type":"int"},{"name":"v","type":"string"},{"name":"x","type":"float"}]}]}]}`)
	if err != nil {
		t.Fatal(err)
	}
	shape := new(Reader).shapesOf(n)[0]
	for path, want := range map[string]row.Kind{
		"next.next.NAME": row.String, "next.list": row.Record, "byName.ann.name": row.String,
		"event.id": row.Long, "event.x": row.Float, "event.v": row.Record, "event._branch": row.String,
		"event.y": 0, "list.name": 0, "name.first": 0, "next.": 0, ".": 0,
	} {
		if got, found := shape.NestedType(path); got.Kind != want || found != (want != 0) {
			t.Errorf("%s: got %v, %t; want %v", path, got.Kind, found, want)
		}
	}
}
