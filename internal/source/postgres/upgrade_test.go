package postgres_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

// frozen returns the script of a release. Migrations and binaries are deployed apart, so it is never updated.
func frozen(t testing.TB, version int) string {
	script, err := os.ReadFile(filepath.Join(testenv.Root(t), "triggers", "testdata", fmt.Sprintf("frozen-v%d.sql", version)))
	st.Must(t, err)
	return string(script)
}

func TestFrozenScriptsAreAccepted(t *testing.T) {
	t.Parallel()
	for version, schema := range map[int]string{1: "public", 2: "auditrelay"} {
		for name, lineEnd := range map[string]string{"as printed": "\n", "checked out on Windows": "\r\n"} {
			t.Run(fmt.Sprint(version, " ", name), func(t *testing.T) {
				t.Parallel()
				d := newShop(t)
				d.psql(strings.ReplaceAll(frozen(t, version), "\n", lineEnd))
				e := d.Source(st.Ad).Entity()
				e.Layout()
				d.Exec("UPDATE ad SET title = 'new' WHERE id = 3", "UPDATE seller SET name = 'Anna'")
				e.WantLogged("1", "2", "3")
				st.Equal(t, "the audit table's schema after an install", e.Source.Install().Audit.Table.Schema, schema)
			})
		}
	}
}

func TestNotesOfVersionTwoAreRead(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	d.psql(frozen(t, 2))
	d.Exec("ALTER TABLE ad RENAME id TO code", "UPDATE ad SET title = 'new' WHERE code = 3")
	e := d.Source(st.Ad).Entity()
	e.Layout()
	st.Equal(t, "the key's field", e.Key[0].Name, "id")
	e.WantLogged("3")
}

func TestUpgradeUnderLiveWrites(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	role, login := d.role()
	d.psql(frozen(t, 1))
	d.Exec("GRANT ALL ON ALL TABLES IN SCHEMA public TO "+role, "GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO "+role)
	e := d.Source(st.Ad, at(login)).Entity()
	e.Layout()
	wantFinding(t, e.Findings(), health.Warning, "of an earlier release")

	// A transaction that stays open shows that the upgrade locks none of the application's tables.
	open := d.Begin("INSERT INTO ad VALUES (5)")
	const writers, first = 3, 1000
	var writing errgroup.Group
	written, upgraded := make([]int, writers), make(chan struct{})
	for w := range writers {
		session := d.Connect()
		writing.Go(func() error {
			for after := 0; after < 50; written[w]++ {
				if err := session.Try(fmt.Sprintf("INSERT INTO ad VALUES (%d)", first+written[w]*writers+w)); err != nil {
					return err
				}
				select {
				case <-upgraded:
					after++
				default:
				}
			}
			return nil
		})
	}
	d.Install(st.Ad)
	close(upgraded)
	st.Must(t, writing.Wait())
	open.Exec("INSERT INTO ad VALUES (6)", "COMMIT")

	st.Equal(t, "audit rows", len(e.Logged()), 2+written[0]+written[1]+written[2])
	st.Equal(t, "ads with no audit row", d.value("SELECT count(*) FROM ad WHERE id > 4 AND id NOT IN (SELECT adid FROM public.adaudit)"), "0")
	st.Equal(t, "lastval", d.value("CREATE SEQUENCE mine START 77; SELECT nextval('mine'); UPDATE ad SET title = 'x' WHERE id = 1; SELECT lastval()"), "77")
	for _, f := range e.Reopen().Findings() {
		st.Equal(t, "with the grants of before, "+f.Message, f.Level, health.OK)
	}
}

func TestAScriptLeavesOtherEntitiesAlone(t *testing.T) {
	t.Parallel()
	for _, version := range []int{1, 2} {
		d := newShop(t)
		d.psql(frozen(t, version))
		ad := d.Source(st.Ad).Entity()
		layout := ad.Layout()
		// Its name starts like the other's, and it watches one of the same tables.
		second := d.Install("ad_image: {table: image}")
		st.Equal(t, "the first team's layout", ad.Layout(), layout)
		fix := wantFinding(t, advise(t, second), health.Warning, "does not read the triggers of entity ad on ")
		st.Equal(t, "the fix", strings.Contains(fix, "triggers uninstall ad`"), true)
		other := d.Install("item: {table: image}", func(c *config.Config) { c.Name = "other" })

		uninstall := func(name string) {
			script, err := second.Source.UninstallScript([]string{name})
			st.Must(t, err)
			d.psql(script)
		}
		const left = "SELECT string_agg(DISTINCT substring(proname FROM '^(auditrelay_ad_image_image|auditrelay_ad_ad|other)'), ' ') FROM pg_proc"
		uninstall("ad_image")
		st.Equal(t, "functions after an uninstall", d.value(left), "auditrelay_ad_ad other")
		st.Equal(t, "the first team's layout", ad.Layout(), layout)

		if version == 1 {
			uninstall("ad")
			second.Source.Install()
		} else {
			script, err := second.Source.InstallScript([]*entity.Entity{second.Entity.Entity}, true)
			st.Must(t, err)
			d.psql(script)
		}
		st.Equal(t, "functions in the end", d.value(left), "auditrelay_ad_image_image other")
		st.Equal(t, "the first team's shared function", d.value("SELECT count(*) FROM pg_proc WHERE proname = 'auditrelay_ad_columns'"), "0")
		other.Layout()
	}
}
