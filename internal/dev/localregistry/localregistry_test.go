package localregistry_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/dev/localregistry"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

const (
	id       = `{"name":"id","type":"long"}`
	idText   = `{"name":"id","type":"string"}`
	optional = `{"name":"title","type":["null","string"],"default":null}`
	retyped  = `{"name":"title","type":["null","long"],"default":null}`
	required = `{"name":"price","type":"long"}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func record(name, fields string) sr.Schema {
	return sr.Schema{Schema: fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, fields)}
}

func status(err error) int {
	if refused, ok := errors.AsType[*sr.ResponseError](err); ok {
		return refused.StatusCode
	}
	return 0
}

func start(t *testing.T) *localregistry.Registry {
	t.Helper()
	registry, err := localregistry.Start()
	must(t, err)
	t.Cleanup(registry.Close)
	return registry
}

func connect(t *testing.T, url string) *sr.Client {
	t.Helper()
	client, err := sr.NewClient(sr.URLs(url), sr.HTTPClient(&http.Client{}))
	must(t, err)
	return client
}

// onBoth holds the embedded registry to what a real one does.
func onBoth(t *testing.T, test func(*testing.T, *sr.Client)) {
	t.Helper()
	t.Run("embedded", func(t *testing.T) { test(t, connect(t, start(t).URL())) })
	t.Run("real", func(t *testing.T) { test(t, connect(t, testenv.Registry(t))) })
}

// The real registry of these tests lacks this route, which Confluent's has.
func TestTheTextOfASchemaByItsID(t *testing.T) {
	client, schema := connect(t, start(t).URL()), record("R", id)
	registered, err := client.RegisterSchema(t.Context(), "s", schema, -1, -1)
	must(t, err)
	if got, err := client.SchemaTextByID(t.Context(), registered); err != nil || got != schema.Schema {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := client.SchemaTextByID(t.Context(), registered+1); status(err) != http.StatusNotFound {
		t.Errorf("an unknown id gives %v", err)
	}
}

func TestRegisterAndFind(t *testing.T) {
	onBoth(t, func(t *testing.T, client *sr.Client) {
		ctx, subject := t.Context(), testenv.Name(t)
		first, second := record(subject, id), record(subject, id+","+optional)
		if _, err := client.LookupSchema(ctx, subject, first); status(err) != http.StatusNotFound {
			t.Errorf("lookup in a new subject: %v", err)
		}

		var ids []int
		for _, schema := range []sr.Schema{first, second, first} {
			got, err := client.RegisterSchema(ctx, subject, schema, -1, -1)
			must(t, err)
			ids = append(ids, got)
		}
		if ids[0] == ids[1] || ids[0] != ids[2] {
			t.Errorf("ids = %v, want the first again for the same schema", ids)
		}
		if got, err := client.SchemaByID(ctx, ids[1]); err != nil || got.Schema != second.Schema {
			t.Errorf("SchemaByID = %v, %v", got, err)
		}
		if got, err := client.SchemaTextByVersion(ctx, subject, 2); err != nil || got != second.Schema {
			t.Errorf("SchemaTextByVersion = %v, %v", got, err)
		}
		if got, err := client.LookupSchema(ctx, subject, first); err != nil || got.ID != ids[0] || got.Version != 1 {
			t.Errorf("LookupSchema = %v, %v", got, err)
		}
		if got, err := client.SubjectVersions(ctx, subject); err != nil || !slices.Equal(got, []int{1, 2}) {
			t.Errorf("SubjectVersions = %v, %v", got, err)
		}
		if _, err := client.RegisterSchema(ctx, subject, sr.Schema{Schema: `{"type":"unknown"}`}, -1, -1); status(err) != http.StatusUnprocessableEntity {
			t.Errorf("registering an invalid schema: %v", err)
		}
	})
}

func TestConcurrentRegistrationsAgree(t *testing.T) {
	onBoth(t, func(t *testing.T, client *sr.Client) {
		subject := testenv.Name(t)
		ids, errs := make([]int, 8), make([]error, 8)
		var group sync.WaitGroup
		for i := range ids {
			group.Go(func() { ids[i], errs[i] = client.RegisterSchema(t.Context(), subject, record(subject, id), -1, -1) })
		}
		group.Wait()
		must(t, errors.Join(errs...))
		versions, err := client.SubjectVersions(t.Context(), subject)
		must(t, err)
		if slices.Min(ids) != slices.Max(ids) || len(versions) != 1 {
			t.Errorf("ids = %v, versions = %v, want one of each", ids, versions)
		}
	})
}

func TestCompatibility(t *testing.T) {
	cases := []struct {
		name    string
		level   sr.CompatibilityLevel
		earlier []string
		next    string
		want    bool
	}{
		{"default, new optional field", 0, []string{id}, id + "," + optional, true},
		{"default, new required field", 0, []string{id}, id + "," + required, false},
		{"default, changed type", 0, []string{id}, idText, false},
		{"default, dropped field", 0, []string{id + "," + required}, id, true},
		{"default, clash with an older version", 0, []string{id + "," + optional, id}, id + "," + retyped, true},
		{"transitive, clash with an older version", sr.CompatFullTransitive, []string{id + "," + optional, id}, id + "," + retyped, false},
		{"full, dropped field", sr.CompatFull, []string{id + "," + required}, id, false},
		{"forward, new required field", sr.CompatForward, []string{id}, id + "," + required, true},
	}
	onBoth(t, func(t *testing.T, client *sr.Client) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				ctx, subject := t.Context(), testenv.Name(t)
				for _, fields := range c.earlier {
					_, err := client.RegisterSchema(ctx, subject, record(subject, fields), -1, -1)
					must(t, err)
				}
				if c.level != 0 {
					must(t, client.SetCompatibility(ctx, sr.SetCompatibility{Level: c.level}, subject)[0].Err)
				}

				next := record(subject, c.next)
				if len(c.earlier) == 1 {
					if got, err := client.CheckCompatibility(ctx, subject, -1, next); err != nil || got.Is != c.want {
						t.Errorf("CheckCompatibility = %v, %v, want %v", got, err, c.want)
					}
				}
				_, err := client.RegisterSchema(ctx, subject, next, -1, -1)
				if c.want && err != nil || !c.want && status(err) != http.StatusConflict {
					t.Errorf("RegisterSchema: %v, want compatible = %v", err, c.want)
				}
			})
		}
	})
}

// Apicurio answers NONE with an error unless the subject already has a level of its own.
func TestLevelNoneTakesAnything(t *testing.T) {
	client := connect(t, start(t).URL())
	must(t, client.SetCompatibility(t.Context(), sr.SetCompatibility{Level: sr.CompatNone}, "s")[0].Err)
	for _, fields := range []string{id, idText} {
		_, err := client.RegisterSchema(t.Context(), "s", record("r", fields), -1, -1)
		must(t, err)
	}
}

func TestIntercept(t *testing.T) {
	registry := start(t)
	client := connect(t, registry.URL())
	registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	if _, err := client.RegisterSchema(t.Context(), "s", record("r", id), -1, -1); status(err) != http.StatusServiceUnavailable {
		t.Errorf("while intercepted: %v", err)
	}
	registry.ClearInterceptors()
	_, err := client.RegisterSchema(t.Context(), "s", record("r", id), -1, -1)
	must(t, err)
}
