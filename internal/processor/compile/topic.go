package compile

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// A schema may contain itself, so its fields are listed only so far.
const (
	maxNesting = 8
	maxFields  = 5000
)

// Topic describes the keys and values of a topic. It is stored with the state, so that a
// schema that evolves changes neither what the statement means nor its tables.
type Topic struct {
	Key   []Field `json:"key"`
	Value []Field `json:"value"`
	// KeyFormat is the one that was found for Key. It is "" where the config or Key's own type says how keys are read.
	KeyFormat config.Format `json:"keyFormat,omitempty"`
	// KeyByValue is set for Avro keys. A state without it has rows that go by their keys' bytes.
	KeyByValue bool `json:"keyByValue,omitempty"`
	// The defaults of the fields at the top: JSON, by the name of the field and then of the record.
	KeyDefaults   map[string]map[string]string `json:"keyDefaults,omitempty"`
	ValueDefaults map[string]map[string]string `json:"valueDefaults,omitempty"`
}

// Field is a field of a key or a value.
type Field struct {
	Name     string   `json:"name"`              // "" for a key or value that is not a record
	Aliases  []string `json:"aliases,omitempty"` // its names in older records
	Type     row.Type `json:"type"`
	Declared string   `json:"declared,omitempty"` // its type in PostgreSQL, where Type does not say it all
	Members  []Field  `json:"members,omitempty"`
	Open     bool     `json:"open,omitempty"`    // it may have members that are not listed
	Default  string   `json:"default,omitempty"` // of a nested field, as JSON
}

func fieldNames(fields []Field) []string {
	return sqldest.Map(fields, func(f Field) string { return f.Name })
}

// FieldsOf lists the fields of all branches of a union. A field whose type differs between them gets one that can hold them all.
func FieldsOf(shapes ...*record.Shape) (fields []Field) {
	room := maxFields
	for _, shape := range shapes {
		for _, next := range listFields(shape.Fields, maxNesting, &room) {
			at := slices.IndexFunc(fields, func(known Field) bool { return known.Name == next.Name })
			switch {
			case at < 0:
				fields = append(fields, next)
			case reflect.DeepEqual(fields[at], next):
			case fields[at].Type.Kind == row.Record && next.Type.Kind == row.Record:
				fields[at].Members, fields[at].Open = nil, true
			default:
				fields[at] = Field{Name: next.Name, Type: row.Type{Kind: row.String}}
			}
		}
	}
	return fields
}

// DefaultsOf lists the defaults of the fields at the top. It keeps the records
// apart, since a field of one branch of a union is NULL in the others.
func DefaultsOf(shapes []*record.Shape) map[string]map[string]string {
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

func listFields(shape []record.Field, depth int, room *int) (fields []Field) {
	*room -= len(shape)
	for _, s := range shape {
		one := Field{Name: s.Name, Aliases: s.Aliases, Type: s.Type}
		if depth < maxNesting {
			one.Default = s.DefaultJSON()
		}
		if members := s.Members(); members != nil && depth > 1 && *room > 0 {
			one.Members = listFields(members, depth-1, room)
		} else {
			one.Open = s.Type.Kind == row.Record
		}
		fields = append(fields, one)
	}
	return fields
}

// Declare adds the columns that the config gives for a topic of JSON.
func (topic *Topic) Declare(ctx context.Context, describe Describer, in config.Input) error {
	var declared Field
	for _, column := range in.Columns {
		name, unreadable := streamsql.ParseType(column.To)
		var described []pgconn.FieldDescription
		if unreadable == nil {
			var err error
			described, err = describe(ctx, sqlf("SELECT CAST(NULL AS %s)", name).String())
			if err != nil && asMistake(err) == nil {
				return err
			}
		}
		if len(described) != 1 || typeOf(described[0]).isArray() {
			return health.Usagef("inputs.%s.columns.%s: %q is not a type that a field can have", in.Topic, column.From, column.To).
				WithFix("use one of PostgreSQL's, such as text, bigint, numeric(12,2) or timestamptz, and jsonb for an array")
		}
		leaf := &declared
		for step := range strings.SplitSeq(column.From, ".") {
			at := slices.Index(fieldNames(leaf.Members), step)
			if at < 0 {
				at = len(leaf.Members)
				leaf.Members = append(leaf.Members, Field{Name: step, Type: row.Type{Kind: row.Record}, Open: true})
			}
			leaf = &leaf.Members[at]
		}
		switch t := typeOf(described[0]); t.oid {
		case pgtype.JSONOID, pgtype.JSONBOID:
			continue // It stays a record that may have any members.
		case pgtype.VarcharOID, pgtype.BPCharOID: // A cast to these would cut a value short.
			leaf.Type = t.Type
		case pgtype.NumericOID:
			leaf.Type = row.Type{Kind: row.Decimal, Precision: t.Precision, Scale: t.Scale}
		default:
			leaf.Type = t.Type
			leaf.Declared = name.String()
		}
		leaf.Open = false
	}
	for _, d := range declared.Members {
		switch d.Name {
		case keyField:
			if topic.KeyFormat != config.FormatAvro {
				topic.KeyFormat = ""
			}
			topic.Key = d.Members
			if d.Members == nil {
				d.Name = ""
				topic.Key = []Field{d}
			}
		case valueField:
			d.Name = ""
			fallthrough
		default:
			topic.Value = append(topic.Value, d)
		}
	}
	return nil
}
