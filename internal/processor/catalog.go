package processor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// A schema may contain itself, so its fields are listed only so far.
const (
	maxNesting = 8
	maxFields  = 5000
)

// catalog is the fields of a statement's topics. It is stored with the state, so that
// a schema that evolves changes neither what the statement means nor its tables.
type catalog map[string]*topicFields

type topicFields struct {
	Key   []field `json:"key"`
	Value []field `json:"value"`
	// KeyFormat is the one that was found for Key. It is "" where the config or Key's own type says how keys are read.
	KeyFormat config.Format `json:"keyFormat,omitempty"`
	// KeyByValue is set for Avro keys. A state without it has rows that go by their keys' bytes.
	KeyByValue bool `json:"keyByValue,omitempty"`
	// The defaults of the fields at the top: JSON, by the name of the field and then of the record.
	KeyDefaults   map[string]map[string]string `json:"keyDefaults,omitempty"`
	ValueDefaults map[string]map[string]string `json:"valueDefaults,omitempty"`

	unproven *kgo.Record // has a key whose format nothing has shown
}

type field struct {
	Name     string   `json:"name"`              // "" for a key or value that is not a record
	Aliases  []string `json:"aliases,omitempty"` // its names in older records
	Type     row.Type `json:"type"`
	Declared string   `json:"declared,omitempty"` // its type in PostgreSQL, where Type does not say it all
	Members  []field  `json:"members,omitempty"`
	Open     bool     `json:"open,omitempty"`    // it may have members that are not listed
	Default  string   `json:"default,omitempty"` // of a nested field, as JSON
}

// finder learns the fields of topics.
type finder struct {
	*Processor
	cluster *kafka.Cluster
	types   typer
	room    int
}

func (f *finder) find(ctx context.Context, name streamsql.Name) (*topicFields, error) {
	in := f.cfg.Input(name.Text)
	found, err := f.cluster.Find(ctx, kafka.Subscription{Topics: []string{name.Text}})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, f.waitFor(streamsql.Errorf(name.Pos, "topic %s does not exist", name.Text).WithFix("create it, or correct the name; case matters"))
	}
	f.room = maxFields
	fields := new(topicFields)
	// Producers register the key's schema before the value's, so in this order neither is missed.
	if in.Format == config.FormatAvro {
		if err := f.findValue(ctx, name, fields); err != nil {
			return nil, err
		}
	}
	if err := f.findKey(ctx, in, fields); err != nil {
		return nil, err
	}
	if in.Format == config.FormatJSON {
		return fields, f.declare(ctx, fields, in)
	}
	return fields, nil
}

func (f *finder) findValue(ctx context.Context, name streamsql.Name, fields *topicFields) error {
	shapes, err := f.shapes(ctx, registry.Origin{Topic: name.Text}, nil)
	switch {
	case err != nil && health.KindOf(err) == health.Park:
		example := fmt.Sprintf("inputs: {%s: {format: json, columns: {id: bigint}}}", name.Text)
		if f.statement.Into.Text == "" { // It is an ad hoc query.
			example = "--column id=bigint"
		}
		return streamsql.Errorf(name.Pos, "topic %s has no registered schema, and its first record is not Avro: %v", name.Text, err).
			WithFix("for JSON, declare its fields, as in %s", example)
	case err == nil && len(shapes) == 0 && !f.needsNoFields():
		err = f.waitFor(streamsql.Errorf(name.Pos, "topic %s has no schema and no record yet", name.Text).
			WithFix("register its schema or produce a record; for JSON, declare its fields under inputs"))
	}
	fields.Value, fields.ValueDefaults = f.fieldsOf(shapes), defaultsOf(shapes)
	return err
}

// shapes returns those of the newest schema of a topic's keys or values, or
// else those of a sample, which by default is the topic's first record.
func (f *finder) shapes(ctx context.Context, from registry.Origin, sample *kgo.Record) ([]*record.Shape, error) {
	flattener := record.Reader{Registry: f.registry, Origin: from}
	shapes, err := flattener.LatestShapes(ctx, from.Subject(), nil)
	if shapes != nil || err != nil {
		return shapes, err
	}
	if sample == nil {
		if sample, err = f.cluster.First(ctx, from.Topic, kafka.HasValue); sample == nil {
			return nil, err
		}
	}
	header, b := registry.ValueSchemaHeader, sample.Value
	if from.Key {
		header, b = registry.KeySchemaHeader, sample.Key
	}
	b = slices.Concat(registry.SchemaHeader(sample, header), b)
	if shapes, err = flattener.Branches(ctx, b); err != nil {
		return nil, err
	}
	// The fields are stored for good, so they do not rest on one 404.
	if newest, err := flattener.LatestShapes(ctx, from.Subject(), b); newest != nil || err != nil {
		return newest, err
	}
	return shapes, nil
}

// waitFor is for what another stage may be about to create.
func (p *Processor) waitFor(e *streamsql.Error) error {
	if p.statement.Into.Text == "" { // an ad hoc query does not wait
		return e
	}
	return health.Waitf("%w", awaited(e.In(p.cfg.SQL))).WithFix("%s", e.Fix)
}

// fieldsOf lists the fields of all branches of a union. One that they give different types can hold them all.
func (f *finder) fieldsOf(shapes []*record.Shape) (fields []field) {
	for _, shape := range shapes {
		for _, next := range f.listed(shape.Fields, maxNesting) {
			at := slices.IndexFunc(fields, func(known field) bool { return known.Name == next.Name })
			switch {
			case at < 0:
				fields = append(fields, next)
			case reflect.DeepEqual(fields[at], next):
			case fields[at].Type.Kind == row.Record && next.Type.Kind == row.Record:
				fields[at].Members, fields[at].Open = nil, true
			default:
				fields[at] = field{Name: next.Name, Type: row.Type{Kind: row.String}}
			}
		}
	}
	return fields
}

// defaultsOf keeps the records apart, since a field of one branch of a union is NULL in the others.
func defaultsOf(shapes []*record.Shape) map[string]map[string]string {
	defaults := map[string]map[string]string{}
	for _, shape := range shapes {
		for _, s := range shape.Fields {
			if text := s.DefaultJSON(); text != "" {
				if defaults[s.Name] == nil {
					defaults[s.Name] = map[string]string{}
				}
				for _, name := range shape.Names() {
					defaults[s.Name][name] = text
				}
			}
		}
	}
	return defaults
}

func (f *finder) listed(shape []record.Field, depth int) (fields []field) {
	f.room -= len(shape)
	for _, s := range shape {
		one := field{Name: s.Name, Aliases: s.Aliases, Type: s.Type}
		if depth < maxNesting {
			one.Default = s.DefaultJSON()
		}
		if members := s.Members(); members != nil && depth > 1 && f.room > 0 {
			one.Members = f.listed(members, depth-1)
		} else {
			one.Open = s.Type.Kind == row.Record
		}
		fields = append(fields, one)
	}
	return fields
}

// declare adds the columns that the config gives for JSON.
func (f *finder) declare(ctx context.Context, fields *topicFields, in config.Input) error {
	declared := field{}
	for _, column := range in.Columns {
		name, err := streamsql.ParseType(column.To)
		var types []pgType
		if err == nil {
			types, err = f.types(ctx, sqlf("SELECT CAST(NULL AS %s)", name))
		}
		if _, mistake := errors.AsType[*streamsql.Error](err); mistake || err == nil && (len(types) != 1 || types[0].isArray()) {
			return health.Usagef("inputs.%s.columns.%s: %q is not a type that a field can have", in.Topic, column.From, column.To).
				WithFix("use one of PostgreSQL's, such as text, bigint, numeric(12,2) or timestamptz, and jsonb for an array")
		} else if err != nil {
			return err
		}
		leaf := &declared
		for step := range strings.SplitSeq(column.From, ".") {
			at := slices.IndexFunc(leaf.Members, func(m field) bool { return m.Name == step })
			if at < 0 {
				at, leaf.Members = len(leaf.Members), append(leaf.Members, field{Name: step, Type: row.Type{Kind: row.Record}, Open: true})
			}
			leaf = &leaf.Members[at]
		}
		switch t := types[0]; t.oid {
		case pgtype.JSONOID, pgtype.JSONBOID:
		case pgtype.VarcharOID, pgtype.BPCharOID: // a cast to these would cut a value short
			leaf.Type, leaf.Open = t.Type, false
		case pgtype.NumericOID:
			leaf.Type, leaf.Open = row.Type{Kind: row.Decimal, Precision: t.Precision, Scale: t.Scale}, false
		default:
			leaf.Type, leaf.Open, leaf.Declared = t.Type, false, name.String()
		}
	}
	for _, d := range declared.Members {
		switch d.Name {
		case keyField:
			if fields.KeyFormat != config.FormatAvro {
				fields.KeyFormat, fields.unproven = "", nil
			}
			if fields.Key = d.Members; d.Members == nil {
				d.Name, fields.Key = "", nil
				fields.Key = append(fields.Key, d)
			}
		case valueField:
			d.Name = ""
			fallthrough
		default:
			fields.Value = append(fields.Value, d)
		}
	}
	return nil
}
