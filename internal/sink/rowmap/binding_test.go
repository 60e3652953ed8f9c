package rowmap

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// described is a destination whose every table has the same columns.
type described struct {
	*memory
	table *dest.Table
}

func (d described) Describe(context.Context, dest.Name) (*dest.Table, error) { return d.table, nil }

// tableOf reads columns such as "id:int tags:text[]". The first is the primary key.
func tableOf(columns string) *dest.Table {
	types := map[string]row.Type{
		"int": {Kind: row.Long}, "serial": {Kind: row.Long}, "text": {Kind: row.String}, "interval": {Kind: row.String},
		"json": {Kind: row.Record}, "numeric": {Kind: row.Decimal, Precision: 8, Scale: 3}, "date": {Kind: row.Date},
		"time": {Kind: row.Time}, "timestamp": {Kind: row.LocalTimestamp}, "timestamptz": {Kind: row.Timestamp},
	}
	table := &dest.Table{Name: dest.Name{Table: "t"}}
	for column := range strings.FieldsSeq(columns) {
		name, sqlType, _ := strings.Cut(column, ":")
		c := dest.Column{Name: name, SQLType: sqlType, Type: types[sqlType], Generated: sqlType == "serial"}
		if item, isArray := strings.CutSuffix(sqlType, "[]"); isArray {
			c.Type = row.Type{Kind: row.String, Elem: new(types[item])}
		}
		table.Columns = append(table.Columns, c)
	}
	table.Keys = [][]string{{table.Columns[0].Name}}
	return table
}

// mapping is one JSON record on its way to table t. It wants the cells joined by |, with - for
// one that is absent, or else "park: " or "stop: " and a part of the error or its fix.
type mapping struct{ settings, columns, key, value, want string }

func (c mapping) check(t *testing.T) {
	t.Helper()
	text := "kafka: {brokers: 'k:1'}\nsinks: {s: {topics: t, format: json, key_format: json, " + c.settings + "}}"
	parsed, err := config.Parse("a.yaml", []byte(text), config.SinksSection, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	_, db := inMemory(config.ModeAppend)
	s := NewTables(parsed.Sinks[0], described{db, tableOf(c.columns)}, nil, dest.Name{})
	record := &kgo.Record{Topic: "t", Value: []byte(c.value)}
	if c.key != "" {
		record.Key = []byte(c.key)
	}
	b := NewBatch()
	var got string
	if err := s.NewMapper(nil, nil, nil).Add(t.Context(), b, record); err != nil {
		got = fmt.Sprintf("stop: %v; %s", err, health.FixOf(err))
		if health.KindOf(err) != health.Stop || len(b.entries) > 0 {
			t.Errorf("%+v: %v is no clean stop", c, err)
		}
	} else if e := &b.entries[0]; e.Bad != nil {
		got = "park: " + e.Bad.Error()
	} else {
		var cells []string
		for _, cell := range b.cellsOf(e) {
			text := string(b.bytes(cell))
			if !cell.filled() {
				text = map[span]string{{}: "-", null(): "NULL", unchanged(): "unchanged"}[cell]
			}
			cells = append(cells, text)
		}
		got = strings.Join(cells, "|")
	}
	kind, part, _ := strings.Cut(c.want, ": ")
	refused := kind == "park" || kind == "stop"
	if got != c.want && (!refused || !strings.HasPrefix(got, kind) || !strings.Contains(got, part)) {
		t.Errorf("%+v\ngot %s", c, got)
	}
}

func TestArrayLiterals(t *testing.T) {
	for _, c := range []mapping{
		{"", "v:text[]", "", `{"v":["a\"\\",null,"NULL",1,{"b":2}]}`, `{"a\"\\",NULL,"NULL","1","{\"b\":2}"}`},
		{"", "v:int[]", "", `{"v":[ [1, 2], [3, null] ]}`, `{{"1","2"},{"3",NULL}}`},
		{"", "v:json[]", "", `{"v":[[1],[]]}`, `{"[1]","[]"}`},
		{"", "v:int[]", "", `{"v":[[1],[2,3]]}`, "park: same length"},
		{"", "v:int[]", "", `{"v":[[1],[[2]]]}`, "park: same length"},
		{"", "v:int[]", "", `{"v":[null,[1]]}`, "park: same length"},
		{"", "v:int[]", "", `{"v":[[],[]]}`, "park: cannot be empty"},
		{"", "v:int[]", "", `{"v":[1.5]}`, "park: 64-bit integer"},
	} {
		c.check(t)
	}
}

func TestTimeUnits(t *testing.T) {
	unit := func(name string) string { return "time_units: {v: " + name + "}" }
	for _, c := range []mapping{
		{unit("seconds"), "v:timestamptz", "", `{"v":1702038600.1234569}`, "2023-12-08 12:30:00.123456"},
		{unit("seconds"), "v:timestamptz", "", `{"v":"2023-12-08T12:30:00Z"}`, "2023-12-08 12:30:00"},
		{unit("milliseconds"), "v:timestamp", "", `{"v":"1.7020386e12"}`, "2023-12-08 12:30:00"},
		{unit("nanoseconds"), "v:timestamp", "", `{"v":-1}`, "1969-12-31 23:59:59.999999"},
		{unit("seconds"), "v:date", "", `{"v":-1}`, "1969-12-31"},
		{unit("days"), "v:date", "", `{"v":19699}`, "2023-12-08"},
		{unit("seconds"), "v:time", "", `{"v":45001}`, "12:30:01"},
		{unit("milliseconds"), "v:interval", "", `{"v":1500}`, "1500000 microseconds"},
		{unit("seconds"), "v:int", "", `{"v":1702038600}`, "1702038600"},
		{unit("seconds"), "v:time", "", `{"v":1702038600}`, "park: not a time of day"},
		{unit("seconds"), "v:timestamp", "", `{"v":1702038600000}`, "park: in seconds, is outside the years"},
		{unit("seconds"), "v:timestamp", "", `{"v":18446744073710}`, "park: outside the years"},
		{unit("days"), "v:timestamp", "", `{"v":1e900}`, "park: outside the years"},
		{"time_units: {v: days, 't:v': seconds, 'u:v': days}", "v:date", "", `{"v":1}`, "1970-01-01"},
		{"mode: mirror, " + unit("days"), "v:date", `1`, `{"v":1}`, "1970-01-02"},
		{"", "v:timestamptz", "", `{"v":1702038600}`, `park: time_units: {"v": seconds}`},
		{"", "v:date", "", `{"v":"19699"}`, "park: time_units"},
		{"", "v:time", "", `{"v":1}`, "park: time_units"},
		{"", "v:interval", "", `{"v":1500}`, "park: time_units"},
		{"", "v:interval", "", `{"v":" 5000"}`, "park: time_units"},
		{"", "v:interval", "", `{"v":"0"}`, "0"},
		{unit("milliseconds"), "v:interval", "", `{"v":"5000"}`, "5000000 microseconds"},
	} {
		c.check(t)
	}
}

func TestPathsInJSON(t *testing.T) {
	const columns = "columns: [id, a.b]"
	for _, c := range []mapping{
		{columns, "id:int a_b:text", "", `{"id":1,"A":{"B":"x","c":2}}`, "1|x"},
		{columns, "id:int a.b:text", "", `{"id":1,"a.b":"own","a":{"b":"nested"}}`, "1|own"},
		{"", "id:int a.b:text", "", `{"id":1,"a.b":"own"}`, "1|own"},
		{columns, "id:int a_b:text", "", `{"id":1,"a":null}`, "1|NULL"},
		{columns, "id:int a_b:text", "", `{"id":1,"a":{}}`, "1|-"},
		{columns, "id:int a_b:text", `{"a":{"b":"key"}}`, `{"id":1}`, "1|key"},
		{columns, "id:int a_b:text", "", `{"id":1,"a":[{"b":1}]}`, "park: not an object"},
		{columns, "id:int a_b:text", "", `{"id":1,"a":{"b":1,"b":2}}`, "park: twice"},
		{"columns: [a.b.c.d]", "a_b_c_d:int", "", `{"a.b":{"x":1},"a":{"b.c":{"d":2}}}`, "2"},
		{"rename: {a.b: v}, time_units: {a.b: days}", "v:date a:json", "", `{"a":{"b":1}}`, `1970-01-02|{"b":1}`},
		{"rename: {a.b: v}", "v:int", "", `{"a":{"b":1,"c":2}}`, `stop: ["a"]`},
		{"mode: mirror, key: [a.id], columns: [v]", "a_id:int v:int", "", `{"a":{"id":7},"v":1}`, "7|1"},
	} {
		c.check(t)
	}
}

func event(after string) string { return `{"op":"u","source":{},"after":` + after + `}` }

func TestNoFieldIsDroppedUnasked(t *testing.T) {
	const debezium = "envelope: debezium, mode: mirror"
	for _, c := range []mapping{
		{"", "id:int", "", `{"id":1,"x":2,"y":3}`, `stop: no column for the fields ["x" "y"]`},
		{"columns: [id]", "id:int", `{"k":1}`, `{"id":1,"x":2}`, "1"},
		{"", "id:int", `{"k":1}`, `{"id":1}`, `stop: ["k"]`},
		{"mode: mirror, key: [id]", "id:int", `{"k":1}`, `{"id":1}`, `stop: ["k"]`},
		{"", "id:int", `"no field"`, `{"id":1}`, "1"},
		{"", "id:int", "", `{"x":1}`, "park: no field of the record has a column"},
		{"", "v:int id:serial", "", `{"v":1,"id":2}`, "stop: generates its column id"},
		{"columns: [v]", "v:int id:serial", "", `{"v":1,"id":2}`, "1|-"},
		{debezium, "id:int", `{"id":1}`, event(`{"id":1,"x":2}`), `stop: ["x"]`},
		{debezium + ", columns: [x]", "id:int", `{"id":1}`, event(`{"id":1,"x":2}`), `stop: ["x"]`},
	} {
		c.check(t)
	}
}

func TestDebeziumWithoutASchemaNeverGuesses(t *testing.T) {
	const precise, scale = "connector: {decimal_handling_mode: precise}", "connector: {decimal_scales: {v: 2}}"
	const others, connect = `connector: {decimal_scales: {"*": none}}`, "connector: {time_precision_mode: connect}"
	for _, c := range []struct{ settings, column, value, want string }{
		{precise, "numeric", `"bg=="`, `stop: decimal_scales: {"v": SCALE}`},
		{precise, "text", `"bg=="`, "stop: decimal_scales"},
		{"", "text", `"AeJA"`, "stop: decimal_scales"},
		{"", "numeric", `"1234"`, "stop: decimal_scales"},
		{"", "json", `["AJY="]`, "stop: decimal_scales"},
		{others, "numeric", `"1234"`, "stop: decimal_scales"},
		{others, "text", `"glad"`, "glad"},
		{"", "text", `"plain text"`, "plain text"},
		{"", "numeric", `"12.50"`, "12.5"},
		{"", "text", `{"scale":2,"value":"bg=="}`, "1.10"},
		{"connector: {decimal_handling_mode: string}", "numeric", `"1234"`, "1234"},
		{scale, "numeric", `"bg=="`, "1.1"},
		{scale, "text", `"bg=="`, "1.10"},
		{scale, "json", `["AJY=",null]`, "[1.50,null]"},
		{scale, "numeric[]", `["AJY="]`, `{"1.5"}`},
		{scale, "numeric", `"1.10"`, "park: not base64"},
		{"connector: {time_precision_mode: adaptive}", "timestamp", `1709209801000`, `stop: time_units: {"v": UNIT}`},
		{"", "interval", `1`, "stop: time_units"},
		{"time_units: {v: milliseconds}", "timestamp", `1709209801000`, "2024-02-29 12:30:01"},
		{"time_units: {v: days}", "timestamp", `19782`, "2024-02-29 00:00:00"},
		{connect, "timestamp", `1709209801000`, "2024-02-29 12:30:01"},
		{connect, "timestamp", `19782`, "stop: time_units"},
		{"", "date", `19782`, "2024-02-29"},
		{"columns: [v.a], rename: {v.a: v}", "text", `"{\"a\":\"glad\"}"`, "glad"},
		{"columns: [v.a], rename: {v.a: v}", "text", `"__debezium_unavailable_value"`, "unchanged"},
	} {
		want := c.want
		if !strings.Contains(want, ": ") {
			want = "1|" + want
		}
		settings := "envelope: debezium, mode: mirror, " + c.settings
		mapping{settings, "id:int v:" + c.column, `{"id":1}`, event(`{"v":` + c.value + `}`), want}.check(t)
	}
}

func TestDocumentsInATableOfTheUsers(t *testing.T) {
	for _, c := range []struct{ settings, columns, id, more, want string }{
		{"", "_id:text", `"ann"`, "", "ann"},
		{"", "_id:text", `7`, "", "7"},
		{"", "_id:text", `"7"`, "", "stop: string_ids: [t]"},
		{"", "_id:text", `"65e07a1f0000000000000001"`, "", "stop: _id_type"},
		{"", "_id:text", `"2024-02-29T12:30:01Z"`, "", "stop: _id_type"},
		{"", "_id:int", `"07"`, "", "stop: _id_type"},
		{"", "_id:text", `7`, `,"n":1`, `stop: ["n"]`},
		{"columns: [a.n, list]", "_id:int a_n:int list:int[]", `7`,
			`,"a":{"n":{"$numberLong":"8"}},"list":[{"$numberLong":"9"}]`, `7|8|{"9"}`},
	} {
		value := fmt.Sprintf(`{"op":"c","source":{"connector":"mongodb"},"after":%q}`, `{"_id":`+c.id+c.more+`}`)
		mapping{"envelope: debezium, mode: mirror, " + c.settings, c.columns, fmt.Sprintf(`{"id":%q}`, c.id), value, c.want}.check(t)
	}
}
