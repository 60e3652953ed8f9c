package sqldest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// A MySQL client waits for the server's greeting, so any server that says nothing will do.
func TestLoginToASilentMySQLEnds(t *testing.T) {
	t.Parallel()
	cfg := mysql.NewConfig()
	cfg.Net, cfg.Addr = "tcp", testenv.TDS{SilentFrom: 1}.Start(t)
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		t.Fatal(err)
	}
	_, err = boundedLogin{connector, 100 * time.Millisecond}.Connect(t.Context())
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
