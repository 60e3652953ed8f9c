// Package postgres is the PostgreSQL destination. It keeps no session state and
// prepares no named statements, so it works through a transaction pooler.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
)

const (
	// After these, a silent server counts as gone.
	readTimeout  = 30 * time.Second
	writeTimeout = 2 * time.Minute
)

// Database implements dest.Database.
type Database struct {
	dialect
	sink    string
	pool    *pgxpool.Pool
	address string
	// partitioning is described only to a Warehouse. An upsert needs a table's keys as they are.
	partitioning bool
}

// New returns a database that connects when it is first used.
func New(opts dest.Options) (*Database, error) {
	pc, err := pgurl.Parse("the url", opts.URL)
	if err != nil {
		return nil, err
	}
	pc.MaxConns = int32(max(4, opts.Workers+2))
	cc := pc.ConnConfig
	cc.DefaultQueryExecMode = pgx.QueryExecModeExec
	cc.RuntimeParams["application_name"] = cmp.Or(cc.RuntimeParams["application_name"], "auditrelay")
	pool, err := pgxpool.NewWithConfig(context.Background(), pc)
	if err != nil {
		return nil, err
	}
	return &Database{
		dialect: dialect{offsets: opts.Offsets, letters: opts.Letters},
		sink:    opts.Sink,
		pool:    pool,
		address: net.JoinHostPort(cc.Host, strconv.Itoa(int(cc.Port))),
	}, nil
}

// Close implements dest.Database.
func (d *Database) Close() { d.pool.Close() }

// guard opens every transaction that writes. The name is how evict knows ours,
// and cells hold times in UTC.
const guard = `SELECT
	set_config('application_name', $1, true),
	set_config('lock_timeout', '3s', true),
	set_config('idle_in_transaction_session_timeout', '10s', true),
	set_config('jit', 'off', true),
	set_config('TimeZone', 'UTC', true)`

// evict ends the transactions of this sink's frozen copies. No timeout of the
// server's covers a client that stops in the middle of a COPY or of a message.
const evict = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE application_name = $1 AND usename = session_user AND datname = current_database()
	AND wait_event = 'ClientRead' AND xact_start < now() - interval '10s'
	AND pid IN (SELECT pid FROM pg_locks WHERE relation = to_regclass($2))`

func (d *Database) label() string { return "auditrelay sink:" + d.sink }

// Write implements dest.Database.
func (d *Database) Write(ctx context.Context, do func(dest.Tx) error) error {
	return d.write(ctx, func(t tx) error { return do(t) })
}

func (d *Database) write(ctx context.Context, do func(tx) error) error {
	err := d.transaction(ctx, func(conn *pgx.Conn) error { return do(tx{d, conn}) })
	if sqlState(err) == codeLockTimeout {
		d.evict(ctx, d.offsets)
	}
	return err
}

// evict ends the frozen transactions that have used a table. If it fails, the next try will.
func (d *Database) evict(ctx context.Context, table dest.Name) {
	_ = d.with(ctx, readTimeout, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, evict, d.label(), qualified(table))
		return err
	})
}

// Apply implements dest.Database.
func (d *Database) Apply(ctx context.Context, statement string) error {
	err := d.transaction(ctx, func(conn *pgx.Conn) error {
		// Even with IF NOT EXISTS, two copies that make one table collide in the catalog.
		// And while an ALTER waits, the table's readers wait behind it.
		const prepare = "SELECT pg_advisory_xact_lock(hashtext('auditrelay sinks')), set_config('lock_timeout', '1s', true)"
		if _, err := conn.Exec(ctx, prepare); err != nil {
			return err
		}
		return conn.PgConn().Exec(ctx, statement).Close()
	})
	if sqlState(err) == codeDuplicate { // IF NOT EXISTS trusted a cache that had not heard of the other copy yet
		return dest.ErrChanged
	}
	if err != nil && health.KindOf(err) == health.Park { // no row is to blame
		return health.Stopf("%w", err).WithFix("make the table yourself, starting from `auditrelay sinks print`")
	}
	return err
}

// transaction is READ COMMITTED whatever the role's default, so that a statement
// that has waited for a lock sees what its holder wrote.
func (d *Database) transaction(ctx context.Context, do func(*pgx.Conn) error) error {
	return d.with(ctx, writeTimeout, func(conn *pgx.Conn) error {
		var opening pgx.Batch
		opening.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
		opening.Queue(guard, d.label())
		err := conn.SendBatch(ctx, &opening).Close()
		if err == nil {
			err = do(conn)
		}
		if err != nil {
			_, _ = conn.Exec(ctx, "ROLLBACK") // if this fails, the pool drops the connection
			return err
		}
		tag, err := conn.Exec(ctx, "COMMIT")
		if err == nil && tag.String() != "COMMIT" {
			return pgx.ErrTxCommitRollback
		}
		return err
	})
}

// with lends out a connection for a limited time, and sorts the error that comes back.
func (d *Database) with(ctx context.Context, limit time.Duration, use func(*pgx.Conn) error) error {
	waiting, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	pooled, err := d.pool.Acquire(waiting)
	if err == nil {
		defer pooled.Release()
		socket := pooled.Conn().PgConn().Conn()
		defer time.AfterFunc(limit, func() { _ = socket.Close() }).Stop()
		if err = use(pooled.Conn()); pooled.Conn().IsClosed() && ctx.Err() == nil {
			d.pool.Reset() // its idle siblings are probably dead too
		}
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if _, sorted := errors.AsType[*health.Error](err); sorted || err == nil || errors.Is(err, dest.ErrMoved) || errors.Is(err, dest.ErrChanged) {
		return err
	}
	if explained := pgurl.ExplainTLS(err, d.address, "the url"); explained != nil {
		return explained
	}
	return d.classify(err)
}

// query collects the rows of a statement that changes nothing.
func query[T any](ctx context.Context, d *Database, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	err = d.with(ctx, readTimeout, func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, sql, args...) // CollectRows reports its error
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	return found, err
}

// Driver is this package's entry in the table of back ends.
func Driver() dest.Driver {
	return dest.Driver{
		Database:  func(opts dest.Options) (dest.Database, error) { return New(opts) },
		Warehouse: func(opts dest.Options) (dest.Warehouse, error) { return NewWarehouse(opts) },
		CheckURL:  checkURL,
	}
}

func checkURL(found *health.Findings, url string) {
	config, err := pgurl.Parse("", url)
	if err != nil {
		return // Opening the destination reports that.
	}
	if host := pgurl.UnverifiedHost(&config.ConnConfig.Config); host != "" {
		found.Warn("encryption", "write sslmode=verify-full in the url, and sslrootcert=FILE for a private authority",
			"nothing verifies that %s is your PostgreSQL server", host)
	}
}
