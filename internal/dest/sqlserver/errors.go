package sqlserver

import (
	"errors"
	"fmt"
	"slices"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	duplicateKey = 2627

	// Our own batches throw these.
	moved          = 57301
	lostCharacters = 57302
	retyped        = 57303
	filtered       = 57304
)

// has reports whether the server gave an error of one of these numbers. One failure can bring several.
func has(reply mssql.Error, numbers ...int32) bool {
	return slices.Contains(numbers, reply.Number) ||
		slices.ContainsFunc(reply.All, func(e mssql.Error) bool { return slices.Contains(numbers, e.Number) })
}

func isMissingSyntax(err error) bool {
	reply, ok := errors.AsType[mssql.Error](err)
	return ok && (reply.Class == 15 || has(reply, 208))
}

func (d *Database) classify(err error) error {
	reply, ok := errors.AsType[mssql.Error](err)
	switch {
	case !ok:
		return health.Waitf("cannot reach SQL Server at %s: %w", d.address, err).
			WithFix("check that it is running, and that the sink's url names it")
	case has(reply, moved):
		return dest.ErrMoved
	case has(reply, filtered):
		return health.Stopf("SQL Server: %w", err).WithFix("run `auditrelay doctor`")
	case has(reply, retyped, 207, 208, 2705, 2714, 4902): // The others say that a column or table is missing, or exists.
		return fmt.Errorf("%w: %w", dest.ErrChanged, err)
	case has(reply, 4060, 4063): // These also come while the database recovers, and then together with 18456.
		return health.Waitf("SQL Server at %s cannot open the database: %w", d.address, err).
			WithFix("check the database in the sink's url, that it is online, and that the login has a user in it")
	case has(reply, 18452, 18456, 18486, 18487, 18488):
		return health.Stopf("SQL Server at %s refused the login: %w", d.address, err).
			WithFix("check the user and password in the sink's url")
	case has(reply, 229, 230, 262, 297, 300, 916, 1088, 2760):
		return health.Stopf("SQL Server: %w", err).WithFix(sqldest.FixGrants)
	case has(reply, 1205, 1222):
		return health.Waitf("the destination is locked, by a migration or by another copy: %w", err)
	case has(reply, 976, 978, 3906):
		return health.Waitf("SQL Server at %s is read-only: %w", d.address, err).WithFix("point the sink's url at the primary")
	case isAboutData(reply):
		return health.Parkf("SQL Server: %w", err)
	// The statement does not fit the table: its types, identity, computed columns, collations or width.
	case reply.Class == 15, has(reply, 206, 257, 271, 273, 402, 447, 468, 529, 544, 1701, 1702, 1904, 1919, 1934, 8102, 8622):
		return health.Stopf("SQL Server: %w", err).WithFix("run `auditrelay doctor`")
	default:
		return health.Waitf("SQL Server at %s: %w", d.address, err)
	}
}

func isAboutData(reply mssql.Error) bool {
	const firstXML, lastXML, firstOfUsers = 9400, 9465, 50000
	return has(reply, 220, 232, 235, 241, 242, 244, 245, 248, 281, 293, 295, 296, 298, 517) || // a conversion
		has(reply, 8114, 8115, 8134, 8169, 13609) || // a conversion or arithmetic
		has(reply, 511, 1946, 2628, 8152) || // too long
		has(reply, 515, 547, 550, 2601, duplicateKey, 33504) || // a constraint, or a security policy that blocks the row
		has(reply, 3609, 6522) || // a trigger's ROLLBACK, or a spatial type's parser
		firstXML <= reply.Number && reply.Number <= lastXML ||
		reply.Number >= firstOfUsers // a trigger's THROW or RAISERROR, or ours
}
