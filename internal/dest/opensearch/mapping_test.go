package opensearch

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// typed returns a record of a schema with some fields.
func (l lab) typed(offset int64, id, fields, value string) dest.Record {
	schema, err := avro.Parse(`{"type":"record","name":"Ad","fields":[` + fields + `]}`)
	l.must(err)
	r := l.put(offset, id, 0)
	r.Value, r.Schema = []byte(value), schema
	return r
}

func (l lab) wantFound(query string, ids ...string) {
	l.Helper()
	if got := slices.Sorted(maps.Keys(l.search(l.topic, query))); !slices.Equal(got, ids) {
		l.Errorf("%s finds %v, want %v", query, got, ids)
	}
}

func (l lab) template(body string) {
	l.do("PUT", "/_index_template/"+l.name, `{"index_patterns":["`+l.topic+`*"],"template":`+body+`}`)
	l.Cleanup(func() { l.ask("DELETE", "/_index_template/"+l.name, "") })
}

const (
	titleField  = `{"name":"title","type":["null","string"]}`
	imagesField = `{"name":"images","type":{"type":"array","items":{"type":"record","name":"Image","fields":[
		{"name":"path","type":"string"},{"name":"size","type":{"type":"bytes","logicalType":"decimal","precision":5,"scale":1}}]}}}`
	// The analyser leaves out the word bike.
	ownAnalyser = `"settings":{"analysis":{"analyzer":{"own":{"type":"standard","stopwords":["bike"]}}}}`
)

func TestTheMappingFollowsTheSchemaAndTheSourceStaysExact(t *testing.T) {
	l := newLab(t)
	r := l.instance(l.url)
	const fields = titleField + `,{"name":"id","type":"long"},{"name":"ratio","type":"double"},
		{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":30,"scale":2}},
		{"name":"at","type":{"type":"long","logicalType":"timestamp-micros"}},
		{"name":"any","type":["long","string"]},{"name":"tags","type":{"type":"map","values":"long"}},{"name":"parent","type":["null","Ad"]}`
	values := map[string]string{
		"1": `{"title":"2024-02-29","id":9007199254740993,"ratio":1,"price":"9.50","at":"0001-01-01T00:00:00Z","any":1,"tags":{"":1}}`,
		"2": `{"title":"Red bike","id":9007199254740992,"ratio":"NaN","price":"1234567890123456789012.01",` +
			`"at":"2024-02-29T13:05:00.000001Z","any":"x","parent":{"id":1}}`,
		"3": `{"ratio":1.5,"images":[{"path":"a b","size":"10.0"}]}`,
	}
	l.write(r, dest.Nowhere, l.typed(0, "1", fields, values["1"]), l.typed(1, "2", fields, values["2"]))
	l.write(r, 2, l.typed(2, "3", fields+","+imagesField, values["3"]))
	l.want(values)
	l.wantFound(`{"match":{"title":"BIKE"}}`, "2")
	l.wantFound(`{"term":{"id":9007199254740993}}`, "1")
	l.wantFound(`{"range":{"price":{"lt":10}}}`, "1")
	l.wantFound(`{"range":{"ratio":{"gt":1.2}}}`, "3")
	l.wantFound(`{"range":{"at":{"gt":"2024-01-01"}}}`, "2")
	l.wantFound(`{"range":{"images.size":{"gt":9}}}`, "3")
}

func TestTextInPlainJSONIsNotTakenForADate(t *testing.T) {
	l := newLab(t)
	records := []dest.Record{l.put(0, "1", 0), l.put(1, "2", 0)}
	records[0].Value, records[1].Value = []byte(`{"title":"2024-02-29"}`), []byte(`{"title":"bike"}`)
	l.write(l.instance(l.url), dest.Nowhere, records...)
	l.wantFound(`{"match":{"title":"bike"}}`, "2")
}

func TestTheUsersMappingWins(t *testing.T) {
	for name, mapping := range map[string]string{
		"a field":            `{"properties":{"title":{"type":"text","analyzer":"own"},"images":{"type":"nested"}}}`,
		"a dynamic template": `{"dynamic_templates":[{"t":{"match":"tit*","mapping":{"type":"text","analyzer":"own"}}}],"properties":{"images":{"type":"nested"}}}`,
	} {
		for _, way := range []string{"index", "template"} {
			t.Run(name+" in an "+way, func(t *testing.T) {
				l := newLab(t)
				if body := `{` + ownAnalyser + `,"mappings":` + mapping + `}`; way == "index" {
					l.do("PUT", "/"+l.topic, body)
				} else {
					l.template(body)
				}
				r := l.instance(l.url)
				record := l.typed(0, "1", titleField+","+imagesField, `{"title":"Red bike","images":[{"path":"a","size":"10.0"}]}`)
				check := func() {
					l.wantFound(`{"match":{"title":"bike"}}`)
					l.wantFound(`{"match":{"title":"Red bike"}}`, "1")
					l.wantFound(`{"nested":{"path":"images","query":{"range":{"images.size":{"gt":9}}}}}`, "1")
				}
				l.write(r, dest.Nowhere, record)
				check()
				l.must(l.replace(r, func(fresh dest.JSONReplica) error {
					return fresh.Write(t.Context(), desttest.BatchOf(dest.Nowhere, record))
				}))
				check()
			})
		}
	}
}

func TestAStrictMappingGetsNoNewFields(t *testing.T) {
	l := newLab(t)
	l.do("PUT", "/"+l.topic, `{"mappings":{"dynamic":"strict"}}`)
	err := l.instance(l.url).Write(t.Context(), desttest.BatchOf(dest.Nowhere, l.typed(0, "1", titleField, `{"title":"a"}`)))
	if health.KindOf(err) != health.Park || !strings.Contains(err.Error(), "strict") {
		t.Errorf("got %v", err)
	}
}
