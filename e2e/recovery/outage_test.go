package recovery

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// through puts a proxy in front of the server that a URL names.
func through(t *testing.T, address *string) *testenv.Link {
	u, err := url.Parse(*address)
	if err != nil {
		t.Fatal(err)
	}
	link := testenv.Proxy(t, u.Host)
	u.Host = link.Addr()
	*address = u.String()
	return link
}

func TestOutagesAtStartAreWaitedOut(t *testing.T) {
	t.Parallel()
	for _, server := range []string{"PostgreSQL", "Kafka", "registry"} {
		t.Run(server+" refuses", func(t *testing.T) { outageAtStart(t, server, (*testenv.Link).Refuse) })
		t.Run(server+" hangs", func(t *testing.T) { outageAtStart(t, server, (*testenv.Link).Hang) })
	}
}

func outageAtStart(t *testing.T, server string, fault func(*testenv.Link)) {
	s := newShop(t)
	s.Exec(threeAds)
	brokers := s.Brokers
	links := map[string]*testenv.Link{
		"PostgreSQL": through(t, &s.DatabaseURL),
		"registry":   through(t, &s.RegistryURL),
		"Kafka":      testenv.Proxy(t, brokers[0]),
	}
	s.Brokers = []string{links["Kafka"].Addr()}
	s.Configure(settings)
	s.Brokers = brokers

	fault(links[server])
	p := s.Start("run", "--listen", "127.0.0.1:0")
	s.Run(1, "run", "--once")
	awaitStage(t, p, "waiting", server)
	links[server].Restore()
	s.awaitEqual("ad")
	awaitReady(t, p)
	if n := strings.Count(p.Stderr(), "level=WARN"); n != 1 {
		t.Errorf("the outage was logged %d times", n)
	}
}

func TestHangingDatabaseIsReportedAndWaitedOut(t *testing.T) {
	s := newShop(t)
	link := through(t, &s.DatabaseURL)
	s.ConfigureAll(`source: {url: "${DATABASE_URL}", statement_timeout: 2s}
entities: {ad: {table: ad, children: {images: {table: image}}, ` + s.Topics("ad") + `}}`)
	p := s.Serve()
	link.Hang()
	s.Exec(threeAds)
	awaitStage(t, p, "waiting", "PostgreSQL")
	link.Restore()
	s.awaitEqual("ad")
	awaitReady(t, p)
	s.wantEachAuditRowOnce()
}

func TestStandbyTakesOver(t *testing.T) {
	s := newShop(t)
	first := s.Serve()
	second := s.Serve()
	awaitStage(t, second, "standby", "")
	slow := s.Begin(`INSERT INTO ad VALUES (9, 'open across both handovers')`)
	s.Exec(threeAds)
	s.awaitEqual("ad")

	first.Stop()
	s.Exec(`UPDATE ad SET title = 'after a clean stop' WHERE id < 9`)
	s.awaitEqual("ad")

	awaitStage(t, s.Serve(), "standby", "")
	second.Kill()
	s.must(slow.Commit(context.Background()))
	s.Exec(`UPDATE ad SET title = 'after a kill' WHERE id < 9`)
	s.awaitEqual("ad")
	s.wantEachAuditRowOnce()
}

func TestOneEntitysTroubleDoesNotStopAnother(t *testing.T) {
	s := newShop(t)
	s.Exec(`CREATE TABLE seller (id bigint PRIMARY KEY)`)
	s.ConfigureAll(fmt.Sprintf("entities:\n  ad: {table: ad, children: {images: {table: image}}, %s}\n  seller: {table: seller, %s}", s.Topics("ad"), s.Topics("seller")))
	p := s.Start("run", "--listen", "127.0.0.1:0")
	awaitStage(t, p, "stopped", "public.seller has no audit trigger")
	s.Exec(threeAds)
	s.awaitEqual("ad")
	s.Run(0, "triggers", "install")
	awaitReady(t, p)
}

func TestTwoCopiesBehindPgBouncer(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.DatabaseURL = pgbouncer(t, r.DatabaseURL)
	s := install(r, settings)
	leader, standby := s.Serve(), s.Serve()
	awaitStage(t, standby, "standby", "")
	slow := s.Begin(`INSERT INTO ad VALUES (9, 'a hole')`)
	for id := range 8 {
		s.Exec(`INSERT INTO ad VALUES ($1, 'x')`, id)
	}
	s.awaitEqual("ad")
	s.must(slow.Commit(context.Background()))
	s.awaitEqual("ad")
	s.wantEachAuditRowOnce()
	s.Run(0, "verify", "ad")
	s.Run(0, "doctor")
	if log := leader.Stderr() + standby.Stderr(); strings.Contains(log, "PostgreSQL") {
		t.Errorf("database errors:\n%s", log)
	}
}

// pgbouncer starts a transaction pooler that hands its two connections out in
// turn, so that session state would show at once.
func pgbouncer(t *testing.T, databaseURL string) string {
	u, err := url.Parse(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := free.Addr().(*net.TCPAddr)
	free.Close()
	ini := fmt.Sprintf(`[databases]
* = host=%s port=%s user=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
min_pool_size = 2
server_round_robin = 1
`, u.Hostname(), u.Port(), u.User.Username(), address.Port)
	if os.Geteuid() == 0 {
		ini += "user = nobody\n" // it refuses to run as root
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	if err := os.WriteFile(path, []byte(ini), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "pgbouncer"), path)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the context has killed it
	testenv.Eventually(t, "pgbouncer listens", func() error {
		conn, err := net.Dial("tcp", address.String())
		if err == nil {
			conn.Close()
		}
		return err
	})
	u.Host = address.String()
	return u.String()
}

func TestConnectionsAreNamedAndCapped(t *testing.T) {
	s := newShop(t)
	s.Exec(`INSERT INTO ad SELECT g, 'x' FROM generate_series(1, 5000) g`)
	s.ConfigureAll(`source: {url: "${DATABASE_URL}", max_connections: 2}
entities: {ad: {table: ad, children: {images: {table: image}}, audit: {keep: 1s}, ` + s.Topics("ad") + `}}`)
	s.Serve() // relays, backfills, fetches and prunes at once
	s.awaitEqual("ad")
	// The pool keeps what it has opened, so what is open now is the most it had.
	if n := rig.Column[int](s.Rig, `SELECT count(*) FROM pg_stat_activity WHERE application_name = $1`, s.Name)[0]; n < 1 || n > 2 {
		t.Errorf("%d connections are named %s", n, s.Name)
	}
}
