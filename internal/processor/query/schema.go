package query

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/processor"
)

// A query keeps its state in a schema of its own, and drops that when it ends. If it dies, a later query drops the schema.
const (
	// querySchemas matches the schemas of ad hoc queries. No processor's name has a $.
	querySchemas = `_sql\$[a-z2-7]{16}$`
	// queryLocks is the class of the locks that a session holds for as long as the query with some schema lives.
	queryLocks = "hashtext('auditrelay queries')"
)

func newName() string { return "sql$" + strings.ToLower(rand.Text()[:16]) }

// claimSchema marks a query's schema as in use until release is called, and drops those of
// queries that have died. It comes before the schema is made. If the claim is lost, it calls lost.
func claimSchema(ctx context.Context, p *processor.Processor, url string, lost func(error)) (release func(), _ error) {
	pool, err := pgurl.Parse("the url", url) // The url may have settings for a pool, which no server knows.
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, pool.ConnConfig)
	if err != nil {
		return nil, pgurl.Classify(err, pgurl.Address(&pool.ConnConfig.Config), "the url")
	}
	const neverIdle = "(SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout')"
	_, err = conn.Exec(ctx, "SELECT pg_advisory_lock("+queryLocks+", hashtext($1)), "+neverIdle, p.Schema)
	if err == nil {
		err = dropAbandoned(ctx, p, conn)
	}
	if err != nil {
		_ = conn.Close(ctx) // The first error is the one that matters.
		return nil, err
	}
	held, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer conn.Close(context.WithoutCancel(ctx))
		// Nothing notifies this session, so the wait ends only when the session does.
		if _, err := conn.WaitForNotification(held); held.Err() == nil {
			lost(health.Stopf("the query's connection to PostgreSQL has ended: %w", err).WithFix("run it again"))
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}, nil
}

func dropAbandoned(ctx context.Context, p *processor.Processor, conn *pgx.Conn) error {
	// The CASE keeps the planner from trying the lock of any other schema.
	rows, _ := conn.Query(ctx, `SELECT nspname::text FROM pg_namespace WHERE CASE WHEN nspname ~ $1 AND pg_has_role(nspowner, 'USAGE')
		THEN pg_try_advisory_lock(`+queryLocks+`, hashtext(nspname::text)) END`, querySchemas)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string]) // It reports Query's error too.
	for _, name := range names {
		_ = dropSchema(ctx, p, name) // One that someone has built on stays, and is no reason to refuse this query.
	}
	return err
}

func dropSchema(ctx context.Context, p *processor.Processor, schema string) error {
	return p.Transact(ctx, func(conn *pgx.Conn) error {
		if err := processor.DropTables(ctx, conn, schema); err != nil {
			return err
		}
		_, err := conn.Exec(ctx, "DROP SCHEMA IF EXISTS "+pgx.Identifier{schema}.Sanitize())
		return err
	})
}
