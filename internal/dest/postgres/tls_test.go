package postgres

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestADestinationOnAnotherMachineMustOfferTLS(t *testing.T) {
	t.Parallel()
	server, err := url.Parse(testenv.Database(t))
	if err != nil {
		t.Fatal(err)
	}
	d, err := New(dest.Options{URL: "postgres://" + server.User.String() + "@example.com" + server.Path})
	if err != nil {
		t.Fatal(err)
	}
	// The name leads to the server on loopback, so nothing is looked up or dialled elsewhere.
	config := d.pool.Config()
	config.ConnConfig.LookupFunc = func(context.Context, string) ([]string, error) { return []string{server.Host}, nil }
	d.Close()
	if d.pool, err = pgxpool.NewWithConfig(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	defer d.Close()

	err = d.Apply(t.Context(), "SELECT")
	fix := health.FixOf(err)
	if !health.Halts(err) || !strings.Contains(fix, "ssl = on") || !strings.Contains(fix, "sslmode=disable") {
		t.Errorf("got %v, with the fix %q", err, fix)
	}
}
