package sqlserver

import (
	"errors"
	"flag"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// unconnected is for the statements that can be made without a server.
func unconnected() *Database {
	d := &Database{dialect: dialect{
		offsets: dest.Name{Schema: "shop", Table: "auditrelay_offsets"}, letters: dest.Name{Schema: "shop", Table: "auditrelay_dead_letters"},
	}}
	d.Ledger = d.newLedger("orders")
	return d
}

func described(name string, t catalogType) dest.Column {
	c := dest.Column{Name: name}
	c.SQLType, c.Type = t.describe()
	return c
}

// batches returns every kind of T-SQL that the package sends.
func batches(t *testing.T) map[string]string {
	d, ctx := unconnected(), t.Context()
	fresh := &dest.Table{Name: dest.Name{Schema: "shop", Table: "o'rders"}, Keys: [][]string{{"string", "bytes", "long"}}}
	for kind := row.Bool; kind <= row.Record; kind++ {
		if kind != row.Array {
			fresh.Columns = append(fresh.Columns, dest.Column{Name: kind.String(), Type: row.Type{Kind: kind, Precision: 12, Scale: 2}})
		}
	}
	letters, _ := d.selectLetters(nil, 0, 1)
	rowLetters, _ := d.selectLetters([][]byte{{1}, {2}}, 0, 1)
	all := map[string]string{
		"guard": sessionSettings, "offsets table": d.Setup()[0], "letters table": d.Setup()[1], "create": d.Create(fresh), "add column": d.AddColumn(fresh.Name, fresh.Columns[0]),
		"find": findTable, "columns": describeColumns, "keys": describeKeys, "openjson": tryOpenJSON, "inspect": inspect,
		"row security": inspectRowSecurity(),
		"row letters":  rowLetters,
		"offsets":      d.OffsetsSQL, "letters": letters, "parked": d.ParkedSQL, "live letters": d.LiveSQL,
	}
	c := []dest.Column{
		described("sku", catalogType{family: "varchar", bytes: 8, collation: "Polish_CI_AS"}),
		described("hash", catalogType{family: "varbinary", bytes: 16}),
		described("shop", catalogType{family: "nchar", bytes: 4, collation: "Polish_CI_AS"}),
		described("amount", catalogType{family: "int"}),
		described("total", catalogType{family: "decimal", precision: 12, scale: 2}),
		described("at", catalogType{family: "datetimeoffset", scale: 3}),
		described("old", catalogType{family: "datetime"}),
		described("note", catalogType{family: "nvarchar", bytes: -1, collation: "Polish_CI_AS"}),
	}
	table, cells := &dest.Table{Name: fresh.Name}, []string{"ż", "a", "a", "1", "1.5", "2024-01-01 00:00:00", "2024-01-01 00:00:00", `"`}
	for name, do := range map[string]func(*batch) error{
		"advance": func(b *batch) error { return b.Advance(ctx, []dest.Move{{From: dest.Nowhere}, {From: 7}}) },
		"append":  func(b *batch) error { return b.Append(ctx, table, desttest.Rows(c, cells)) },
		"upsert": func(b *batch) error {
			return b.Upsert(ctx, table, []string{"hash", "shop"}, desttest.Rows(c[1:4], cells[1:4]), c[7:])
		},
		"check types": func(b *batch) error {
			amount := dest.Column{Name: "o'clock", SQLType: "int", Declared: "56/4/10/0/"}
			typed := &dest.Table{Name: table.Name, Columns: []dest.Column{amount}}
			return errors.Join(b.CheckTypes(ctx, typed), b.Append(ctx, typed, desttest.Rows(typed.Columns, []string{"1"})))
		},
		"delete": func(b *batch) error {
			b.expectNoLive()
			return b.Delete(ctx, table, desttest.Rows(c[:1], []string{"a"}))
		},
		"retry": func(b *batch) error {
			return errors.Join(b.Unpark(ctx, dest.Letter{ID: 1}), b.Park(ctx, []dest.Letter{{RowKey: []byte{1}}}),
				b.Supersede(ctx, func() [][]byte { return [][]byte{{1}} }))
		},
	} {
		b := d.newBatch()
		if err := do(b); err != nil {
			t.Fatal(err)
		}
		all[name] = b.text()
	}
	return all
}

func TestBatchesAreAsReviewedAndParse(t *testing.T) {
	t.Parallel()
	checkBatches(t, "testdata/batches.sql", batches(t))
}

func TestReadsAreAsReviewedAndParse(t *testing.T) {
	t.Parallel()
	c := []dest.Column{
		described("sku", catalogType{family: "varchar", bytes: 8, collation: "Polish_CI_AS"}),
		described("hash", catalogType{family: "varbinary", bytes: 16}),
		described("shop", catalogType{family: "nchar", bytes: 4, collation: "Polish_CI_AS"}),
		described("at", catalogType{family: "datetimeoffset", scale: 3}),
		described("cash", catalogType{family: "money"}),
		described("old", catalogType{family: "datetime"}),
		described("doc", catalogType{family: "xml"}),
	}
	table := &dest.Table{Name: dest.Name{Schema: "shop", Table: "orders"}}
	rows := desttest.Rows(c, []string{"ż", "a", "a", "2024-01-01 00:00:00", "1.5", "2024-01-01 00:00:00", "<a/>"})
	first, _ := selectKeys(table, c[:5], nil, 10)
	next, _ := selectKeys(table, c[:4], rows.Row(0), 10)
	checkBatches(t, "testdata/reads.sql", map[string]string{
		"compare": unconnected().newBatch().selectMatches(table, rows, 1), "first keys": first, "next keys": next,
	})
	desttest.WantNoKeyForm(t, unconnected(), "2024-01-01 00:00:00.0001", c[3], c[5], c[6])
	desttest.WantNoKeyForm(t, unconnected(), "2024-01-01 00:00:00.001", c[5])
}

func checkBatches(t *testing.T, path string, all map[string]string) {
	var got strings.Builder
	for _, name := range slices.Sorted(maps.Keys(all)) {
		got.WriteString("-- " + name + "\n" + all[name] + "\nGO\n")
	}
	if *update {
		if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want, err := os.ReadFile(path); err != nil || string(want) != got.String() {
		t.Errorf("%s has changed (%v); run `go test ./internal/dest/sqlserver -update` and review the difference", path, err)
	}
	testenv.ParseTSQL(t, all)
}

func TestRowsTravelAsParameters(t *testing.T) {
	t.Parallel()
	columns := []dest.Column{described("a", catalogType{family: "nvarchar", bytes: -1}), described("b", catalogType{family: "varbinary", bytes: -1})}
	b, table := unconnected().newBatch(), &dest.Table{Name: dest.Name{Table: "t"}}
	rows := desttest.Rows(columns, []string{"ż\"\\\x00\n", "\x00\xff"}, []string{desttest.Null, ""})
	err := b.Append(t.Context(), table, rows)
	if want := []any{"orders", mssql.NVarCharMax(`[["ż\"\\\u0000\u000a",[1,2]],[null,[3,0]]]`), []byte{0, 255}}; err != nil || !reflect.DeepEqual(b.args, want) {
		t.Fatalf("got %q, %v", b.args, err)
	}
	for range 2100 {
		err = b.Append(t.Context(), table, rows)
	}
	if err == nil || health.KindOf(err) != health.Park || len(b.args) > 2098 {
		t.Errorf("with %d parameters: %v", len(b.args), err)
	}
}

func TestErrorsAreSorted(t *testing.T) {
	t.Parallel()
	for want, replies := range map[health.Kind][][]int32{
		health.Park: {{2627, 3621}, {2628}, {547}, {8115}, {9400}, {50000}, {lostCharacters}, {33504}},
		health.Stop: {{18456}, {229}, {544}, {filtered}},
		health.Wait: {{4060, 18456}, {1205}, {1222}, {3906}, {9002}, {40613}, {208}, {moved}, {retyped}},
	} {
		for _, numbers := range replies {
			reply := mssql.Error{Number: numbers[len(numbers)-1]}
			for _, n := range numbers {
				reply.All = append(reply.All, mssql.Error{Number: n})
			}
			if got := health.KindOf(unconnected().classify(reply)); got != want {
				t.Errorf("errors %v are of kind %d, want %d", numbers, got, want)
			}
		}
	}
}
