//go:build sqlserver

package chaos

import (
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// After each migration a write goes unlogged, and a new script alone makes the topic whole.
func TestSQLServerMigrationsAreRepaired(t *testing.T) {
	r := rig.At(t, testenv.SQLServerDatabase(t))
	db := sqlServerStore{t, testenv.OpenSQLServer(t, r.DatabaseURL), r.Name}
	db.exec(`CREATE TABLE ad (id int PRIMARY KEY); CREATE TABLE image (id int PRIMARY KEY, ad_id int, version int);
		INSERT INTO ad VALUES (1); INSERT INTO image VALUES (10, 1, 0)`)
	configure := func(join string) {
		r.Configure("table: ad\nchildren: {images: {table: image, columns: [version], join: {" + join + ": id}}}")
	}
	configure("ad_id")
	r.Run(0, "triggers", "install")
	r.Run(0, "run", "--once")

	configure("owner")
	for _, migration := range []string{"EXEC sp_rename 'dbo.image.ad_id', 'owner', 'COLUMN'", "DROP TABLE [" + r.Name + "].adAudit"} {
		db.exec(migration)
		db.exec("UPDATE image SET version = version + 1")
		r.Run(0, "triggers", "install")
		r.Run(0, "run", "--once")
		r.Run(0, "verify", "ad")
	}
}
