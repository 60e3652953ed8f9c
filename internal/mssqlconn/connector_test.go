package mssqlconn

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

// elsewhere is reserved for documentation. It is never dialled: toMock takes every connection to loopback.
const elsewhere = "192.0.2.1"

func toMock(t *testing.T, server testenv.TDS, host, parameters string) *Connector {
	t.Helper()
	c, err := New("source.url", "sqlserver://sa:secret@"+host+"?database=shop&"+parameters)
	must(t, err)
	address := server.Start(t)
	c.dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp", address)
	}
	c.SessionSQL = "SET NOCOUNT ON"
	return c
}

func exec(ctx context.Context, c *Connector, batch string) error {
	db := sql.OpenDB(c)
	defer db.Close()
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.ExecContext(ctx, batch)
	return err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSilentLoginEnds(t *testing.T) {
	t.Parallel()
	certificate, _ := selfSigned(t, false)
	for name, c := range map[string]struct {
		from       int
		parameters string
	}{
		"prelogin":         {1, ""},
		"strict handshake": {1, "encrypt=strict"},
		"login":            {2, ""},
		"session's SQL":    {3, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			connector := toMock(t, testenv.TDS{Certificate: certificate, SilentFrom: c.from}, "127.0.0.1", c.parameters)
			connector.timeout = 200 * time.Millisecond
			if err := exec(t.Context(), connector, "SELECT 1"); !errors.Is(err, ErrSilent) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestWriteToAServerThatStoppedReadingEnds(t *testing.T) {
	t.Parallel()
	c := toMock(t, testenv.TDS{SilentFrom: 4}, "127.0.0.1", "")
	c.timeout = 2 * time.Second
	moreThanTheSocketsHold := strings.Repeat("-", 16<<20)
	err := exec(t.Context(), c, moreThanTheSocketsHold)
	if err == nil || !strings.Contains(err.Error(), "i/o timeout") {
		t.Errorf("got %v", err)
	}
}

func TestConnectionOutlivesTheContextOfItsLogin(t *testing.T) {
	t.Parallel()
	db := sql.OpenDB(toMock(t, testenv.TDS{}, "127.0.0.1", ""))
	defer db.Close()
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := db.Conn(ctx)
	cancel()
	must(t, err)
	defer conn.Close()
	_, err = conn.ExecContext(t.Context(), "SELECT 1")
	must(t, err)
}

func TestLoopbackDoesNotLeadOnUnsecured(t *testing.T) {
	t.Parallel()
	c := toMock(t, testenv.TDS{}, "127.0.0.1", "failoverpartner="+elsewhere)
	c.dial = func(_ context.Context, _, address string) (net.Conn, error) {
		if strings.HasPrefix(address, elsewhere) {
			t.Error("the partner was dialled")
		}
		return nil, errors.New("the first server is down")
	}
	err := exec(t.Context(), c, "SELECT 1")
	if err == nil || !health.Halts(err) || !strings.Contains(health.FixOf(err), "encrypt=true") {
		t.Errorf("got %v", err)
	}
}
