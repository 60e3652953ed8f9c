//go:build sqlserver

package chaos

import (
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// Each write fires no trigger and is made while nothing runs. The next run alone makes the topic whole.
func TestSQLServerUnloggedWritesAreRepaired(t *testing.T) {
	r := rig.At(t, testenv.SQLServerDatabase(t))
	db := sqlServerStore{t, testenv.OpenSQLServer(t, r.DatabaseURL), r.Name}
	db.exec(`CREATE TABLE ad (id int PRIMARY KEY); CREATE TABLE image (id int PRIMARY KEY, ad_id int NOT NULL);
		INSERT INTO ad VALUES (1); INSERT INTO image VALUES (10, 1)`)
	r.Configure("table: ad\nchildren: {images: {table: image, join: {ad_id: id}}}")
	r.Run(0, "triggers", "install")
	r.Run(0, "run", "--once")

	for _, write := range []func(){
		func() { db.exec("TRUNCATE TABLE image") },
		func() { testenv.BulkCopy(t, r.DatabaseURL, "ad", []string{"id"}, []any{2}) },
	} {
		write()
		r.Run(3, "verify", "ad")
		r.Run(0, "run", "--once")
		r.Run(0, "verify", "ad")
	}
}

// A row with a nullable join column may come with no audit row, so one more of them is no sign.
func TestSQLServerUnaccountedWritesAreCompared(t *testing.T) {
	r := rig.At(t, testenv.SQLServerDatabase(t))
	db := sqlServerStore{t, testenv.OpenSQLServer(t, r.DatabaseURL), r.Name}
	db.exec(`CREATE TABLE ad (id int PRIMARY KEY); CREATE TABLE image (id int PRIMARY KEY, ad_id int);
		INSERT INTO ad VALUES (1); INSERT INTO image VALUES (10, 1), (20, 1)`)
	r.Configure("table: ad\ncompare_interval: 1ms\nchildren: {images: {table: image, join: {ad_id: id}}}")
	r.Run(0, "triggers", "install")
	r.Run(0, "run", "--once")

	testenv.BulkCopy(t, r.DatabaseURL, "image", []string{"id", "ad_id"}, []any{15, 1})
	r.Run(3, "verify", "ad")
	r.Run(0, "run", "--once")
	r.Run(0, "verify", "ad")

	testenv.BulkCopy(t, r.DatabaseURL, "image", []string{"id", "ad_id"}, []any{16, 1})
	p := r.Start("run")
	p.AwaitLog("cannot be ruled out")
	if status := r.Run(0, "status").Stdout(); strings.Contains(status, "repair") {
		t.Errorf("a comparison counts as a pending repair:\n%s", status)
	}
	p.AwaitLog("compared the topic with the database")
	r.Run(0, "verify", "ad")
}
