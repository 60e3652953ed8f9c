package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
)

func (d *Database) classify(err error) error {
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	code := pgurl.SQLState(err)
	switch code {
	case pgerrcode.UndefinedTable, pgerrcode.UndefinedColumn, pgerrcode.DuplicateTable, pgerrcode.DuplicateColumn,
		pgerrcode.DatatypeMismatch, pgerrcode.InvalidColumnReference: // The last one means that a unique key is gone.
		return fmt.Errorf("%w: %w", dest.ErrChanged, pgErr)
	case pgerrcode.InsufficientPrivilege:
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix(sqldest.FixGrants)
	case pgerrcode.SequenceGeneratorLimitExceeded:
		return health.Stopf("PostgreSQL: %w", pgErr).WithFix("widen the sequence and its column")
	case pgerrcode.LockNotAvailable:
		return health.Waitf("the destination is locked, by a migration or by another copy: %w", pgErr)
	case pgerrcode.ReadOnlySQLTransaction:
		d.pool.Reset() // after a failover, the same name soon leads to a primary again
		return health.Waitf("PostgreSQL at %s is read-only: %w", d.address, pgErr).WithFix("point the url at the primary")
	}
	// These classes are for two rows with one key, bad data, a constraint, a view's check, a size limit and a trigger's RAISE.
	if slices.Contains([]string{"21", "22", "23", "44", "54", "P0"}, code[:min(2, len(code))]) {
		return health.Parkf("PostgreSQL: %w%s", pgErr, columnOf(pgErr))
	}
	return pgurl.Classify(err, d.address, "the url")
}

// columnOf adds the column, which COPY names only in an error's context.
func columnOf(err *pgconn.PgError) string {
	if _, rest, ok := strings.Cut(err.Where, ", column "); ok {
		name, _, _ := strings.Cut(rest, ":")
		return ", in column " + name
	}
	return ""
}
