package schemas_test

import (
	"context"
	"math/big"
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

func kind(k row.Kind) row.Type { return row.Type{Kind: k} }

func decimal(precision, scale int) row.Type {
	return row.Type{Kind: row.Decimal, Precision: precision, Scale: scale}
}

func arrayOf(t row.Type) row.Type              { return row.Type{Kind: row.Array, Elem: &t} }
func record(fields ...row.Field) row.Type      { return row.Type{Kind: row.Record, Fields: fields} }
func column(name string, t row.Type) row.Field { return row.Field{Name: name, Type: t} }
func ignored(name string, t row.Type) row.Field {
	return row.Field{Name: name, Type: t, Ignored: true}
}

func keyColumn(name string, t row.Type) row.Field {
	return row.Field{Name: name, Type: t, Required: true}
}

func children(name string, fields ...row.Field) row.Field {
	return row.Field{Name: name, Type: arrayOf(record(fields...)), Required: true}
}

// newEntity returns an entity named ad, keyed by its leading key columns.
func newEntity(fields ...row.Field) *entity.Entity {
	e := &entity.Entity{Name: "ad", Type: record(fields...), Config: config.Entity{
		Name: "ad", Format: config.FormatAvro, KeyFormat: config.FormatAvro,
		Topics: config.Topics{Audit: "ad.audit", Public: "ad"},
		Avro:   config.Avro{Namespace: "auditrelay.ad"},
	}}
	for _, f := range fields {
		if f.Required && f.Type.Kind != row.Array {
			e.Key, e.Audit.Fields = append(e.Key, f), append(e.Audit.Fields, f)
		}
	}
	if len(e.Key) == 1 {
		e.Audit.Fields[0].Name = "adId"
	}
	return e
}

// adWith returns an entity with an integer key and these other fields.
func adWith(fields ...row.Field) *entity.Entity {
	return newEntity(append([]row.Field{keyColumn("id", kind(row.Long))}, fields...)...)
}

func inFormat(format config.Format, e *entity.Entity) *entity.Entity {
	e.Config.Format, e.Config.KeyFormat = format, format
	return e
}

func withValueSchema(e *entity.Entity, fields string) *entity.Entity {
	e.Config.Avro.ValueSchema = recordOf(fields)
	return e
}

func recordOf(fields string) string {
	return `{"type":"record","name":"Ad","namespace":"shop","fields":[` + fields + `]}`
}

// overHTTP returns an entity whose values are documents.
func overHTTP(fields string) *entity.Entity {
	e := adWith()
	e.Config.Fetch.HTTP = &config.FetchHTTP{}
	if fields == "" {
		return inFormat(config.FormatJSON, e)
	}
	return withValueSchema(e, fields)
}

// everything has a field of each kind.
func everything() *entity.Entity {
	return adWith(
		column("active", kind(row.Bool)),
		column("weight", kind(row.Float)),
		column("score", kind(row.Double)),
		column("thumb", kind(row.Bytes)),
		column("title", kind(row.String)),
		column("token", kind(row.UUID)),
		column("day", kind(row.Date)),
		column("opens", kind(row.Time)),
		column("created", kind(row.Timestamp)),
		column("wall", kind(row.LocalTimestamp)),
		column("price", decimal(30, 2)),
		column("tags", arrayOf(kind(row.String))),
		column("2nd größe", kind(row.Long)),
		children("images", column("url", kind(row.String)), column("price", decimal(5, 2)), children("sizes", column("px", kind(row.Long)))),
		column("seller", record(column("name", kind(row.String)))),
	)
}

func everythingValue() []any {
	return []any{
		int64(1<<53 + 1), true, float32(0.1), -2.5, []byte{0, 0xFF}, "Käse \"<1>\"\n\x00",
		[16]byte{0: 0xA0, 15: 0x0F}, int64(19000), int64(3723_000004), int64(1700000000_123456), int64(-1),
		big.NewInt(-12850),
		[]any{"a", nil},
		nil,
		[]any{[]any{"u", big.NewInt(128), []any{[]any{int64(64)}}}, []any{nil, nil, []any{}}},
		[]any{"Ann"},
	}
}

// fixture is a registry, and a client of it.
type fixture struct {
	tb       testing.TB
	fake     *srfake.Registry
	registry *registry.Client
}

func newFixture(tb testing.TB) *fixture {
	tb.Helper()
	f := &fixture{tb: tb, fake: srfake.New()}
	tb.Cleanup(f.fake.Close)
	f.registry = f.client(true)
	return f
}

func (f *fixture) client(autoRegister bool) *registry.Client {
	return must(registry.New(config.Registry{URL: f.fake.URL(), AutoRegister: autoRegister}))
}

func (f *fixture) register(e *entity.Entity) *schemas.Codec {
	f.tb.Helper()
	c, err := register(f.tb.Context(), f.registry, e)
	if err != nil {
		f.tb.Fatal(err)
	}
	return c
}

func (f *fixture) seed(subject, schema string) int {
	f.tb.Helper()
	id, _, err := f.fake.RegisterSchema(subject, sr.Schema{Schema: schema})
	if err != nil {
		f.tb.Fatal(err)
	}
	return id
}

func (f *fixture) show(format config.Format, b []byte) string {
	return string(must(schemas.ToJSON(f.tb.Context(), f.registry, format, b)))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errorOf[T any](_ T, err error) error { return err }

// wantError checks an error's kind, and that it or its fix has each of parts.
func wantError(t *testing.T, err error, want health.Kind, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	text := err.Error() + "\nfix: " + health.FixOf(err)
	if got := health.KindOf(err); got != want {
		t.Errorf("kind %d, want %d: %s", got, want, text)
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in: %s", part, text)
		}
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("\n got %v\nwant %v", got, want)
	}
}

func auditValue(c *schemas.Codec, id int64, key row.Key, date time.Time) []byte {
	b, value, err := c.AppendAudit(nil, id, key, date)
	return must(b, err)[value:]
}

func register(ctx context.Context, r *registry.Client, e *entity.Entity) (*schemas.Codec, error) {
	c, err := schemas.Prepare(ctx, r, e)
	if err != nil {
		return nil, err
	}
	return c, c.Register(ctx)
}

func check(ctx context.Context, r *registry.Client, e *entity.Entity) error {
	return errorOf(schemas.Prepare(ctx, r, e))
}
