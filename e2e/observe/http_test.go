package observe

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestOnlyATraceNeedsTheDatabase(t *testing.T) {
	s := newShop(t)
	link := s.behindProxy()
	p := s.Serve()
	console := consoleOf(t, p)
	awaitMetrics(t, console, `lag_records{name="ad",stage="relay"} 0`)

	// Anything that asked the database now would wait until the relay had given up, and was not ready.
	link.Hang()
	for _, path := range []string{"/", "/api/state", "/metrics", "/healthz", "/readyz"} {
		if code, body := get(t, console+path); code != http.StatusOK {
			t.Errorf("%s: %d %s", path, code, body)
		}
	}

	link.Refuse()
	awaitMetrics(t, console, `stage_state{name="ad",stage="relay",state="waiting"} 1`)
	for path, want := range map[string]int{"/api/state": 200, "/readyz": 503, "/api/trace?entity=ad&key=1": 502} {
		code, body := get(t, console+path)
		if wantText(t, body, "cannot reach PostgreSQL"); code != want {
			t.Errorf("%s: got %d, want %d", path, code, want)
		}
		wantHarmless(t, body)
	}
	wantHarmless(t, p.Stderr())
}

func TestLagIsUnknownWhileTheQueueIsLocked(t *testing.T) {
	s := newShop(t)
	s.Configure(strings.Replace(settings, "poll: 100ms", "poll: 1s", 1))
	console := consoleOf(t, s.Serve())
	// The audit table alone would give a number, but not the whole lag.
	tx := s.Begin(`LOCK TABLE adAuditQueue`)
	s.Exec(`INSERT INTO adAudit (adId, auditDate) SELECT generate_series(1, 5), $1`, time.Now().Add(-time.Hour))
	awaitMetrics(t, console, `lag_measured{name="ad",stage="relay"} 0`, `flow_state{kind="entity",name="ad",state="waiting"} 1`)
	must(t, tx.Rollback(t.Context()))
	awaitMetrics(t, console, `lag_records{name="ad",stage="relay"} 0`, `cursor_audit_id{name="ad"} 5`)
}

func TestATokenFromAFileGuardsEntityDataAndCanBeRotated(t *testing.T) {
	s := newShop(t)
	const first, second = "0123456789abcdef", "fedcba9876543210"
	setToken := func(token string) { must(t, os.WriteFile(filepath.Join(s.Dir, "token"), []byte(token+"\n"), 0o600)) }
	s.ConfigureAll("http: {token_file: token}\nentities: {ad: {table: ad, " + s.Topics("ad") + "}}")
	s.Run(0, "triggers", "install")
	setToken("hunter2")
	refused := s.Run(2, "run", "--listen", "127.0.0.1:0").Stderr()
	wantText(t, refused, "http.token_file has fewer than 16 characters")

	setToken(first)
	wantText(t, s.Run(2, "run", "--listen", "9480").Stderr(), "--listen: ", "write 127.0.0.1:9480")
	p := s.Serve()
	console := consoleOf(t, p)
	shown := refused
	want := func(code int, path, token string) {
		t.Helper()
		got, body := get(t, console+path, "Authorization", "Bearer "+token, "Host", "console.example")
		if shown += body; got != code {
			t.Errorf("%s with token %q: got %d, want %d", path, token, got, code)
		}
	}
	want(200, "/metrics", "")
	want(401, "/api/trace?entity=ad&key=1", "")
	want(200, "/api/trace?entity=ad&key=1", first)
	want(400, "/api/trace?entity=ad&key=one", first)
	want(400, "/api/trace?entity=ads&key=1", first)
	setToken(second)
	want(401, "/api/state", first)
	want(200, "/api/state", second)
	setToken("")
	want(503, "/api/state", "")
	for _, secret := range []string{"hunter2", first, second} {
		if strings.Contains(shown+p.Stderr(), secret) {
			t.Errorf("%s was shown or logged", secret)
		}
	}
}

func TestJSONLogsAreJSONToTheLastLine(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE word (id text PRIMARY KEY, price numeric(5,2)); DROP TABLE adAudit, adAuditQueue, ad CASCADE`)
	s.Exec(`INSERT INTO word VALUES ($1, 'NaN')`, hostile)
	s.Configure("table: word\n")
	log := s.Run(1, "run", "--once", "--log-format", "json").Stderr() // it has no triggers
	s.Run(0, "triggers", "install")
	p := s.Start("run", "--listen", "127.0.0.1:0", "--log-format=json")
	testenv.Eventually(t, "the word to be parked", func() error { return lacks(p.Stderr(), `"msg":"parked"`) })
	p.Stop()
	log += p.Stderr()

	wantHarmless(t, log)
	byMessage := map[any]map[string]any{}
	for line := range strings.Lines(log) {
		entry := decode[map[string]any](t, line)
		byMessage[entry["msg"]] = entry
	}
	if e := byMessage["exiting"]; e["level"] != "ERROR" || e["fix"] == "" || byMessage["parked"]["key"] != hostile || byMessage["parked"]["stage"] != "enricher:ad" {
		t.Errorf("got %s", log)
	}
	wantText(t, s.Run(2, "run", "--log-format", "xml").Stderr(), "text or json")
}
