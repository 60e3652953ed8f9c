package triggers_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sqltext"
	"github.com/auditrelay/auditrelay/triggers"
)

// These tests compare and parse text. Those of internal/source/sqlserver run it.

func resolveForSQLServer(t *testing.T, ad string, edits ...func(ad *entity.Table)) *entity.Entity {
	t.Helper()
	tables := []*entity.Table{
		table("ad", "seller_id", "price", "views"), table("image", "ad_id"), table("seller", "rating", "logins"),
		table("sku", "it's [odd]"), table("adLog", "ad", "logged"),
	}
	for _, t := range tables {
		for _, c := range t.Columns {
			c.SQLType = "int"
		}
	}
	text := entity.Column{Type: row.Type{Kind: row.String}, SQLType: "varchar", Loose: true, NotNull: true, Collation: entity.TableName{Name: "Latin1_General_CI_AS"}}
	*tables[2].Columns[1] = entity.Column{Name: "rating", Type: row.Type{Kind: row.Double}, SQLType: "float", Opaque: true}
	text.Name = "id"
	*tables[3].Columns[0] = text
	tables[4].Columns[0].Identity, tables[4].Columns[0].Defaulted = true, true
	text.Name = "ad"
	*tables[4].Columns[1] = text
	*tables[4].Columns[2] = entity.Column{Name: "logged", Type: row.Type{Kind: row.LocalTimestamp}, SQLType: "datetime"}
	for _, edit := range edits {
		edit(tables[0])
	}
	cfg := must(config.Parse("test.yaml", []byte("entities: {ad: {"+ad+"}}"), config.EntitiesSection, os.LookupEnv, nil))(t)
	catalog := &entity.Catalog{SearchPath: []string{"shop"}, OwnSchema: "auditrelay", Tables: tables, Dialect: sqltext.TSQL}
	return must(entity.Resolve(cfg.Entities[0], "", catalog))(t)
}

func TestSQLServerScripts(t *testing.T) {
	t.Parallel()
	batches := map[string]string{}
	install := func(role string, prune bool, ad string) string {
		s, e := triggers.SQLServer{Name: "auditrelay", Role: role}, resolveForSQLServer(t, ad)
		for _, trigger := range must(s.Watch(e))(t) {
			batches[ad+": "+trigger.Name.Name] = trigger.Body // in the script it is a string
		}
		return must(s.InstallScript([]*entity.Entity{e}, prune))(t)
	}
	for name, script := range map[string]string{
		"nested.sql": install("relay", false, `table: ad, ignore: [views], audit: {keep: 7d},
			children: {images: {table: image, join: {ad_id: id}}},
			lookups: {seller: {table: seller, columns: [rating], join: {id: seller_id}}}`),
		"text-key.sql":  install("", true, `table: sku, ignore: ["it's [odd]"]`),
		"adopted.sql":   install("", false, "table: ad, audit: {table: adLog, id: id, key: [ad], date: logged}"),
		"uninstall.sql": must(triggers.SQLServer{Name: "auditrelay"}.UninstallScript([]string{"ad"}))(t),
	} {
		// SQLFluff's grammar lacks this one option of ALTER TABLE.
		batches[name] = strings.ReplaceAll(script, "SET (LOCK_ESCALATION = DISABLE)", "SET (SYSTEM_VERSIONING = OFF)")
		path := filepath.Join("testdata", "sqlserver", name)
		if *update {
			if err := os.WriteFile(path, []byte(script), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if script != string(must(os.ReadFile(path))(t)) {
			t.Errorf("%s has changed; run `go test ./triggers -update` and review the difference", path)
		}
	}
	testenv.ParseTSQL(t, batches)
}

// Each file is as its release wrote it, and is never regenerated.
func TestSQLServerAcceptsEarlierReleases(t *testing.T) {
	accepts := func(file string, edits ...func(*entity.Table)) error {
		e := resolveForSQLServer(t, "table: ad, ignore: [views], audit: {table: shop.adAudit}", edits...)
		installed := must(os.ReadFile("testdata/sqlserver/" + file))(t)
		return must(triggers.SQLServer{Name: "auditrelay"}.Watch(e))(t)[0].Accepts(string(installed))
	}
	opaque := func(ad *entity.Table) { ad.Columns[2].Opaque = true }
	key := func(sqlType string) func(*entity.Table) {
		return func(ad *entity.Table) { ad.Columns[0].SQLType = sqlType }
	}
	if err := errors.Join(accepts("frozen-v1.sql"), accepts("frozen-v2.sql"), accepts("frozen-v2.sql", opaque, key("bigint"))); err != nil {
		t.Error(err)
	}
	if accepts("frozen-v1.sql", opaque) == nil {
		t.Error("a trigger that compares rows as JSON is accepted for a column that JSON cannot hold")
	}
	if accepts("frozen-v2.sql", key("uniqueidentifier")) == nil {
		t.Error("a trigger that logs only integers is accepted for a key of another type")
	}
}

func TestSQLServerOrigin(t *testing.T) {
	v1 := string(must(os.ReadFile("testdata/sqlserver/frozen-v1.sql"))(t))
	v2 := string(must(os.ReadFile("testdata/sqlserver/frozen-v2.sql"))(t))
	for _, c := range []struct {
		name, definition string
		want             triggers.Origin
	}{
		{"auditrelay_ad_ad_78a9e5", v1, triggers.Origin{Config: "auditrelay", Entity: "ad"}},
		{"auditrelay_ad_tag_ad_78a9e5", v1, triggers.Origin{Config: "auditrelay", Entity: "ad_tag"}},
		{"auditrelay_cut_shor_78a9e5ff", v1, triggers.Origin{Config: "auditrelay"}},
		{"renamed", strings.ReplaceAll(v2, "\n", "\r\n"), triggers.Origin{Config: "auditrelay", Entity: "ad", Guarded: true}},
		{"theirs", "CREATE TRIGGER theirs ON ad AFTER INSERT AS RETURN", triggers.Origin{}},
	} {
		if got := triggers.OriginOf(c.name, c.definition); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}

func TestSQLServerRefusesAnAuditTableForAnotherKey(t *testing.T) {
	e := resolveForSQLServer(t, "table: sku, audit: {table: adLog, id: id, key: [ad], date: logged}")
	*e.Audit.Existing.Columns[1] = entity.Column{Name: "ad", Type: row.Type{Kind: row.Long}, SQLType: "bigint"}
	_, err := triggers.SQLServer{Name: "auditrelay"}.InstallScript([]*entity.Entity{e}, false)
	if err == nil || !strings.Contains(err.Error(), "cannot hold the key") {
		t.Errorf("got %v", err)
	}
}

func TestSQLServerRefusesWhatSqlcmdWouldActOn(t *testing.T) {
	for _, name := range []string{"a$(b)", "a\nGO\nb", "a\n:r b"} {
		e := resolveForSQLServer(t, "table: ad", func(ad *entity.Table) {
			ad.Columns[0].Name, ad.PrimaryKey, ad.Unique = name, []string{name}, [][]string{{name}}
		})
		if _, err := (triggers.SQLServer{Name: "auditrelay"}).InstallScript([]*entity.Entity{e}, false); err == nil || !strings.Contains(err.Error(), "sqlcmd") {
			t.Errorf("a key named %q: %v", name, err)
		}
	}
}
