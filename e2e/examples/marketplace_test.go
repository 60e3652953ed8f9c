// Package examples tests what a newcomer runs first: the demo and examples/.
package examples

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

var update = flag.Bool("update", false, "rewrite the generated files in examples/marketplace")

func TestMain(m *testing.M) { os.Exit(rig.MainOnRelease(m)) }

func example(t *testing.T, path ...string) string {
	return filepath.Join(testenv.Root(t), "examples", filepath.Join(path...))
}

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	must(t, err)
	return string(b)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// marketplace returns a rig with the example's tables and the variables of its config.
func marketplace(t *testing.T) *rig.Rig {
	r := rig.New(t)
	r.Exec(read(t, example(t, "marketplace", "schema.sql")))
	r.Env = []string{"KAFKA_BROKERS=" + strings.Join(r.Brokers, ","), "REGISTRY_URL=" + r.RegistryURL}
	return r
}

func TestGeneratedFilesAreCurrent(t *testing.T) {
	r := marketplace(t)
	config := example(t, "marketplace", "auditrelay.yaml")
	files := map[string]string{"triggers.sql": r.Run(0, "triggers", "print", "-c", config).Stdout()}
	r.Run(0, "schemas", "print", "--dir", "schemas", "-c", config)
	for _, name := range []string{"Ad", "AdKey", "AdAudit", "AdAuditKey"} {
		path := filepath.Join("schemas", name+".avsc")
		files[path] = read(t, filepath.Join(r.Dir, path))
	}

	for name, want := range files {
		path := example(t, "marketplace", name)
		if *update {
			must(t, os.WriteFile(path, []byte(want), 0o644))
		}
		if read(t, path) != want {
			t.Errorf("%s is out of date: go test ./e2e/examples -run Generated -update", name)
		}
	}

	r.Exec(read(t, example(t, "marketplace", "triggers.sql")))
	r.Exec(`INSERT INTO ad (ad_id, title) VALUES (7, 'Van')`)
	r.Exec(`UPDATE ad SET view_count = 1`)
	if logged := rig.Column[int64](r, `SELECT adId FROM adAudit`); len(logged) != 1 || logged[0] != 7 {
		t.Errorf("triggers.sql logged %v for a new ad and a view of it, want [7]", logged)
	}
}
