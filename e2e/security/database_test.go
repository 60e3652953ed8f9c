package security

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestDatabaseURLIsRotatedWhileRunning(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	s := shop{rig.On(t, server.URL("postgres"))}
	s.Brokers = []string{broker.address(t, "")}
	s.Exec("CREATE TABLE ad (id int PRIMARY KEY, title text); CREATE ROLE relay LOGIN SUPERUSER PASSWORD 'old-" + mark + "'")

	address := sure(url.Parse(s.DatabaseURL))
	login := func(password string) {
		address.User = url.UserPassword("relay", password)
		s.write("database-url", address.String()+"\n")
	}
	s.ConfigureAll(fmt.Sprintf("source: {url_file: database-url}\nentities:\n  ad: {table: ad, format: json, %s}\n", s.Topics("ad")))
	login(wrong)
	explains(t, s.run(1, "triggers", "install"), "password authentication failed", "password")
	login("old-" + mark)
	s.run(0, "triggers", "install")
	service := s.Serve()

	const disconnect = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'relay'"
	s.Exec("ALTER ROLE relay PASSWORD 'new-" + mark + "'")
	login("new-" + mark)
	s.Exec(disconnect)
	s.Exec("INSERT INTO ad VALUES (1, 'tandem')")
	testenv.Eventually(t, "the new ad is published", s.published("tandem"))

	address.Path = "/template1"
	login("new-" + mark)
	s.Exec(disconnect)
	service.AwaitLog("source.url_file now names another server or database")
	service.Stop()
	output(t, service)
}

func TestDatabaseTLS(t *testing.T) {
	t.Parallel()
	server := testenv.Postgres(t)
	s := shop{rig.On(t, server.URL("postgres"))}
	s.Exec("CREATE TABLE ad (id int PRIMARY KEY)")
	s.write("ca.pem", broker.ca.pem)
	s.Configure("table: ad")
	address, _, _ := strings.Cut(s.DatabaseURL, "?")
	connect := func(code int, parameters string) string {
		s.DatabaseURL = address + "?" + parameters
		return s.run(code, "triggers", "print")
	}
	explains(t, connect(1, "sslmode=verify-full"), "does not offer TLS", "ssl = on")

	// The server writes its own files, since it accepts a key only if it owns it.
	cert, key := broker.ca.issue("db", year)
	for name, text := range map[string]string{"server.crt": cert, "server.key": key, "pg_hba.conf": "hostssl all all 127.0.0.1/32 scram-sha-256"} {
		s.Exec(fmt.Sprintf(`COPY (SELECT unnest(string_to_array('%s', E'\n'))) TO PROGRAM 'umask 077; cat > %s'`, text, name))
	}
	s.Exec("ALTER SYSTEM SET ssl = on")
	must(t, server.Restart(t.Context()))

	connect(0, "sslmode=verify-full&sslrootcert=ca.pem")
	explains(t, connect(1, "sslmode=verify-full"), "unknown authority", "sslrootcert")
	explains(t, connect(1, "sslmode=verify-ca"), "unknown authority", "sslrootcert")
	explains(t, connect(1, "sslmode=disable"), "no pg_hba.conf entry", "sslmode")
}
