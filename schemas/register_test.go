package schemas_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/schemas"
)

func TestCompatibility(t *testing.T) {
	type history []*entity.Entity
	x := func(t row.Type) *entity.Entity { return adWith(column("x", t)) }
	nested := func(t row.Type) *entity.Entity { return adWith(children("images", column("price", t))) }
	own := func(fields string) *entity.Entity { return overHTTP(fields) }
	enum := func(rest string) *entity.Entity {
		return own(`{"name":"x","type":{"type":"enum","name":"E",` + rest + `}}`)
	}
	const list = `{"name":"next","type":["null","Ad"],"default":null}`
	for name, c := range map[string]struct {
		history history
		refusal string // of the last one
	}{
		"add a column and children":  {history{adWith(), x(kind(row.Long)), nested(kind(row.Long))}, ""},
		"drop and bring back":        {history{x(kind(row.Long)), adWith(), x(kind(row.Long))}, ""},
		"widen precision, then undo": {history{x(decimal(5, 2)), x(decimal(8, 2)), x(decimal(5, 2))}, ""},
		"scalar to array":            {history{nested(kind(row.Long)), nested(arrayOf(kind(row.Long)))}, "images.price: was long"},
		"array to scalar":            {history{x(arrayOf(kind(row.String))), x(kind(row.String))}, "x: was array and is now string"},
		"timestamp to integer":       {history{x(kind(row.Timestamp)), x(kind(row.Long))}, "x: was timestamp-micros and is now long"},
		"array of another type":      {history{x(arrayOf(kind(row.Long))), x(arrayOf(kind(row.Time)))}, "x: was long and is now time-micros"},
		"bring back as a uuid":       {history{x(kind(row.Long)), adWith(), x(kind(row.UUID))}, "version 1 of subject ad-value: x: was"},
		"lookup to children":         {history{x(record()), adWith(children("x"))}, "x: was null or record"},
		"new field, no default":      {history{own(list), own(list + `,{"name":"x","type":"long"}`)}, "x: is new"},
		"drop a field, no default":   {history{own(list + `,{"name":"x","type":"long"}`), own(list)}, "x: is gone"},
		"recursive":                  {history{own(list), own(list + `,{"name":"x","type":"long","default":0}`)}, ""},
		"become nullable":            {history{own(`{"name":"x","type":"long"}`), own(`{"name":"x","type":["null","long"]}`)}, "x: was long and is now null or long"},
		"new symbol":                 {history{enum(`"symbols":["A"]`), enum(`"symbols":["A","B"]`)}, "symbol B"},
		"new symbol, with a default": {history{enum(`"symbols":["A"],"default":"A"`), enum(`"symbols":["A","B"]`)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f, last := newFixture(t), c.history[len(c.history)-1]
			for _, e := range c.history[:len(c.history)-1] {
				f.register(e)
			}
			for _, err := range []error{check(t.Context(), f.registry, last), errorOf(register(t.Context(), f.registry, last))} {
				switch {
				case c.refusal == "":
					equal(t, err, nil)
				case last.Config.Avro.ValueSchema != "":
					wantError(t, err, health.Stop, c.refusal, "fetch.http.schema", "topics.public")
				default:
					wantError(t, err, health.Stop, c.refusal, "undo the DDL", "`rename`", "`columns`", "topics.public")
				}
			}
		})
	}
}

func TestOnlyGeneratedSchemasAreCheckedOnceRegistered(t *testing.T) {
	f, e := newFixture(t), adWith(column("x", kind(row.String)))
	text := must(schemas.Files(e))[3].Schema
	f.seed("ad-value", strings.Replace(text, `"string"`, `"long"`, 1))
	f.seed("ad-value", text)
	wantError(t, check(t.Context(), f.registry, e), health.Stop, "x: was long", "delete the version")
	e.Config.Avro.ValueSchema = text
	equal(t, check(t.Context(), f.registry, e), nil)
}

func TestNothingIsWrittenUntilAllChecksPass(t *testing.T) {
	f := newFixture(t)
	equal(t, check(t.Context(), f.registry, adWith()), nil)
	if _, _, err := f.fake.RegisterSchema("ad-value", sr.Schema{Schema: `{}`, Type: sr.TypeJSON}); err != nil {
		t.Fatal(err)
	}
	wantError(t, errorOf(register(t.Context(), f.registry, adWith())), health.Stop, "not Avro")
	for _, subject := range []string{"ad.audit-key", "ad.audit-value", "ad-key"} {
		equal(t, f.fake.SubjectExists(subject), false)
	}
}

func TestKeysKeepTheirBytes(t *testing.T) {
	f := newFixture(t)
	pins := func(e *entity.Entity) string { return fmt.Sprint(f.register(e).KeyFormats()) }
	first := pins(newEntity(keyColumn("id", decimal(10, 0))))
	f.seed("ad-key", `"string"`)
	equal(t, pins(newEntity(keyColumn("id", decimal(20, 0)), column("title", kind(row.String)))), first)

	wantError(t, check(t.Context(), f.registry, adWith()), health.Stop,
		"ad.audit-key", "adId: was decimal(38,0) and is now long", "new name", "topics.audit", "triggers install --prune")
	renamed := newEntity(keyColumn("number", decimal(10, 0)))
	wantError(t, check(t.Context(), f.registry, renamed), health.Stop, "ad-key", "avro.key_schema", "topics.public")
}

func TestWithoutAutoRegister(t *testing.T) {
	f := newFixture(t)
	f.registry = f.client(false)
	for _, file := range must(schemas.Files(everything())) {
		wantError(t, errorOf(register(t.Context(), f.registry, everything())), health.Stop, file.Subject, "auditrelay schemas print")
		equal(t, f.fake.SubjectExists(file.Subject), false)
		f.seed(file.Subject, strings.Replace(file.Schema, "{", `{"doc": "added by a tool",`, 1))
	}
	audit, public := f.register(everything()).KeyFormats()
	equal(t, audit+" "+public, "avro:1 avro:3")
}

func TestRegistryAnswers(t *testing.T) {
	for status, want := range map[int]health.Kind{
		401: health.Stop, 403: health.Stop, 404: health.Stop, 409: health.Stop, 422: health.Stop,
		408: health.Wait, 429: health.Wait, 500: health.Wait, 503: health.Wait,
	} {
		f := newFixture(t)
		f.fake.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			refuse := r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "ad-value/versions")
			if refuse {
				http.Error(w, `{"message":"not today"}`, status)
			}
			return refuse
		})
		fix := map[int]string{409: "compatibility level", 422: "schemas print"}[status]
		if fix == "" {
			fix = "registry.url"
		}
		wantError(t, errorOf(register(t.Context(), f.registry, adWith())), want, "not today", "ad-value", fix)
		f.fake.ClearInterceptors()
		f.register(adWith())
	}
}

func TestRegistryThatIsWrongSlowOrDown(t *testing.T) {
	release := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/slow") {
			<-release
		}
		http.NotFound(w, r)
	}))
	check := func(ctx context.Context, path string, want health.Kind) {
		url := strings.Replace(server.URL, "//", "//ann:hunter2@", 1) + path
		err := check(ctx, must(registry.New(config.Registry{URL: url, AutoRegister: true})), adWith())
		wantError(t, err, want, "registry.url")
		equal(t, strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "ann:"), false)
	}
	check(t.Context(), "/wrong", health.Stop)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	check(brief, "/slow", health.Wait)
	close(release)
	server.Close()
	check(t.Context(), "", health.Wait)
}

func TestRegistryURL(t *testing.T) {
	fake := srfake.New(srfake.WithAuth("Basic " + base64.StdEncoding.EncodeToString([]byte("ann:p@ss/"))))
	defer fake.Close()
	url := strings.Replace(fake.URL(), "//", "//ann:p%40ss%2F@", 1) + "/"
	equal(t, check(t.Context(), must(registry.New(config.Registry{URL: url, AutoRegister: true})), adWith()), nil)

	for _, url := range []string{"http://ann:hunter2%zz@host", "ann:hunter2@host", "http://ann:12/hunter2@host", "http://"} {
		err := errorOf(registry.New(config.Registry{URL: url}))
		wantError(t, err, health.Usage, "registry.url")
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	}
	wantError(t, check(t.Context(), nil, adWith()), health.Usage, "registry.url")
}

func TestSchemasByID(t *testing.T) {
	f := newFixture(t)
	f.seed("money", `{"type":"record","name":"Money","namespace":"shop","fields":[{"name":"cents","type":"long"}]}`)
	id, _, err := f.fake.RegisterSchema("other", sr.Schema{
		Schema:     recordOf(`{"name":"price","type":"Money"},{"name":"fee","type":"shop.Money"}`),
		References: []sr.SchemaReference{{Name: "shop.Money", Subject: "money", Version: 1}},
	})
	equal(t, err, nil)
	const want = `{"price":{"cents":1},"fee":{"cents":2}}`
	equal(t, f.show(config.FormatAvro, framed(id, "\x02\x04")), want)
	c := f.register(adWith())
	wantError(t, errorOf(c.Digest(t.Context(), framed(99, ""))), health.Park, "no schema with id 99")

	f.fake.Close()
	equal(t, f.show(config.FormatAvro, framed(id, "\x02\x04")), want)
	wantError(t, errorOf(c.Digest(t.Context(), framed(99, ""))), health.Wait, "registry.url")
}
