// Package rig drives the real binary against real servers, as a user would. It
// uses none of the product's code, so that it cannot share a mistake with it.
package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// Rig is one database and one config, with topics that no other test uses.
type Rig struct {
	T    testing.TB
	Name string // the config's name, and the prefix of its topics
	Dir  string // where commands run
	DB   *pgxpool.Pool

	// What the product is told. Change them before Configure to put a proxy or a
	// private server in between.
	DatabaseURL string
	Brokers     []string
	RegistryURL string
	Env         []string // more variables for the product, as NAME=value

	binary string // "" for the one under test
}

// New returns a rig on the shared servers.
func New(t testing.TB) *Rig { return On(t, testenv.Database(t)) }

// On returns a rig on the given database.
func On(t testing.TB, databaseURL string) *Rig {
	t.Helper()
	r := At(t, databaseURL)
	r.connect()
	return r
}

// Elsewhere returns a rig with the same config, and so the same topics, on another database.
func (r *Rig) Elsewhere(databaseURL string) *Rig {
	r.T.Helper()
	other := *r
	other.DatabaseURL = databaseURL
	other.connect()
	return &other
}

func (r *Rig) connect() {
	r.T.Helper()
	// The audit tables are in the schema of the config's name.
	db, err := pgxpool.New(context.Background(), r.DatabaseURL+"&pool_max_conns=24&search_path=public,"+r.Name+",auditrelay")
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(db.Close)
	r.DB = db
}

// At returns a rig with no DB, for a database that the test connects to by itself.
func At(t testing.TB, databaseURL string) *Rig {
	t.Helper()
	return &Rig{
		T: t, Name: testenv.Name(t), Dir: t.TempDir(),
		DatabaseURL: databaseURL, Brokers: testenv.Brokers(t), RegistryURL: testenv.Registry(t),
	}
}

// Topics returns the topics setting of an entity, in three partitions: NAME.ad,
// NAME.ad.audit and NAME.ad.dead-letters.
func (r *Rig) Topics(entity string) string {
	return fmt.Sprintf("topics: {public: %[1]s, audit: %[1]s.audit, dead_letters: %[1]s.dead-letters, partitions: 3}", r.Topic(entity))
}

// Topic returns the full name of a topic such as "ad" or "ad.audit".
func (r *Rig) Topic(name string) string { return r.Name + "." + name }

// Configure writes auditrelay.yaml with one entity, ad. Its settings are YAML at
// the left margin; tabs before a line are dropped.
func (r *Rig) Configure(settings string) {
	text := "entities:\n  ad:\n    " + r.Topics("ad") + "\n"
	for line := range strings.Lines(settings) {
		text += "    " + strings.TrimLeft(line, "\t")
	}
	r.ConfigureAll(text)
}

// ConfigureAll writes auditrelay.yaml, adding those of the sections name, source,
// kafka, registry and http that the text lacks.
func (r *Rig) ConfigureAll(text string) {
	r.T.Helper()
	for section, value := range map[string]string{
		"name":     r.Name,
		"source":   `{url: "${DATABASE_URL}"}`,
		"kafka":    fmt.Sprintf("{brokers: %q}", strings.Join(r.Brokers, ",")),
		"registry": fmt.Sprintf("{url: %q}", r.RegistryURL),
		"http":     "{listen: off}",
	} {
		if !strings.Contains("\n"+text, "\n"+section+":") {
			text += "\n" + section + ": " + value + "\n"
		}
	}
	if err := os.WriteFile(filepath.Join(r.Dir, "auditrelay.yaml"), []byte(text), 0o600); err != nil {
		r.T.Fatal(err)
	}
}

// Exec runs SQL, which may hold several statements if it has no arguments.
func (r *Rig) Exec(sql string, args ...any) {
	r.T.Helper()
	if _, err := r.DB.Exec(context.Background(), sql, args...); err != nil {
		r.T.Fatalf("%s: %v", sql, err)
	}
}

// Begin opens a transaction and runs SQL in it. It is rolled back when the test
// ends, unless it was committed.
func (r *Rig) Begin(sql string) pgx.Tx {
	r.T.Helper()
	tx, err := r.DB.Begin(context.Background())
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	if _, err := tx.Exec(context.Background(), sql); err != nil {
		r.T.Fatalf("%s: %v", sql, err)
	}
	return tx
}

// Column returns the one column of a query.
func Column[T any](r *Rig, sql string, args ...any) []T {
	r.T.Helper()
	rows, _ := r.DB.Query(context.Background(), sql, args...) // CollectRows reports its error
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		r.T.Fatalf("%s: %v", sql, err)
	}
	return values
}
