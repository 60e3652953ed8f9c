package registry_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
)

func TestAnExpiredIDIsAskedForAgain(t *testing.T) {
	t.Parallel()
	var answer atomic.Value
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch name := answer.Load().(string); name {
		case "down":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "wiped":
			http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
		case "hanging":
			<-release
		default:
			fmt.Fprintf(w, `{"schema":%q}`, withField(name, "long").Schema)
		}
	}))
	defer server.Close()
	defer close(release)
	r, err := registry.New(config.Registry{URL: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	r.ExpireSchemasAtOnce()
	f := &record.Reader{Registry: r}
	shapes := map[string]*record.Shape{}
	for _, c := range []struct{ answer, want string }{
		{"old", "old"}, {"old", "old"}, {"down", "old"}, {"wiped", "old"}, {"new", "new"}, {"hanging", "new"}, {"hanging", "new"},
	} {
		answer.Store(c.answer)
		flat, err := f.Avro(t.Context(), append(registry.AppendHeader(nil, 1), 14))
		if err != nil || flat.Shape.Fields[0].Name != c.want {
			t.Fatalf("%+v: got %+v, %v", c, flat, err)
		}
		if earlier := shapes[c.want]; earlier != nil && earlier != flat.Shape {
			t.Errorf("%+v: the same schema has another shape", c)
		}
		shapes[c.want] = flat.Shape
	}
}

// As Confluent's registry does, srfake has ids for each context, and searches the contexts for a subject.
func fakeRegistry(t *testing.T) (*srfake.Registry, *registry.Client) {
	fake := srfake.New()
	t.Cleanup(fake.Close)
	r, err := registry.New(config.Registry{URL: fake.URL()})
	if err != nil {
		t.Fatal(err)
	}
	return fake, r
}

func withField(name, kind string) sr.Schema {
	return sr.Schema{Schema: `{"type":"record","name":"R` + name + `","fields":[{"name":"` + name + `","type":"` + kind + `"}]}`}
}

// readSeven reads an old record that holds the number 7.
func readSeven(t *testing.T, f *record.Reader, topic string, id int) (string, error) {
	f.Origin.Topic = topic
	flat, err := f.Avro(t.Context(), append(registry.AppendHeader(nil, id), 14))
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("{%q:%s}", flat.Shape.Fields[0].Name, flat.Members[0].AppendJSON(nil)), nil
}

func TestAnIDIsReadInTheContextOfItsTopic(t *testing.T) {
	fake, r := fakeRegistry(t)
	fake.SeedSchema("orders-value", 1, 1, withField("order", "long"))
	fake.SeedSchema("money", 1, 2, withField("cents", "long"))
	fake.SeedSchema("shop.Named", 1, 4, withField("named", "long"))
	fake.SeedSchema(":.eu:users-value", 1, 1, withField("user", "long"))
	fake.SeedSchema(":.eu:money", 1, 2, withField("euros", "long"))
	bill := withField("total", "Reuros")
	bill.References = []sr.SchemaReference{{Name: "Reuros", Subject: "money", Version: 1}}
	fake.SeedSchema(":.eu:bills-value", 1, 3, bill)
	f := &record.Reader{Registry: r}
	for _, c := range []struct {
		topic string
		id    int
		want  string
	}{
		{"orders", 1, `{"order":7}`},
		{"users", 1, `{"user":7}`},
		{"bills", 3, `{"total":{"euros":7}}`},
		{"events", 4, `{"named":7}`},
	} {
		if got, err := readSeven(t, f, c.topic, c.id); err != nil || got != c.want {
			t.Errorf("topic %s gave %s, %v", c.topic, got, err)
		}
	}
	// A node that does not have this id in the topic's context yet answers from the default one.
	if got, err := readSeven(t, f, "users", 4); err == nil || health.KindOf(err) != health.Wait {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAMissingSchemaParksOnlyOnceItIsProvenBad(t *testing.T) {
	fake, r := fakeRegistry(t)
	fake.SeedSchema("t-value", 1, 1, withField("n", "long"))
	f := &record.Reader{Registry: r}
	want := func(topic string, id int, kind health.Kind, part string) {
		t.Helper()
		_, err := readSeven(t, f, topic, id)
		if err == nil || health.KindOf(err) != kind || !strings.Contains(err.Error()+health.FixOf(err), part) {
			t.Errorf("id %d of topic %s gave %v", id, topic, err)
		}
	}
	age := r.AgeMisses
	fake.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
		return true
	})
	age("t-value")
	want("t", 1, health.Wait, "may read")
	fake.ClearInterceptors()
	if got, err := readSeven(t, f, "t", 1); got != `{"n":7}` {
		t.Errorf("got %s, %v", got, err)
	}

	want("t", 0, health.Park, "not a schema id")
	want("t", 50, health.Wait, "lagging")
	age("t-value")
	for id := 50; id < 60; id++ {
		want("t", id, health.Park, "no schema with id")
	}
	age("other-value")
	want("other", 50, health.Wait, "cursor set")
	f.Origin.Parked = true
	want("other", 50, health.Park, "no schema with id")
}

func TestATopicThatRepeatsKeysGetsTheirSubject(t *testing.T) {
	fake, r := fakeRegistry(t)
	fake.SeedSchema("in-key", 1, 1, withField("id", "long"))
	for _, c := range []struct {
		from      string
		registers bool
		want      config.Format
	}{{"in", false, ""}, {"keyless", true, ""}, {"in", true, config.FormatAvro}} {
		r.AutoRegister = c.registers
		if err := r.CopyKeySubject(t.Context(), c.from, "out"); err != nil {
			t.Fatal(err)
		}
		if got, err := r.SubjectFormat(t.Context(), "out-key", nil); err != nil || got != c.want {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestARegistrysFailureMakesNoByteOfARecordPublic(t *testing.T) {
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	defer down.Close()
	reg, err := registry.New(config.Registry{URL: down.URL})
	if err != nil {
		t.Fatal(err)
	}
	const asGUID = "53454352-4554"
	_, err = (&record.Reader{Registry: reg}).Avro(t.Context(), []byte("\x01SECRETSECRETSECRET"))
	if reason, fix := health.Public(err); !strings.Contains(err.Error(), asGUID) || strings.Contains(reason+fix, asGUID) ||
		!strings.Contains(reason, "answered 503") {
		t.Errorf("%v has the public form %q, %q", err, reason, fix)
	}
}
