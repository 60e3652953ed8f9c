package postgres

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/source"
)

// SQLSTATE codes that decide our next move.
const (
	codeNoPrivilege = "42501"
	codeNoColumn    = "42703"
	codeNoTable     = "42P01"
	codeLockTimeout = "55P03"
	codeCanceled    = "57014" // by statement_timeout, as a rule
	codeReadOnly    = "25006"
	codeUnsupported = "0A000"
	codeNoDatabase  = "3D000"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func isTimeout(err error) bool { return sqlState(err) == codeCanceled }

// classify turns a driver's error into one of ours. A Park error is caused by
// some row's data, so it goes away when that row is left out.
func (c conn) classify(err error) error {
	if _, classified := errors.AsType[*health.Error](err); classified || err == nil {
		return err
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if errors.Is(err, errReadOnlyHost) {
			return health.Waitf("each host in source.url that answers is a standby or read-only").WithFix(readOnlyFix)
		}
		if explained := pgurl.ExplainTLS(err, c.address, "source.url"); explained != nil {
			return explained
		}
		return health.Waitf("cannot reach PostgreSQL at %s: %w", c.address, cause{err}).
			WithFix("check that it is running, and that source.url names it")
	}
	switch class := pgErr.Code[:min(2, len(pgErr.Code))]; {
	case class == "28" || pgErr.Code == codeNoDatabase:
		return health.Stopf("PostgreSQL at %s refused the connection: %w", c.address, pgErr).
			WithFix("check the user, password, database and sslmode in source.url, and pg_hba.conf")
	case pgErr.Code == codeNoPrivilege:
		return health.Stopf("PostgreSQL: %w", pgErr).
			WithFix("make the grants that `auditrelay triggers print` lists, and exempt the role from row-level security")
	case pgErr.Code == codeLockTimeout:
		return health.Waitf("a table is locked, probably by a migration: %w", pgErr)
	case pgErr.Code == codeCanceled:
		return health.Waitf("PostgreSQL: %w", pgErr).
			WithFix("`auditrelay doctor` finds missing indexes; source.statement_timeout sets the limit")
	case class == "21" || class == "22" || class == "54": // several rows, bad data, too large
		return health.Parkf("PostgreSQL: %w", pgErr)
	case class == "42" || class == "23" || class == "0A" || class == "3F" || class == "P0" || pgErr.Code == codeReadOnly:
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix("run `auditrelay doctor`")
	default:
		return health.Waitf("PostgreSQL at %s: %w", c.address, pgErr)
	}
}

// cause shortens a connection error, which repeats itself for every address and
// TLS mode that was tried, to its last line.
type cause struct{ error }

func (c cause) Error() string {
	text := c.error.Error()
	return strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
}

func (c cause) Unwrap() error { return c.error }

// changedIfMissing is for statements whose names all come from the catalog.
func changedIfMissing(err error) error {
	if code := sqlState(err); code == codeNoTable || code == codeNoColumn {
		return source.ErrChanged
	}
	return err
}

// errStandby is a Wait error because after a failover the name in source.url
// soon leads to a primary again. Only a new connection finds that out.
func (c conn) errStandby() error {
	c.pool.Reset()
	return health.Waitf("PostgreSQL at %s is a standby or read-only, so changes may be going to another server", c.address).
		WithFix(readOnlyFix)
}

const readOnlyFix = "point source.url at the primary, or list every host in it; " +
	"if the application does write to a database that is read-only by default, set default_transaction_read_only = off on auditrelay's role"
