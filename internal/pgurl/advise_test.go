package pgurl

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/health"
)

func TestAnUnverifiedServerIsWarnedOf(t *testing.T) {
	for address, want := range map[string]bool{
		"host=db": true, "host=db sslmode=require": true, "host=db sslmode=disable": true,
		"host=db sslmode=verify-ca": false, "host=db sslmode=verify-full": false, "host=localhost": false, "host=/run/postgresql": false,
	} {
		c, err := pgconn.ParseConfig(address)
		if err != nil {
			t.Fatal(err)
		}
		var found health.Findings
		if AdviseTLS(&found, c, "source.url"); (len(found) > 0) != want {
			t.Errorf("%s gives %v", address, found)
		}
	}
}
