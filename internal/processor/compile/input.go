package compile

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/internal/streamsql"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// The fields that every record has beside its own.
const (
	keyField       = "_key"
	valueField     = "_value"
	timestampField = "_timestamp"
	partitionField = "_partition"
	offsetField    = "_offset"
	// These are ours: no statement can name them.
	keyBytesField = "\x00key"
	paneField     = "\x00pane"
)

// take returns the position of the column that has some part of each record.
func (in *Input) take(take dest.Take, t row.Type) int {
	at := slices.Index(in.Sink.Takes, take)
	if at < 0 {
		at = len(in.Sink.Takes)
		in.Sink.Takes = append(in.Sink.Takes, take)
		column := dest.Column{Name: fmt.Sprintf("c%d", at+1), Type: t, SQLType: baseType(t.Kind)}
		in.Sink.Table.Columns = append(in.Sink.Table.Columns, column)
	}
	return at
}

// columns lists what a topic offers. Nothing is taken from its records until it is used.
func (in *Input) columns(topic *Topic) (columns []*column) {
	in.Sink.KeyFormat = topic.KeyFormat
	in.Sink.KeyByValue = topic.KeyByValue
	in.Sink.Aliases = map[dest.Take][]string{}
	in.Sink.Defaults = map[dest.Take]map[string]string{}
	for name, byRecord := range topic.KeyDefaults {
		in.Sink.Defaults[dest.Take{From: dest.FromKey, Field: name}] = byRecord
	}
	for name, byRecord := range topic.ValueDefaults {
		in.Sink.Defaults[dest.Take{From: dest.FromValue, Field: name}] = byRecord
	}
	taken := func(name string, take dest.Take, f Field) *column {
		if f.Aliases != nil {
			in.Sink.Aliases[take] = f.Aliases
		}
		stored := func() string { return in.Sink.Table.Columns[in.take(take, f.Type)].Name }
		c := &column{name: name, member: membersOf(f, stored)}
		c.lookup = func() string { return fmt.Sprintf("%s::%s", stored(), cmp.Or(f.Declared, SQLType(f.Type))) }
		c.value = func() sql { return sqlf("%s", c.lookup()) }
		return c
	}
	for _, own := range []struct {
		name string
		part dest.Part
		kind row.Kind
	}{
		{timestampField, dest.FromTimestamp, row.Timestamp}, {partitionField, dest.FromPartition, row.Long},
		{offsetField, dest.FromOffset, row.Long}, {keyBytesField, dest.FromKeyBytes, row.Bytes},
	} {
		c := taken(own.name, dest.Take{From: own.part}, Field{Type: row.Type{Kind: own.kind}})
		c.hidden = true
		columns = append(columns, c)
	}
	columns = append(columns, &column{name: paneField, hidden: true, value: func() sql { return sqlf("pane") }})

	// A key that has one field is that field, as the keys of entities are.
	var parts []*column
	for _, f := range topic.Key {
		parts = append(parts, taken(f.Name, dest.Take{From: dest.FromKey, Field: f.Name}, f))
	}
	key := &column{name: keyField, hidden: true}
	key.member = func(name string) (*column, []string) { return pick(parts, name), namesOf(parts) }
	if len(parts) == 1 {
		key.value, key.lookup = parts[0].value, parts[0].lookup
	}
	columns = append(columns, key)

	for _, f := range topic.Value {
		if name := cmp.Or(f.Name, valueField); !slices.Contains(namesOf(columns), name) {
			columns = append(columns, taken(name, dest.Take{From: dest.FromValue, Field: f.Name}, f))
		}
	}
	return columns
}

// membersOf reads the members of a nested field from its JSON.
func membersOf(parent Field, json func() string) func(string) (*column, []string) {
	return func(name string) (*column, []string) {
		names := fieldNames(parent.Members)
		f := Field{Name: name, Type: row.Type{Kind: row.String}, Open: true}
		if at := match(names, name); at >= 0 {
			f = parent.Members[at]
		} else if !parent.Open {
			return nil, names
		}
		c := &column{name: f.Name, member: membersOf(f, func() string { return memberOf(f, json, "->") })}
		text := func() string {
			switch f.Type.Kind {
			case row.Record:
				return fmt.Sprintf("nullif(%s, 'null')", memberOf(f, json, "->"))
			case row.Bytes:
				return fmt.Sprintf("decode(%s, 'base64')", memberOf(f, json, "->>"))
			default:
				return castExactly("("+memberOf(f, json, "->>")+")", f)
			}
		}
		c.value = func() sql { return sqlf("%s", text()) }
		// Reading a date from text depends on the session, so it cannot be indexed.
		if f.Type.Kind < row.Date || f.Type.Kind == row.Decimal {
			c.lookup = text
		}
		return c, names
	}
}

// memberOf applies -> or ->> to find a nested field. Its default goes under what the record has.
// Joined to a JSON null it makes an array, in which the field is NULL, as it should be.
func memberOf(f Field, json func() string, operator string) string {
	if f.Default == "" {
		return json() + operator + memberKey(f, json)
	}
	defaults := literal(fmt.Sprintf("{%q:%s}", f.Name, f.Default)) // Avro's names need no escapes
	return fmt.Sprintf("(%s::jsonb || (%s))%scoalesce(%s, %s)", defaults, json(), operator, memberKey(f, json), literal(f.Name))
}

// memberKey is the name that a nested field has in a record: its own, or one from before it was renamed.
func memberKey(f Field, json func() string) string {
	if len(f.Aliases) == 0 {
		return literal(f.Name)
	}
	when := func(_ int, name string) string { return fmt.Sprintf(" WHEN %s ? %s THEN %[2]s", json(), literal(name)) }
	return "(CASE" + sqltext.Join(append([]string{f.Name}, f.Aliases...), "", when) + " END)"
}

// castExactly gives text a field's type, as strictly as a sink does at the top level. A cast
// alone would round a decimal and guess at a date; those are made to fail, and to say why.
func castExactly(text string, f Field) string {
	refuse := func(condition, why string) {
		text = fmt.Sprintf("(CASE WHEN %s THEN %s || ' %s' ELSE %[2]s END)", condition, text, why)
	}
	switch t := f.Type; {
	case t.Kind == row.Long: // JSON may write it as 1.0 or 1e3.
		text = fmt.Sprintf("trim_scale(%s::numeric)::text", text)
	case t.Kind == row.Decimal && t.Precision > 0:
		refuse(fmt.Sprintf("min_scale(%s::numeric) > %d", text, t.Scale), fmt.Sprintf("has more than %d decimal places", t.Scale))
	case t.Kind == row.Date || t.Kind == row.Timestamp || t.Kind == row.LocalTimestamp:
		refuse(text+" NOT LIKE '____-__-__%'", "is not in ISO 8601")
	}
	return text + "::" + cmp.Or(f.Declared, SQLType(f.Type))
}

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
	return xslices.Map(fields, func(f Field) string { return f.Name })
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
