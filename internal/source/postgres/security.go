package postgres

import (
	"cmp"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
)

// parseURL returns the settings of the source's connections. Name is the service's.
func parseURL(key, address, name string) (*pgxpool.Config, error) {
	pc, err := pgurl.Parse(key, address)
	if err != nil {
		return nil, err
	}
	cc := pc.ConnConfig
	cc.RuntimeParams["application_name"] = cmp.Or(cc.RuntimeParams["application_name"], name)
	skipReadOnlyHosts(&cc.Config)
	return pc, nil
}

// followLogin has each new connection take its settings from what the URL's
// file holds now.
func followLogin(file config.Secret, name string) func(context.Context, *pgx.ConnConfig) error {
	if !file.IsSet() {
		return nil
	}
	return func(_ context.Context, c *pgx.ConnConfig) error {
		address, err := auth.Read(file)
		if err != nil {
			return err
		}
		pc, err := parseURL(file.Key(), strings.TrimSpace(address), name)
		if err != nil {
			return err
		}
		now := pc.ConnConfig
		// Two databases must never be mixed in one pool.
		if now.Host != c.Host || now.Port != c.Port || now.Database != c.Database {
			return health.Stopf("%s now names another server or database", file.Key()).WithFix("restart auditrelay to move to it")
		}
		*c = *now // all of it, since the driver keeps a client certificate in a field that it does not export
		return nil
	}
}
