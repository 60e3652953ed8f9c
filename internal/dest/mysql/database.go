// Package mysql is the destination for MySQL and MariaDB.
package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/go-sql-driver/mysql"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/sqldest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Database implements dest.Database.
type Database struct {
	dialect
	sqldest.Ledger
	pool              *sqldest.Pool
	address, database string
}

// New returns a database that connects when it is first used.
func New(opts dest.Options) (*Database, error) {
	cfg, err := parseURL(opts.URL)
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, health.Usagef("the sink's url does not suit MySQL: %w", err).WithFix(urlFix)
	}
	d := &Database{dialect: dialect{opts.Offsets, opts.Letters}, address: cfg.Addr, database: cfg.DBName}
	d.pool = sqldest.New(sessions{connector}, d.classify)
	d.Ledger = d.newLedger(opts.Sink)
	return d, nil
}

// Close implements dest.Database.
func (d *Database) Close() { d.pool.Close() }

// sessions makes connections that behave the same whatever the server's defaults.
type sessions struct{ driver.Connector }

func (s sessions) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := s.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	for _, statement := range []string{
		// Without these modes, the server cuts a value to fit, takes an id of 0 for a
		// request for the next one, and makes a MyISAM table if InnoDB is off.
		`SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
			time_zone = '+00:00', autocommit = 1, completion_type = 'NO_CHAIN', sql_safe_updates = 0,
			innodb_lock_wait_timeout = 3, lock_wait_timeout = 3`,
		// Gap locks would make instances that write different rows deadlock.
		"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
	} {
		if _, err := conn.(driver.ExecerContext).ExecContext(ctx, statement, nil); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	return conn, nil
}

// Apply implements dest.Database.
func (d *Database) Apply(ctx context.Context, statement string) error {
	return sqldest.DDLError(d.pool.With(ctx, func(conn *sql.Conn) error { return run(ctx, conn, statement) }))
}

// run stops at the first statement that fails.
func run(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// While a transaction is open, the server hangs up on a client that falls silent,
// even in the middle of a packet. So a frozen instance loses its locks.
const (
	shortTimeouts   = "SET wait_timeout = 10, net_read_timeout = 10, net_write_timeout = 10"
	defaultTimeouts = "SET wait_timeout = DEFAULT, net_read_timeout = DEFAULT, net_write_timeout = DEFAULT"
)

// Write implements dest.Database.
func (d *Database) Write(ctx context.Context, do func(dest.Tx) error) error {
	return d.pool.With(ctx, func(conn *sql.Conn) error {
		if err := run(ctx, conn, shortTimeouts, "START TRANSACTION"); err != nil {
			return err
		}
		t := &tx{Database: d, conn: sqldest.Conn{Conn: conn}}
		err := do(t)
		// A row may have been refused only because its column has a new type.
		if err == nil || health.KindOf(sqldest.Classify(ctx, err, d.classify)) == health.Park {
			err = cmp.Or(t.compareTypes(ctx), err)
		}
		if err == nil {
			t.exec(ctx, "COMMIT")
			err = t.failed
		}
		closing := []string{defaultTimeouts}
		if err != nil {
			closing = []string{"ROLLBACK", defaultTimeouts}
		}
		if run(ctx, conn, closing...) != nil {
			sqldest.Drop(conn)
		}
		return err
	})
}

// tx implements dest.Tx. Write classifies its errors.
type tx struct {
	*Database
	conn sqldest.Conn
	// After an error, the server may have undone the transaction or only part of it.
	// Either way it would take further statements and commit them, so we send none.
	failed    error
	maxPacket int           // 0 until it is needed
	checked   []*dest.Table // by CheckTypes
}

// exec returns how many rows a statement matched, whether or not it changed them. Its error is left in t.failed.
func (t *tx) exec(ctx context.Context, statement string, args ...any) (matched int64) {
	if t.failed == nil {
		t.failed = t.checkPacketSize(ctx, args)
	}
	var result sql.Result
	if t.failed == nil {
		result, t.failed = t.conn.ExecContext(ctx, statement, args...)
	}
	if t.failed == nil {
		matched, t.failed = result.RowsAffected()
	}
	return matched
}

// checkPacketSize refuses a value that the server would hang up on, which would look like an
// outage. The driver sends long values apart, so their sum does not matter.
func (t *tx) checkPacketSize(ctx context.Context, args []any) error {
	const leastMaxPacket = 1024
	for _, arg := range args {
		text, _ := arg.(string)
		if len(text) > leastMaxPacket && t.maxPacket == 0 {
			if err := t.conn.QueryRowContext(ctx, "SELECT @@max_allowed_packet").Scan(&t.maxPacket); err != nil {
				return err
			}
		}
		if len(text) > max(leastMaxPacket, t.maxPacket) {
			return health.Parkf("a value of %d bytes is over the server's max_allowed_packet of %d", len(text), t.maxPacket).
				WithFix(raiseMaxPacket)
		}
	}
	return nil
}

// Driver is this package's entry in the table of back ends.
func Driver() dest.Driver {
	return dest.Driver{Database: func(opts dest.Options) (dest.Database, error) { return New(opts) }, CheckURL: checkURL}
}
