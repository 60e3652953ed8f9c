package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/auditrelay/auditrelay/internal/source"
)

// identity is source.Entity.Identity. Nothing on disk would do, since a snapshot
// has it too: the system identifier, the timeline and the database's oid.
const identity = `concat(current_database(), ' (server started ',
	to_char(pg_postmaster_start_time() AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US'), ' UTC)')`

// readOnly is true on a server that the application's writes have left.
//
// ALTER DATABASE ... SET does not reach open sessions, so the catalog is asked
// before the session. A setting on our own role says nothing about the
// application, and it hides the others.
const readOnly = `(pg_is_in_recovery() OR coalesce((
	SELECT setrole = 0 AND split_part(setting, '=', 2)::boolean FROM pg_db_role_setting, unnest(setconfig) setting
	WHERE starts_with(setting, 'default_transaction_read_only=') AND (setrole = 0 OR pg_get_userbyid(setrole) = session_user)
		AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
	ORDER BY setrole DESC, setdatabase DESC LIMIT 1), current_setting('default_transaction_read_only')::boolean))`

// Reconnect implements source.Database.
func (d *Database) Reconnect() { d.conn.pool.Reset() }

// Identify implements source.Database.
func (d *Database) Identify(ctx context.Context) (_ string, err error) {
	c := d.conn
	if c.database, err = c.identify(ctx); err != nil {
		return "", err
	}
	return c.database, c.read(ctx) // whose guard refuses a read-only database
}

// identify returns the identity of the database that answers now.
func (c conn) identify(ctx context.Context) (database string, err error) {
	err = c.unguarded(ctx, statement{sql: "SELECT " + identity, row: func(v [][]byte) { database = string(v[0]) }})
	return database, err
}

// checkDatabase takes the guard's row, and refuses an answer that comes from a
// read-only database or from another one than ours.
func (c conn) checkDatabase(v [][]byte) error {
	switch {
	case c.database == "":
		return nil
	case v[1][0] != 0:
		return c.errStandby()
	case string(v[0]) != c.database:
		c.pool.Reset() // it may hold connections to both
		return source.ErrChanged
	}
	return nil
}

var errReadOnlyHost = errors.New("the server is read-only")

// skipReadOnlyHosts has new connections choose among a URL's hosts the one that
// takes writes. A lone host is not asked, so `init` still works on a standby.
func skipReadOnlyHosts(config *pgconn.Config) {
	otherHost := func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port }
	if !slices.ContainsFunc(config.Fallbacks, otherHost) {
		return
	}
	config.ValidateConnect = func(ctx context.Context, pg *pgconn.PgConn) error {
		results, err := pg.Exec(ctx, "SELECT "+readOnly).ReadAll()
		if err == nil && string(results[0].Rows[0][0]) == "t" {
			return errReadOnlyHost
		}
		return err
	}
}

// serverID changes when the server restarts or another takes over. When one
// backend crashes, the postmaster recovers without restarting, and only the
// reset of the statistics shows it.
const serverID = `concat(extract(epoch FROM pg_postmaster_start_time()), '/', extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()))`

// backendID tells a backend from an earlier one with its pid. A Unix socket has
// no port, and there the backend's start time, which costs more to read, stands in.
const backendID = `(extract(epoch FROM pg_postmaster_start_time()) || '/' || pg_backend_pid() || '/' ||
	coalesce(inet_client_port()::text, (SELECT extract(epoch FROM backend_start)::text FROM pg_stat_get_activity(pg_backend_pid()))))`

// maxBackends bounds the list that each poll sends, as connections come and go.
const maxBackends = 32

// serverCache saves asking for serverID at every poll: before PostgreSQL 15, each
// such question makes the server write all its statistics to a file. A crash ends
// every backend, so the answer still holds while one that has given it is alive.
type serverCache struct {
	last atomic.Pointer[serverAnswer]
}

type serverAnswer struct {
	id       string
	backends []string
}

// query returns a text expression, and the function that makes a serverID of its
// value. It appends the expression's argument to the statement's.
func (c *serverCache) query(s *statement) (sql string, decode func([]byte) string) {
	var known serverAnswer
	if last := c.last.Load(); last != nil {
		known = *last
	}
	s.args = append(s.args, array(known.backends))
	sql = fmt.Sprintf("CASE WHEN %s = ANY ($%d::text[]) THEN '' ELSE concat(%s, ' ', %[1]s) END", backendID, len(s.args), serverID)
	return sql, func(value []byte) string {
		id, backend, asked := strings.Cut(string(value), " ")
		if !asked {
			return known.id
		}
		now := serverAnswer{id, []string{backend}}
		if id == known.id {
			now.backends = slices.Concat(now.backends, known.backends[:min(len(known.backends), maxBackends-1)])
		}
		c.last.Store(&now)
		return id
	}
}
