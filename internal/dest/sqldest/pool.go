package sqldest

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	maxConnections = 4
	// After this, a server that has not answered a login or a query counts as gone.
	readTimeout = 30 * time.Second
)

// Pool lends out a few connections of a database/sql driver, and classifies the errors that come back.
type Pool struct {
	db       *sql.DB
	classify func(error) error
}

// New does no I/O. The classifier gets the errors that have no kind yet.
func New(connector driver.Connector, classify func(error) error) *Pool {
	db := sql.OpenDB(boundedLogin{connector, readTimeout})
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	return &Pool{db, classify}
}

// boundedLogin gives every login a deadline. When callers are queued, database/sql
// connects for them in one goroutine and with none, so that one silent server would
// keep it from connecting for all of them.
type boundedLogin struct {
	driver.Connector
	timeout time.Duration
}

func (b boundedLogin) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	return b.Connector.Connect(ctx)
}

// Close ends the connections.
func (p *Pool) Close() { _ = p.db.Close() }

// With lends out one connection. Unlike a statement on a sql.DB, nothing on it is
// ever sent again on another.
//
// After any error but a Park error the connection is dropped. That ends whatever
// it had open, and after a failover the next one finds the new primary.
func (p *Pool) With(ctx context.Context, use func(*sql.Conn) error) error {
	waiting, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	conn, err := p.db.Conn(waiting)
	if err != nil {
		return Classify(ctx, err, p.classify)
	}
	defer conn.Close()
	err = Classify(ctx, use(conn), p.classify)
	if err != nil && health.KindOf(err) != health.Park {
		Drop(conn)
	}
	return err
}

// Drop closes a connection, so that it does not go back to the pool.
func Drop(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// Read implements Reader.
func (p *Pool) Read(ctx context.Context, read func(Rows) error, query string, args ...any) error {
	return p.With(ctx, func(conn *sql.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		return Conn{conn}.Read(ctx, read, query, args...)
	})
}

// Conn is a connection as a Reader, for queries within a transaction.
type Conn struct{ *sql.Conn }

// Read implements Reader.
func (c Conn) Read(ctx context.Context, read func(Rows) error, query string, args ...any) error {
	rows, err := c.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return cmp.Or(read(rows), rows.Err())
}

// Reader runs a query that changes nothing. It hands the rows to read, and then closes them and reports their error.
type Reader interface {
	Read(ctx context.Context, read func(Rows) error, query string, args ...any) error
}

// Rows is the result of a query, from database/sql or from pgx.
type Rows interface {
	Next() bool
	Scan(fields ...any) error
}

// Query collects the rows of a query. Fields says where each column of a row goes.
func Query[T any](ctx context.Context, db Reader, fields func(*T) []any, query string, args ...any) (found []T, err error) {
	err = db.Read(ctx, func(rows Rows) error {
		for rows.Next() {
			var item T
			if err := rows.Scan(fields(&item)...); err != nil {
				return err
			}
			found = append(found, item)
		}
		return nil
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return found, nil
}

// Value returns the one value that a statement selects, or the zero value if it has no rows.
func Value[T any](ctx context.Context, db Reader, query string, args ...any) (value T, err error) {
	found, err := Query(ctx, db, func(v *T) []any { return []any{v} }, query, args...)
	if len(found) > 0 {
		value = found[0]
	}
	return value, err
}

// Keys collects the columns of a table's unique keys. The query selects an index and a column, in the order of both.
func Keys(ctx context.Context, db Reader, query string, args ...any) (keys [][]string, err error) {
	type part struct{ index, column string }
	parts, err := Query(ctx, db, func(p *part) []any { return []any{&p.index, &p.column} }, query, args...)
	for i, p := range parts {
		if i == 0 || p.index != parts[i-1].index {
			keys = append(keys, nil)
		}
		keys[len(keys)-1] = append(keys[len(keys)-1], p.column)
	}
	return keys, err
}
