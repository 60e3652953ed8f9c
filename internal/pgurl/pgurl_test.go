package pgurl

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// attempts lists how the driver would try to connect, in order.
func attempts(c *pgconn.Config) string {
	var all []string
	for _, a := range append([]*pgconn.FallbackConfig{{Host: c.Host, TLSConfig: c.TLSConfig}}, c.Fallbacks...) {
		switch t := a.TLSConfig; {
		case t == nil:
			all = append(all, "plain")
		case !t.InsecureSkipVerify:
			all = append(all, "verified:"+t.ServerName)
		case t.VerifyPeerCertificate != nil:
			all = append(all, "chain")
		default:
			all = append(all, "unverified")
		}
	}
	return strings.Join(all, " ")
}

func TestOnlyTheStringItselfTurnsVerificationOff(t *testing.T) {
	t.Setenv("PGSERVICEFILE", write(t, "[shop]\nhost=db\nsslmode=disable\n"))
	for _, c := range []struct{ variable, address, want string }{
		{"", "postgres://db/shop", "verified:db"},
		{"", "postgresql://u:p@192.0.2.1:5433", "verified:192.0.2.1"},
		{"", "postgres://db/shop?", "verified:db"},
		{"", "postgres://db/shop?application_name=a&", "verified:db"},
		{"", "postgres://db/shop?ssl=true", "verified:db"},
		{"", "postgres://db/shop?sslmode=", "verified:db"},
		{"", "postgres://db/shop?sslmode=disable&sslmode=", "verified:db"},
		{"", "postgres://u:p?sslmode=disable@db/shop", "verified:db"},
		{"", "postgres://localhost/shop?host=db&user=me@db", "verified:db"},
		{"", "postgres://localhost.example.com/shop", "verified:localhost.example.com"},
		{"", "postgres://db1,db2:5433/shop", "verified:db1 verified:db2"},
		{"", "host=/run/postgresql,localhost,db", "plain verified:localhost verified:db"},
		{"", "host=db password=", "verified:db"},
		{"", `host=db password='a\' sslmode=disable'`, "verified:db"},
		{"", `host=db password=a\ sslmode=disable`, "verified:db"},
		{"", "service=shop", "verified:db"},
		{"PGHOST=db", "dbname=shop", "verified:db"},
		{"PGSSLMODE=disable", "postgres://db/shop", "verified:db"},
		{"PGSSLMODE=verify-ca", "host=db", "verified:db"},

		{"", "postgres://db/shop?sslmode=disable", "plain"},
		{"", "postgres://u:p?w@db/shop?a=b&sslmode=require", "unverified"},
		{"", "postgres://db/shop?sslmode=prefer", "unverified plain"},
		{"", "host=db sslmode = 'verify-ca'", "chain"},
		{"PGSSLMODE=verify-full", "service=shop sslmode=disable", "plain"},

		{"", "postgres://localhost/shop", "unverified plain"},
		{"", "postgres://127.0.0.2,[::1]/shop", "unverified plain unverified plain"},
		{"", "postgres://%2Frun%2Fpostgresql/shop", "plain"},
		{"PGSSLMODE=verify-full", "host=localhost", "verified:localhost"},
	} {
		t.Run(c.address, func(t *testing.T) {
			if name, value, ok := strings.Cut(c.variable, "="); ok {
				t.Setenv(name, value)
			}
			config, err := Parse("url", c.address)
			must(t, err)
			if got := attempts(&config.ConnConfig.Config); got != c.want {
				t.Errorf("with %q, got %s, want %s", c.variable, got, c.want)
			}
		})
	}
}

func TestAWrongStringIsRefusedWithoutItsPassword(t *testing.T) {
	for address, want := range map[string]string{
		"host=db password=hunter2 sslmode=''":    "sslmode with no value",
		"postgres://u:p@hunter2@db/shop":         "percent-encode",
		"postgres://u:123/hunter2@db/shop":       "percent-encode",
		"postgres://u:p@hunter2/word@db/shop":    "percent-encode",
		"postgres://u:hunter2@db/s?sslmode=none": "not a valid",
	} {
		_, err := Parse("url", address)
		said := fmt.Sprint(err, health.FixOf(err))
		if health.KindOf(err) != health.Usage || !strings.Contains(said, want) || strings.Contains(said, "hunter2") {
			t.Errorf("%s gives %s, want %q", address, said, want)
		}
	}
}

// withTLS stands before a server that has no TLS, with a certificate for example.com.
// It returns its address and the certificate's file.
func withTLS(t *testing.T, server string) (address, ca string) {
	borrowed := httptest.NewTLSServer(nil)
	borrowed.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(client net.Conn) {
		defer client.Close()
		_, _ = io.ReadFull(client, make([]byte, 8)) // the request for TLS; any failure reaches the test through its client
		_, _ = client.Write([]byte("S"))
		secured := tls.Server(client, &tls.Config{Certificates: borrowed.TLS.Certificates})
		if behind, err := net.Dial("tcp", server); err == nil {
			defer behind.Close()
			go func() { _, _ = io.Copy(secured, behind) }()
			_, _ = io.Copy(behind, secured)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: borrowed.Certificate().Raw})
	return listener.Addr().String(), write(t, string(certificate))
}

func TestAServerOnAnotherMachine(t *testing.T) {
	database, err := url.Parse(testenv.Database(t))
	must(t, err)
	plain := database.Host
	secured, ca := withTLS(t, plain)
	for _, c := range []struct {
		server, host, query string
		refusal             []string
	}{
		{plain, "example.com", "", []string{"does not offer TLS", "ssl = on", "sslmode=disable in the url"}},
		{plain, "example.com", "sslmode=disable", nil},
		{plain, "localhost", "", nil},
		{secured, "example.com", "", []string{"unknown authority", "sslrootcert=FILE", "sslmode=require", "sslmode=disable"}},
		{secured, "example.com", "sslrootcert=" + ca, nil},
		{secured, "example.org", "sslrootcert=" + ca, []string{"not example.org", "a name that is in it"}},
		{secured, "example.org", "sslmode=require", nil},
	} {
		database.Host, database.RawQuery = c.host, c.query
		config, err := Parse("the url", database.String())
		must(t, err)
		// Every name leads to the server on loopback, so nothing is looked up or dialled elsewhere.
		config.ConnConfig.LookupFunc = func(context.Context, string) ([]string, error) { return []string{c.server}, nil }
		conn, err := pgconn.ConnectConfig(t.Context(), &config.ConnConfig.Config)
		if c.refusal == nil {
			must(t, err)
			must(t, conn.Close(t.Context()))
		}
		explained := ExplainTLS(err, c.host, "the url")
		for _, want := range c.refusal {
			if said := fmt.Sprint(explained, health.FixOf(explained)); !health.Halts(explained) || !strings.Contains(said, want) {
				t.Errorf("%s?%s gives %v, explained as %s; want %q", c.host, c.query, err, said, want)
			}
		}
	}
}
