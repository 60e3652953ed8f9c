package rowmap

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// keyedBy is a memory whose column k has another type.
type keyedBy struct {
	*memory
	kind row.Kind
}

func (k keyedBy) Describe(ctx context.Context, name dest.Name) (*dest.Table, error) {
	table, err := k.memory.Describe(ctx, name)
	table.Columns[0].Type.Kind = k.kind
	return table, err
}

// registryWithKeys has the key {k: string} as id 1 of topic avro, and the value {v: long} as id 2.
func registryWithKeys(t *testing.T) (*srfake.Registry, *registry.Client) {
	fake := srfake.New()
	t.Cleanup(fake.Close)
	fake.SeedSchema("avro-key", 1, 1, sr.Schema{Schema: `{"type":"record","name":"K","fields":[{"name":"k","type":"string"}]}`})
	fake.SeedSchema("avro-value", 1, 2, sr.Schema{Schema: `{"type":"record","name":"V","fields":[{"name":"v","type":"long"}]}`})
	reg, err := registry.New(config.Registry{URL: fake.URL()})
	if err != nil {
		t.Fatal(err)
	}
	return fake, reg
}

func TestAKeyIsReadByItsTopicsRuleOrNotAtAll(t *testing.T) {
	const asks, waits, avroKey = "asks", "waits", "\x00\x00\x00\x00\x01\x02a"
	const large = "\x00\x00\x00\x00\x01\x00\x00\x00" // the long 16,777,216, which begins like the id 1
	_, reg := registryWithKeys(t)
	for name, c := range map[string]struct {
		column row.Kind
		format config.Format
		append bool
		topic  string
		values config.Format
		want   map[string]string // the cell of each key
	}{
		"text": {column: row.String, want: map[string]string{
			"a": "a", "1234": "1234", "{a": "{a", `"a"`: asks, "\x00\x00\x00\x07": asks, "\xff": asks,
		}},
		"large":      {column: row.String, want: map[string]string{large: waits}},
		"object":     {column: row.String, want: map[string]string{`{"k":"a"}`: "a", `{"k":"b"}`: "b"}},
		"string":     {column: row.String, format: config.FormatString, want: map[string]string{"a": "a", `"a"`: `"a"`, `{"k":"a"}`: `{"k":"a"}`}},
		"digits":     {column: row.Long, want: map[string]string{"7": "7", "12345": "12345", "\x00\x00\x00\x07": asks}},
		"long":       {column: row.Long, want: map[string]string{"\x00\x00\x00\x00\x00\x00\x00\x07": "7"}},
		"number":     {column: row.Long, want: map[string]string{"1234": asks, "12345678": asks, large: waits}},
		"fields":     {column: row.Record, want: map[string]string{"a": asks, large: waits}},
		"int":        {column: row.Long, format: config.FormatInt, want: map[string]string{"1234": "825373492", "\xff\xff\xff\xff": "-1"}},
		"binary":     {column: row.Bytes, want: map[string]string{"\xff\x00": "\xff\x00", "a": "a", large: large}},
		"avro":       {column: row.String, topic: "avro", values: config.FormatAvro, want: map[string]string{avroKey: "a", "a": asks}},
		"no subject": {column: row.String, want: map[string]string{avroKey: "a"}},
		"no use": {column: row.String, append: true, want: map[string]string{
			"a": "", "\x00\x00\x00\x07": "", large: "", `{"k":"a"}`: "a",
		}},
		"no use but fields": {column: row.String, append: true, want: map[string]string{avroKey: "a"}},
		"avro or long":      {column: row.String, append: true, want: map[string]string{"\x00\x00\x00\x00\x01\x04ab": waits}},
		"avro or bytes":     {column: row.Bytes, want: map[string]string{"\x00\x00\x00\x00\x01\x04ab": waits}},
	} {
		s, db := inMemory(config.ModeMirror)
		s.db, s.registry, s.cfg.KeyFormat = keyedBy{db, c.column}, reg, c.format
		if c.append {
			s.cfg.mirror = false
		}
		// Each key is read both as a mapper's first, and after others.
		used := s.NewMapper(nil, nil, nil)
		for key, want := range c.want {
			record := &kgo.Record{Topic: "t", Key: []byte(key), Value: []byte(`{"v":1}`), Timestamp: time.Now()}
			if c.topic != "" {
				record.Topic = c.topic
			}
			if c.values != "" {
				s.cfg.Format, record.Value = c.values, []byte("\x00\x00\x00\x00\x02\x02")
			}
			for _, m := range []*Mapper{s.NewMapper(nil, nil, nil), used} {
				b := NewBatch()
				var got string
				switch err := m.Add(t.Context(), b, record); {
				case err == nil && b.entries[0].Bad == nil:
					got = string(b.bytes(b.cell(&b.entries[0], 0)))
				case err == nil:
					got = b.entries[0].Bad.Error()
				case !strings.Contains(health.FixOf(err), "key_format"):
					got = err.Error()
				case health.Halts(err):
					got = asks
				default:
					got = waits
				}
				if got != want {
					t.Errorf("%s: the key %q gave %q, want %q", name, key, got, want)
				}
			}
		}
	}
}

func TestSchemasInHeadersAreReadAndKeptInLetters(t *testing.T) {
	fake, reg := registryWithKeys(t)
	var headers []kgo.RecordHeader
	for name, subject := range map[string]string{"__key_schema_id": "avro-key", "__value_schema_id": "avro-value"} {
		schema, _ := fake.GetSchema(subject, 1)
		guid, err := new(sr.ConfluentHeader).AppendEncodeGUID(nil, schema.GUID, nil)
		if err != nil {
			t.Fatal(err)
		}
		headers = append(headers, kgo.RecordHeader{Key: name, Value: guid})
	}
	s, db := inMemory(config.ModeMirror)
	s.registry, s.cfg.Format = reg, config.FormatAvro
	m, b := s.NewMapper(nil, nil, nil), NewBatch()
	for _, value := range [][]byte{{14}, nil} {
		b.Reset()
		record := &kgo.Record{Topic: "avro", Key: []byte("\x02a"), Value: value, Headers: headers, Timestamp: time.Now()}
		if err := m.Add(t.Context(), b, record); err != nil || b.entries[0].Bad != nil {
			t.Fatal(err, b.entries)
		}
		letter := sink.LetterOf(b.entries[0].Record, context.Canceled)
		part, err := m.ReadLetter(t.Context(), sink.RecordOf(letter))
		if err != nil {
			t.Fatal(err)
		}
		err = m.Changes(part)[0].Mirror(t.Context(), db)
		want := map[string]string{"a": "7"}
		if value == nil {
			clear(want)
		}
		if err != nil || !maps.Equal(db.latest, want) {
			t.Errorf("got %v, %v", db.latest, err)
		}
	}
}

// An ad hoc query replaces the fix of an CommandError, since it cannot be rebuilt.
func TestAFixThatRebuildsAProcessorIsAnCommandError(t *testing.T) {
	_, reg := registryWithKeys(t)
	for _, c := range []struct {
		input    dest.Input
		key      string
		rebuilds bool
	}{
		{dest.Input{KeyFormat: config.FormatLong}, "abc", true},
		{dest.Input{UnwrappedJSON: true}, `"abc"`, true},
		{dest.Input{}, "1234", false},
	} {
		c.input.Takes = []dest.Take{{From: dest.FromKey}}
		c.input.Table.Columns = []dest.Column{{Name: "k", Type: row.Type{Kind: row.Long}}}
		s, _ := inMemory(config.ModeAppend)
		s.registry = reg
		s.cfg.Topics = []string{"t"}
		s.SetInput(&c.input)
		err := s.NewMapper(nil, nil, nil).Add(t.Context(), NewBatch(), &kgo.Record{Topic: "t", Key: []byte(c.key), Value: []byte("{}")})
		_, marked := errors.AsType[sink.CommandError](err)
		if !health.Halts(err) || marked != c.rebuilds || strings.Contains(health.FixOf(err), "processors rebuild") != c.rebuilds {
			t.Errorf("the key %s gave %v (%s), and marked is %t", c.key, err, health.FixOf(err), marked)
		}
	}
}
