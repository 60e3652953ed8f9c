package sqldest

import (
	"context"
	"errors"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// These fixes suit the errors of any database.
const (
	FixGrants = "grant what `auditrelay doctor` asks for, or have a DBA run `auditrelay sinks print` and set create: false"
	FixCreate = "make the table yourself, starting from `auditrelay sinks print`"
)

// Classify passes a driver's error to classify, unless the context has ended or the error has its meaning already.
func Classify(ctx context.Context, err error, classify func(error) error) error {
	_, classified := errors.AsType[*health.Error](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err == nil, classified, errors.Is(err, dest.ErrMoved), errors.Is(err, dest.ErrChanged):
		return err
	}
	return classify(err)
}

// DDLError turns a Park error into a Stop error, because no row is to blame when DDL fails.
func DDLError(err error) error {
	if health.KindOf(err) == health.Park {
		return health.Stopf("%w", err).WithFix(FixCreate)
	}
	return err
}

// Need is the privileges that a sink needs on one table.
type Need struct {
	Table      dest.Name
	Privileges []string
}

// Needs returns what a sink needs on its target, its offsets and its letters, in that order.
func Needs(target, offsets, letters dest.Name, mirror bool) []Need {
	all := []string{"SELECT", "INSERT", "UPDATE", "DELETE"}
	needs := []Need{{target, all}, {offsets, all[:3]}, {letters, all}}
	if !mirror {
		needs[0].Privileges = []string{"INSERT"}
	}
	return needs
}

// WarnIgnoresCase reports a key column whose collation ignores case, and suggests another collation.
func WarnIgnoresCase(found *health.Findings, table dest.Name, column, collation string) {
	found.Warn("table", "if keys can differ so, give the column the collation "+collation,
		"key column %s of %s ignores case, so of two keys that differ only in case, the later is a bad record", column, table)
}
