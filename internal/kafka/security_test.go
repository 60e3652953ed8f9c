package kafka

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

// A client that is made anywhere else would lack TLS and SASL, and only a secured
// cluster would notice.
func TestOnePlaceMakesClients(t *testing.T) {
	root := os.DirFS(testenv.Root(t))
	var places []string
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{"bench", "e2e", "examples", "internal/dev/testenv"}, path) || path != "." && path[0] == '.' && entry.IsDir() {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(root, path)
		for range strings.Count(string(text), "kgo.NewClient(") {
			places = append(places, path)
		}
		return err
	})
	if err != nil || !slices.Equal(places, []string{"internal/kafka/cluster.go"}) {
		t.Errorf("clients are made in %q: %v", places, err)
	}
}

// A load balancer in front of a broker that restarts hangs up just as a broker of
// the other protocol does.
func TestHangingUpIsNotBlamedOnTheSettings(t *testing.T) {
	t.Parallel()
	link := testenv.Proxy(t, testenv.Brokers(t)[0])
	link.Refuse()
	for _, settings := range []*config.TLS{nil, {}} {
		c, err := New("test", config.Kafka{Brokers: []string{link.Addr()}, TLS: settings})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		if _, err := c.Ends(t.Context(), "ad"); err == nil || health.Halts(err) {
			t.Errorf("with TLS %v, want to wait, got %v", settings, err)
		}
	}
}

func TestPrintedTopicsKeepTwoCopiesInStep(t *testing.T) {
	for want, policy := range map[string]config.TopicPolicy{
		"":  {ReplicationFactor: 1},
		"2": {ReplicationFactor: 3},
		"3": {ReplicationFactor: 5, Config: map[string]string{"min.insync.replicas": "3"}},
	} {
		needs := RequirementsOf(&config.Config{Kafka: config.Kafka{Topics: policy}, Entities: []config.Entity{{}}})
		if got := needs.Topics[0].Config["min.insync.replicas"]; got != want {
			t.Errorf("%+v gives %q, want %q", policy, got, want)
		}
	}
}
