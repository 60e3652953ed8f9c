package postgres

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
)

// These SQLSTATE codes decide our next move.
const (
	codeDuplicate    = "23505"
	codeNoPrivilege  = "42501"
	codeNoColumn     = "42703"
	codeNoTable      = "42P01"
	codeNoUniqueKey  = "42P10"
	codeWrongType    = "42804"
	codeColumnExists = "42701"
	codeTableExists  = "42P07"
	codeLockTimeout  = "55P03"
	codeReadOnly     = "25006"
	codeSequenceFull = "2200H"
	codeNoDatabase   = "3D000"
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func (d *Database) classify(err error) error {
	if explained := pgurl.ExplainTLS(err, d.address, "the url"); explained != nil {
		return explained
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		// A connection error repeats itself for every address and TLS mode.
		text := err.Error()
		return health.Waitf("cannot reach PostgreSQL at %s: %s", d.address, strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])).
			WithFix("check that it is running, and that the url names it")
	}
	switch pgErr.Code {
	case codeNoTable, codeNoColumn, codeNoUniqueKey, codeWrongType, codeTableExists, codeColumnExists:
		return fmt.Errorf("%w: %w", dest.ErrChanged, pgErr)
	case codeNoPrivilege:
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix(sqldest.FixGrants)
	case codeSequenceFull:
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix("widen the sequence and its column")
	case codeLockTimeout:
		return health.Waitf("the destination is locked, by a migration or by another copy: %w", pgErr)
	case codeReadOnly:
		d.pool.Reset() // after a failover, the same name soon leads to a primary again
		return health.Waitf("PostgreSQL at %s is read-only: %w", d.address, pgErr).WithFix("point the url at the primary")
	}
	switch class := pgErr.Code[:min(2, len(pgErr.Code))]; {
	case class == "28" || pgErr.Code == codeNoDatabase:
		return health.Stopf("PostgreSQL at %s refused the connection: %w", d.address, pgErr).
			WithFix("check the user, password and database in the url, and pg_hba.conf")
	// These classes are for two rows with one key, bad data, a constraint, a view's check, a size limit and a trigger's RAISE.
	case class == "21" || class == "22" || class == "23" || class == "44" || class == "54" || class == "P0":
		return health.Parkf("PostgreSQL: %w%s", pgErr, columnOf(pgErr))
	case class == "42" || class == "0A" || class == "3F":
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix("run `auditrelay doctor`")
	default:
		return health.Waitf("PostgreSQL at %s: %w", d.address, pgErr)
	}
}

// columnOf adds the column, which COPY names only in an error's context.
func columnOf(err *pgconn.PgError) string {
	if _, rest, ok := strings.Cut(err.Where, ", column "); ok {
		name, _, _ := strings.Cut(rest, ":")
		return ", in column " + name
	}
	return ""
}
