// Package sqlserver is the destination for SQL Server 2016 or later, and Azure SQL.
package sqlserver

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/mssqlconn"
)

const writeTimeout = 2 * time.Minute // after this, a silent server counts as gone

// sessionSettings runs whenever a connection leaves the pool. We lose any deadlock, and bad
// data is an error rather than a NULL or a shorter value, whatever the server's defaults.
const sessionSettings = `SET DEADLOCK_PRIORITY LOW;
SET LOCK_TIMEOUT 3000;
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET XACT_ABORT ON;
SET IMPLICIT_TRANSACTIONS OFF;
SET NOCOUNT ON;
SET ARITHABORT ON;
SET ANSI_WARNINGS ON;
SET ANSI_PADDING ON;
SET ANSI_NULLS ON;
SET QUOTED_IDENTIFIER ON;`

// Database implements dest.Database.
type Database struct {
	dialect
	sqldest.Ledger
	address string
	exposed bool // see mssqlconn.Connector.IsExposed
	pool    *sqldest.Pool
}

// New returns a database that connects when it is first used.
func New(opts dest.Options) (*Database, error) {
	connector, err := mssqlconn.New("the sink's url", opts.URL)
	if err != nil {
		return nil, err
	}
	connector.NameApplication("auditrelay sink:" + opts.Sink)
	connector.SessionSQL = sessionSettings
	d := &Database{dialect: dialect{opts.Offsets, opts.Letters}, address: connector.Address(), exposed: connector.IsExposed()}
	d.pool = sqldest.New(connector, d.classify)
	d.Ledger = d.newLedger(opts.Sink)
	return d, nil
}

// Close implements dest.Database.
func (d *Database) Close() { d.pool.Close() }

// Apply implements dest.Database.
func (d *Database) Apply(ctx context.Context, statement string) error {
	return sqldest.DDLError(d.exec(ctx, statement))
}

// Write implements dest.Database.
//
// SQL Server never gives up on a client that freezes in a transaction, and KILL takes
// a right over the whole server. So the statements are gathered first and sent as one
// batch, from BEGIN to COMMIT. The server starts on it only when it has it all, and
// holds no lock while it waits for us. Its errors therefore come from Write.
func (d *Database) Write(ctx context.Context, do func(dest.Tx) error) error {
	b := d.newBatch()
	if err := do(b); err != nil || b.failed != nil || len(b.statements) == 0 {
		return cmp.Or(err, b.failed)
	}
	return d.exec(ctx, b.text(), b.args...)
}

func (d *Database) exec(ctx context.Context, batch string, args ...any) error {
	return d.pool.With(ctx, func(conn *sql.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		_, err := conn.ExecContext(ctx, batch, args...)
		return err
	})
}

// Driver is this package's entry in the table of back ends.
func Driver() dest.Driver {
	return dest.Driver{Database: func(opts dest.Options) (dest.Database, error) { return New(opts) }}
}

// batch implements dest.Tx, by gathering statements and their parameters.
type batch struct {
	*Database
	statements []string
	closing    []string // statements that come last
	args       []any    // the first is the sink's name
	parksRows  bool     // it adds a letter that Supersede could mark
	failed     error    // why some rows could not be added; the batch is then never sent
}

func (d *Database) newBatch() *batch { return &batch{Database: d, args: []any{d.Sink}} }

func (b *batch) add(format string, args ...any) {
	b.statements = append(b.statements, fmt.Sprintf(format, args...))
}

// param adds a parameter, and returns its name.
func (b *batch) param(value any) string {
	b.args = append(b.args, value)
	return fmt.Sprintf("@p%d", len(b.args))
}

// text returns the whole batch. It needs its CATCH, since XACT_ABORT lets a batch carry on after a trigger's RAISERROR.
func (b *batch) text() string {
	return "BEGIN TRY\nBEGIN TRANSACTION;\n" + strings.Join(slices.Concat(b.statements, b.closing), "\n") + `
COMMIT TRANSACTION;
END TRY
BEGIN CATCH
IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION;
THROW;
END CATCH;`
}
