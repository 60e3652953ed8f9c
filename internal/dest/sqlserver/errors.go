package sqlserver

import (
	"errors"
	"fmt"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/mssqlconn"
)

const (
	duplicateKey = 2627

	// Our own batches throw these.
	moved          = 57301
	lostCharacters = 57302
	retyped        = 57303
	filtered       = 57304
)

func isMissingSyntax(err error) bool {
	reply, ok := errors.AsType[mssql.Error](err)
	return ok && reply.Class == 15 || mssqlconn.HasNumber(err, 208)
}

func (d *Database) classify(err error) error {
	reply, _ := errors.AsType[mssql.Error](err)
	has := func(numbers ...int32) bool { return mssqlconn.HasNumber(err, numbers...) }
	switch login := mssqlconn.ExplainLogin(err, d.address, "the sink's url"); {
	case login != nil:
		return login
	case has(moved):
		return dest.ErrMoved
	case has(filtered):
		return health.Stopf("SQL Server: %w", err).WithFix("run `auditrelay doctor`")
	case has(retyped, 207, 208, 2705, 2714, 4902): // The others say that a column or table is missing, or exists.
		return fmt.Errorf("%w: %w", dest.ErrChanged, err)
	case has(229, 230, 262, 297, 300, 916, 1088, 2760):
		return health.Stopf("SQL Server: %w", err).WithFix(sqldest.FixGrants)
	case has(1205, 1222):
		return health.Waitf("the destination is locked, by a migration or by another copy: %w", err)
	case has(976, 978, 3906):
		return health.Waitf("SQL Server at %s is read-only: %w", d.address, err).WithFix("point the sink's url at the primary")
	case has(220, 232, 235, 241, 242, 244, 245, 248, 281, 293, 295, 296, 298, 517), // a conversion
		has(8114, 8115, 8134, 8169, 13609),            // a conversion or arithmetic
		has(511, 1946, 2628, 8152),                    // too long
		has(515, 547, 550, 2601, duplicateKey, 33504), // a constraint, or a security policy that blocks the row
		has(3609, 6522),                               // a trigger's ROLLBACK, or a spatial type's parser
		9400 <= reply.Number && reply.Number <= 9465,  // bad XML
		reply.Number >= 50000:                         // a trigger's THROW or RAISERROR, or ours
		return health.Parkf("SQL Server: %w", err)
	// The statement does not fit the table: its types, identity, computed columns, collations or width.
	case reply.Class == 15, has(206, 257, 271, 273, 402, 447, 468, 529, 544, 1701, 1702, 1904, 1919, 1934, 8102, 8622):
		return health.Stopf("SQL Server: %w", err).WithFix("run `auditrelay doctor`")
	default:
		return health.Waitf("SQL Server at %s: %w", d.address, err)
	}
}
