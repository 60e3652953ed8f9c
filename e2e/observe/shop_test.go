// Package observe tests what an operator sees: status, trace, metrics, logs and
// the console.
package observe

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const (
	schema = `
		CREATE TABLE seller (id int PRIMARY KEY, name text);
		CREATE TABLE ad (id bigint PRIMARY KEY, title text, price numeric(10,2), views int, sold bool DEFAULT false, seller int REFERENCES seller);
		CREATE INDEX ON ad (seller);
		INSERT INTO seller VALUES (1, 'Dealer');`
	settings = `
		table: ad
		where: NOT sold
		ignore: [views]
		poll: 100ms
		collapse: {quiet: 100ms, max_wait: 1s}
		lookups: {owner: {table: seller, columns: [name]}}
`
	threeAds = `INSERT INTO ad (id, title) VALUES (1, 'a'), (2, 'b'), (3, 'c')`
	// hostile would act in a page or a terminal, if it were not kept as text.
	hostile = "<img src=x onerror=\"document.title=42\">\x1b[2J\u009b\u202e"
	// password is in URLs that servers take with any password.
	password = "hunter2hunter2"
)

// shop is a rig with the schema above and its triggers.
type shop struct {
	*rig.Rig
}

func newShop(t *testing.T) shop {
	t.Parallel()
	s := shop{rig.New(t)}
	s.Exec(schema)
	s.Configure(settings)
	s.Run(0, "triggers", "install")
	return s
}

// behindProxy has the product reach its database through a link, with a password.
func (s shop) behindProxy() *testenv.Link {
	u, err := url.Parse(s.DatabaseURL)
	must(s.T, err)
	link := testenv.Proxy(s.T, u.Host)
	if _, has := u.User.Password(); !has {
		u.User = url.UserPassword(u.User.Username(), password)
	}
	u.Host = link.Addr()
	s.DatabaseURL = u.String()
	return link
}

// unlogged changes rows without leaving an audit row.
func (s shop) unlogged(sql string) {
	s.T.Helper()
	s.Exec(`BEGIN; ` + sql + `; DELETE FROM adAudit WHERE xmin = pg_current_xact_id()::xid; COMMIT`)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	must(t, lacks(text, parts...))
}

func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

func wantHarmless(t testing.TB, text string) {
	t.Helper()
	if strings.ContainsAny(text, "\x1b\u009b\u202e") || strings.Contains(text, password) {
		t.Fatalf("a control character or the password is in %q", text)
	}
}

// consoleOf returns the address that a service has logged, in either format.
func consoleOf(t testing.TB, p *rig.Process) string {
	t.Helper()
	p.AwaitLog("answering probes")
	return regexp.MustCompile(`console\W+(http://[\d.:]+)`).FindStringSubmatch(p.Stderr())[1]
}

// get makes a request, with headers as name, value pairs.
func get(t testing.TB, address string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	reply, err := (&http.Client{Timeout: time.Minute}).Do(request)
	must(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	must(t, err)
	return reply.StatusCode, string(body)
}

// awaitMetrics returns the first scrape that has all of some lines.
func awaitMetrics(t testing.TB, console string, lines ...string) (scraped string) {
	t.Helper()
	testenv.Eventually(t, "the metrics to settle", func() error {
		_, scraped = get(t, console+"/metrics")
		ours := strings.Join(regexp.MustCompile(`(?m)^auditrelay_.*\n`).FindAllString(scraped, -1), "")
		for _, line := range lines {
			if err := lacks(ours, "auditrelay_"+line+"\n"); err != nil {
				return err
			}
		}
		return nil
	})
	return scraped
}
