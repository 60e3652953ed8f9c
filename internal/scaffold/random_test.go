package scaffold

import (
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
)

func identifiers(least, most int) *rapid.Generator[[]string] {
	awkward := rapid.SampledFrom([]string{
		"id", "ID", "ad", "Ad", "ad_id", "ad_image", "image", "position", "password", "adaudit", "adAuditId", "auditdate",
		"no", "null", "~", "<<", "1", "1e3", "a b", " ", "a.b", "a,b", `"`, `"id"`, "'", "${HOME}", "$${", "$", "a\nb: c", "# x",
		"- x", "*a", "!a", "x desc", "%s", `\`, "größe", "広告", "\u2028", "\u0085", "\uFEFF", "auditrelay_state",
	})
	return rapid.SliceOfNDistinct(rapid.OneOf(awkward, awkward, rapid.StringN(1, 20, 63)), least, most, rapid.ID)
}

func randomCatalog(t *rapid.T) *entity.Catalog {
	catalog := catalogOf()
	for i, name := range identifiers(1, 7).Draw(t, "tables") {
		schema := rapid.SampledFrom([]string{"public", "public", `Old "Shop".`}).Draw(t, "schema")
		table := &entity.Table{Name: entity.TableName{Schema: schema, Name: name}}
		columns := identifiers(1, 4).Draw(t, "columns")
		keyLength := rapid.IntRange(max(0, 1-i), min(2, len(columns))).Draw(t, "key")
		for j, column := range columns {
			notNull := j < keyLength || rapid.IntRange(0, 3).Draw(t, "null") < 3
			table.Columns = append(table.Columns, &entity.Column{Name: column, Type: row.Type{Kind: row.Long}, NotNull: notNull})
		}
		if keyLength > 0 {
			table.PrimaryKey, table.Unique = columns[:keyLength], [][]string{columns[:keyLength]}
		}
		table.Partition = rapid.IntRange(0, 9).Draw(t, "partition") == 9
		catalog.Tables = append(catalog.Tables, table)
	}
	for _, from := range catalog.Tables {
		for _, to := range rapid.SliceOfN(rapid.SampledFrom(catalog.Tables), 0, 3).Draw(t, "targets") {
			if n := len(to.PrimaryKey); n > 0 && n <= len(from.Columns) {
				columns := rapid.Permutation(entity.Names(from.Columns)).Draw(t, "foreign key")[:n]
				from.ForeignKeys = append(from.ForeignKeys, entity.ForeignKey{Columns: columns, Table: to.Name, References: to.PrimaryKey})
			}
		}
	}
	return catalog
}

func TestAnySchemaGivesAWorkingConfig(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1") // a valid number; -rapid.seed tries others
	}
	rapid.Check(t, func(t *rapid.T) {
		catalog := randomCatalog(t)
		drafts, err := newDrafts(catalog, []string{catalog.Tables[0].Name.String()}, "")
		if err != nil {
			t.Fatal(err)
		}
		text := switchOn(write(drafts, Options{Name: "auditrelay"}))
		entities, err := resolve(text, catalog, Options{})
		if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		compare(t, drafts[0].root, entities[0].Root, drafts[0].key)
	})
}

// compare checks that the text meant what was planned.
func compare(t *rapid.T, planned *node, got *entity.Node, key []string) {
	var columns []string
	for _, c := range planned.table.Columns {
		if planned.leftOut(c) == "" || slices.Contains(key, c.Name) {
			columns = append(columns, c.Name)
		}
	}
	if got.Table != planned.table || !slices.Equal(entity.Names(got.Columns), columns) ||
		!slices.Equal(entity.Names(got.Inner()), planned.join.inner) || !slices.Equal(entity.Names(got.Outer()), planned.join.outer) {
		t.Fatalf("planned %+v, got %+v", planned, got)
	}
	if got.Parent != nil && (got.Table.Partition || got.Parent.Link && got.Parent.Table.Partition) {
		t.Fatalf("%s uses a partition", got.Path)
	}
	for _, nested := range planned.nested {
		i := slices.IndexFunc(got.Nested, func(n *entity.Node) bool { return n.Name == nested.name })
		if i < 0 {
			t.Fatalf("%+v is missing", nested)
		}
		compare(t, nested, got.Nested[i], nil)
	}
}
