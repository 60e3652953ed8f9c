package mysql

import (
	"context"
	"net"
	"net/url"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestOnlyTheURLTurnsVerificationOff(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]bool{
		"mysql://db/shop":                         true,
		"mariadb://192.0.2.1/shop?ssl-mode=":      true,
		"mysql://db/shop?ssl-mode=preferred":      false,
		"mysql://db/shop?ssl-mode=REQUIRED":       false,
		"mysql://db/shop?socket=/run/mysqld.sock": false,
		"mysql://localhost/shop":                  false,
		"mysql://[::1]/shop":                      false,
	} {
		cfg, err := parseURL(address)
		if err != nil {
			t.Fatal(err)
		}
		if got := !cfg.TLS.InsecureSkipVerify && !cfg.AllowFallbackToPlaintext; got != want {
			t.Errorf("%s is verified: %v, want %v", address, got, want)
		}
	}
}

func TestAServerOnAnotherMachineMustOfferTLS(t *testing.T) {
	t.Parallel()
	server, err := url.Parse(testenv.MariaDB(t, "--skip-ssl").URL())
	if err != nil {
		t.Fatal(err)
	}
	connect := func(query string) error {
		cfg, err := parseURL("mysql://" + server.User.String() + "@example.com/mysql?" + query)
		if err != nil {
			return err
		}
		// The name leads to the server on loopback, so nothing is looked up or dialled elsewhere.
		cfg.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Host)
		}
		connector, err := mysql.NewConnector(cfg)
		if err != nil {
			return err
		}
		conn, err := connector.Connect(t.Context())
		if err != nil {
			return (&Database{address: cfg.Addr}).classify(err)
		}
		return conn.Close()
	}
	err = connect("")
	fix := health.FixOf(err)
	if !health.Halts(err) || !strings.Contains(fix, "TLS on") || !strings.Contains(fix, "ssl-mode=DISABLED") {
		t.Errorf("got %v, with the fix %q", err, fix)
	}
	if err := connect("ssl-mode=DISABLED"); err != nil {
		t.Error(err)
	}
}
