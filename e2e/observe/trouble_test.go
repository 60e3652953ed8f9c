package observe

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// awaitStatusText waits until `status` exits with a code, and prints all of some texts.
func (s shop) awaitStatusText(code int, parts ...string) {
	s.T.Helper()
	testenv.Eventually(s.T, "status to say so", func() error {
		p := s.Start("status")
		if got := p.Wait(); got != code {
			return fmt.Errorf("it exited with %d:\n%s%s", got, p.Stdout(), p.Stderr())
		}
		return lacks(p.Stdout(), parts...)
	})
}

func TestLagIsUnknownWhileTheDatabaseHangs(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO ad (id, price) VALUES (4, 'NaN')`)
	// The backfill and the audit row may each park the key.
	wantText(t, s.Run(3, "run", "--once").Stderr(), "this run parked 1 record", "dead-letters retry ad")
	link := s.behindProxy()
	console := consoleOf(t, s.Serve())
	const relay, parked = `{name="ad",stage="relay"} `, `dead_letters{name="ad",stage="enricher"} 1`
	awaitMetrics(t, console, "lag_records"+relay+"0", parked)

	link.Hang()
	s.Exec(threeAds)
	scraped := awaitMetrics(t, console, "lag_measured"+relay+"0", `flow_state{kind="entity",name="ad",state="unknown"} 1`, parked)
	if strings.Contains(scraped, "auditrelay_lag_seconds"+relay) {
		t.Error("the last lag is still shown")
	}
	link.Restore()
	awaitMetrics(t, console, "lag_measured"+relay+"1", `flow_state{kind="entity",name="ad",state="dead letters"} 1`)
}

func TestQueuedChangesAreLag(t *testing.T) {
	s := newShop(t)
	s.Exec(`UPDATE seller SET name = 'Renamed'`)
	// This keeps the entry queued without an error. The relay would report a lock, and no longer be just behind.
	s.Exec(`CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		CREATE TRIGGER keep BEFORE DELETE ON adAuditQueue FOR EACH ROW EXECUTE FUNCTION keep()`)
	console := consoleOf(t, s.Serve())
	const relay = `{name="ad",stage="relay"} `
	testenv.Eventually(t, "the queued change to age", func() error {
		scraped := awaitMetrics(t, console, "lag_records"+relay+"1")
		seconds := regexp.MustCompile(`lag_seconds` + relay + `(\S+)`).FindStringSubmatch(scraped)[1]
		if age, err := strconv.ParseFloat(seconds, 64); err != nil || age < 1.5 {
			return fmt.Errorf("it has waited for %s s", seconds)
		}
		return nil
	})
	s.awaitStatus("status to know its age too", func(got status) bool { return got.Relay.Lag.Seconds >= 1.5 })
	wantText(t, s.Run(3, "status", "--max-lag", "1ms").Stdout(), "behind        the relay is ")
	s.Exec(`DROP TRIGGER keep ON adAuditQueue`)
	awaitMetrics(t, console, "lag_records"+relay+"0", "lag_seconds"+relay+"0")
}

func TestStatusExplainsARelayThatHasLostItsLastRow(t *testing.T) {
	s := newShop(t)
	s.Exec(threeAds)
	s.Run(0, "run", "--once")
	s.Exec(`DELETE FROM adAudit`)
	wantText(t, s.Run(3, "status").Stdout(), "stopped       audit row 3, the last one published, is gone", "cursor set ad")
}

// Only the instances know that the sink strict has met a bad record. The three other flows lack a file.
func TestEachFlowsFaultIsItsOwnAndShowsEverywhere(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE strict (n int); CREATE TABLE unopened (n int)`)
	testenv.CreateTopics(t, s.Admin(), 1, nil, s.Topic("in"), s.Topic("quiet"))
	must(t, s.Kafka().ProduceSync(t.Context(), &kgo.Record{Topic: s.Topic("in"), Value: []byte(`{"n": "one"}`)}).FirstErr())
	ca := filepath.Join(s.Dir, "ca.pem")
	address, err := url.Parse(s.DatabaseURL)
	must(t, err)
	address.RawQuery = url.Values{"sslmode": {"allow"}, "sslrootcert": {ca}}.Encode()
	s.ConfigureAll(strings.NewReplacer("IN", s.Topic("in"), "QUIET", s.Topic("quiet"), "OUT", s.Topic("out"),
		"BROKEN", strconv.Quote(address.String()), "TOPICS", s.Topics("ad")).Replace(`source: {url: BROKEN}
entities: {ad: {table: ad, where: NOT sold, ignore: [views], lookups: {owner: {table: seller, columns: [name]}}, TOPICS}}
sinks:
  strict:   {topics: [IN], table: strict, format: json, url: "${DATABASE_URL}", on_error: stop}
  unopened: {topics: [QUIET], table: unopened, format: json, url: BROKEN}
processors:
  p: {url: BROKEN, sql: insert into OUT select stream n from QUIET, inputs: {QUIET: {format: json, columns: {n: int}}}}
`))
	first, second := s.Start("run", "--listen", "127.0.0.1:0"), s.Start("run", "--listen", "127.0.0.1:0", "--only", "sink")
	flows := func(state string) (lines []string) {
		for _, flow := range []string{`"entity",name="ad"`, `"sink",name="unopened"`, `"processor",name="p"`} {
			lines = append(lines, fmt.Sprintf(`flow_state{kind=%s,state=%q} 1`, flow, state))
		}
		return lines
	}
	awaitMetrics(t, consoleOf(t, first), append(flows("stopped"), `lag_measured{name="unopened",stage="sink"} 0`)...)
	if code, body := get(t, consoleOf(t, first)+"/readyz"); code != 503 || strings.Count(body, "cannot be read") != 3 {
		t.Errorf("/readyz answers %d: %s", code, body)
	}
	s.awaitStatusText(3, "entity ad\n  stopped ", "processor p\n  stopped ", "sink unopened\n  stopped ", "cannot be read",
		"sink strict\n  stopped ", s.Topic("in")+" partition 0", "where         the sink at ", "lag 1 record")
	wantText(t, s.Run(3, "doctor").Stdout(), "entity ad\n", "processor p\n", "sink unopened\n", "ok       destination")

	server := httptest.NewTLSServer(nil) // only for its certificate
	server.Close()
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	second.Stop()
	s.Run(0, "cursor", "set", "sink:strict", "--offset", "latest")
	awaitMetrics(t, consoleOf(t, first), flows("ok")...)
	s.awaitStatusText(0)
}
