package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// The tour runs as it is, on the shared servers and under names of its own.
func TestTheSearchTourFindsAnAdByItsNewTitle(t *testing.T) {
	t.Parallel()
	r := marketplace(t)
	r.Exec(read(t, example(t, "marketplace", "data.sql")))
	server := testenv.OpenSearch(t)
	names := strings.NewReplacer("  ad:\n", "  ad:\n    "+r.Topics("ad")+"\n", "[ad]", "["+r.Topic("ad")+"]", "index: ads", "index: "+r.Name)
	config := "name: " + r.Name + "\n" + names.Replace(read(t, example(t, "search", "auditrelay.yaml")))
	must(t, os.WriteFile(filepath.Join(r.Dir, "auditrelay.yaml"), []byte(config), 0o600))
	must(t, os.Symlink(rig.Binary(), filepath.Join(r.Dir, "auditrelay")))

	tour := exec.CommandContext(t.Context(), example(t, "search", "tour"), server+"/"+r.Name)
	tour.Dir = r.Dir
	tour.Env = append(append(os.Environ(), r.Env...), "DATABASE_URL="+r.DatabaseURL, "SEARCH_URL="+strings.Replace(server, "http", "opensearch", 1),
		"PATH="+r.Dir+":"+testenv.Tool(t, "postgres")+":"+os.Getenv("PATH"))
	out, err := tour.CombinedOutput()
	const verified = "Checked 200 keys: 0 missing, 0 stale, 0 extra."
	if text := string(out); err != nil || !strings.Contains(text, `"title" : "Yellow submarine"`) || strings.Count(text, verified) != 2 {
		t.Errorf("%v\n%s", err, text)
	}
}
