package compile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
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
	at := slices.Index(in.Feed.Takes, take)
	if at < 0 {
		at = len(in.Feed.Takes)
		in.Feed.Takes = append(in.Feed.Takes, take)
		column := dest.Column{Name: fmt.Sprintf("c%d", at+1), Type: t, SQLType: baseType(t.Kind)}
		in.Feed.Table.Columns = append(in.Feed.Table.Columns, column)
	}
	return at
}

// columns lists what a topic offers. Nothing is taken from its records until it is used.
func (in *Input) columns(topic *Topic) (columns []*column) {
	in.Feed.KeyFormat = topic.KeyFormat
	in.Feed.KeyByValue = topic.KeyByValue
	in.Feed.Aliases = map[dest.Take][]string{}
	in.Feed.Defaults = map[dest.Take]map[string]string{}
	for name, byRecord := range topic.KeyDefaults {
		in.Feed.Defaults[dest.Take{From: dest.FromKey, Field: name}] = byRecord
	}
	for name, byRecord := range topic.ValueDefaults {
		in.Feed.Defaults[dest.Take{From: dest.FromValue, Field: name}] = byRecord
	}
	taken := func(name string, take dest.Take, f Field) *column {
		if f.Aliases != nil {
			in.Feed.Aliases[take] = f.Aliases
		}
		stored := func() string { return in.Feed.Table.Columns[in.take(take, f.Type)].Name }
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
	cases := "CASE"
	for _, name := range append([]string{f.Name}, f.Aliases...) {
		cases += fmt.Sprintf(" WHEN %s ? %s THEN %[2]s", json(), literal(name))
	}
	return "(" + cases + " END)"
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
