package processor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pgurl"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/streamsql"
)

// Forever is the grace with which no record is late.
const Forever time.Duration = math.MaxInt64

const (
	// querySchemas matches the schemas of ad hoc queries. No processor's name has a $.
	querySchemas = `_sql\$[a-z2-7]{16}$`
	// queryLock is held by a session for as long as the query with that schema lives.
	queryLock = "(hashtext('auditrelay queries'), hashtext($1))"
)

// QueryName returns a new name for an ad hoc query.
func QueryName() string { return "sql$" + strings.ToLower(rand.Text()[:16]) }

// QueryTopics lists the topics that an ad hoc query reads, the stream first.
func QueryTopics(text string) (topics []string, _ error) {
	s, err := streamsql.Parse(text)
	if err == nil && s.Into.Text != "" {
		err = streamsql.Errorf(s.Into.Pos, "an ad hoc query writes no topic").WithFix("remove INSERT INTO, or put the statement under processors in the config")
	}
	if e, ok := errors.AsType[*streamsql.Error](err); ok {
		return nil, health.Usagef("%s", e.In(text)).WithFix("%s", e.Fix)
	} else if err != nil {
		return nil, err
	}
	topics = []string{s.From.Name.Text}
	for _, j := range s.Joins {
		topics = append(topics, j.Name.Text)
	}
	for i := range topics {
		for _, named := range slices.Backward(s.With) {
			if strings.EqualFold(named.Name.Text, topics[i]) {
				topics[i] = named.From.Name.Text
			}
		}
	}
	return topics, nil
}

// Limit returns the statement's LIMIT, or else the most that there can be.
func (p *Processor) Limit() int64 {
	if p.statement.Limit == nil {
		return math.MaxInt64
	}
	return p.statement.Limit.Rows
}

// needsNoFields reports whether a topic that has no schema yet may do for the statement.
func (p *Processor) needsNoFields() bool {
	return p.statement.Into.Text == "" && !slices.ContainsFunc(p.statement.Items, func(it streamsql.Item) bool { return it.Star })
}

// Claim marks a query's schema as in use until release is called, and drops those of
// queries that have died. Call it before Open. If the claim is lost, it calls lost.
func (p *Processor) Claim(ctx context.Context, lost func(error)) (release func(), _ error) {
	// The pool explains a server that cannot be reached.
	if err := p.transact(ctx, func(*pgx.Conn) error { return nil }); err != nil {
		return nil, err
	}
	conn, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	_, err = conn.Exec(ctx, "SELECT pg_advisory_lock"+queryLock+", (SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout')", p.schema)
	if err == nil {
		err = p.dropAbandoned(ctx, conn)
	}
	if err != nil {
		_ = conn.Close(ctx) // the first error is the news
		return nil, err
	}
	held, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer conn.Close(context.WithoutCancel(ctx))
		// Nothing notifies this session, so the wait ends only with it.
		if _, err := conn.WaitForNotification(held); held.Err() == nil {
			lost(health.Stopf("the query's connection to PostgreSQL has ended: %w", err).WithFix("run it again"))
		}
	}()
	return func() { cancel(); <-ended }, nil
}

// connect takes the pool's form of the url, which may have settings that no server knows.
func (p *Processor) connect(ctx context.Context) (*pgx.Conn, error) {
	pool, err := pgurl.Parse("the url", p.cfg.URL)
	if err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, pool.ConnConfig)
	if err == nil {
		return conn, nil
	}
	attempts := strings.Join(strings.Fields(err.Error()), " ") // the driver gives each a line
	server := net.JoinHostPort(pool.ConnConfig.Host, strconv.Itoa(int(pool.ConnConfig.Port)))
	return nil, cmp.Or(pgurl.ExplainTLS(err, server, "the url"), errors.New(attempts))
}

func (p *Processor) dropAbandoned(ctx context.Context, conn *pgx.Conn) error {
	rows, _ := conn.Query(ctx, "SELECT nspname::text FROM pg_namespace WHERE nspname ~ $1 AND pg_has_role(nspowner, 'USAGE')", querySchemas)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string]) // which reports Query's error
	for i := 0; i < len(names) && err == nil; i++ {
		var abandoned bool
		if err = conn.QueryRow(ctx, "SELECT pg_try_advisory_lock"+queryLock, names[i]).Scan(&abandoned); abandoned {
			// One that someone has built on stays, and is no reason to refuse this query.
			_ = (&Processor{schema: names[i], db: p.db}).Drop(ctx)
		}
	}
	return err
}

// IsTotal reports whether the statement has aggregates and no GROUP BY, and so one result.
func (p *Plan) IsTotal() bool { return p.Key != nil && len(p.Key) == 0 }

// OpenQuery is Open for an ad hoc query, and checks its ORDER BY.
func (p *Processor) OpenQuery(ctx context.Context, cluster *kafka.Cluster) (*Job, error) {
	j, err := p.Open(ctx, cluster)
	if sqlState(err) == codeNoPrivilege { // nobody can make its schema beforehand
		err = health.Stopf("%w", err).WithFix("grant the role CREATE on the database, or name another PostgreSQL with --url")
	}
	if err != nil {
		return nil, err
	}
	if j.IsTotal() {
		j.Inputs[0].take(dest.Take{From: dest.FromOffset}, row.Type{Kind: row.Long}) // count(*) takes nothing, and a row needs a column
	}
	_, err = j.order()
	return j, err
}

// BeginFollowing gives a total its value over no records, if it has one: x / count(*) has none.
func (j *Job) BeginFollowing(ctx context.Context) error {
	if !j.IsTotal() {
		return nil
	}
	if err := j.showTotal(ctx); err != nil && health.KindOf(err) != health.Park {
		return err
	}
	return nil
}

// showTotal adds a total's present value to the outbox, by way of an empty batch.
func (j *Job) showTotal(ctx context.Context) error {
	return j.Guard(j.db).Write(ctx, func(tx dest.Tx) error {
		return tx.(dest.SQL).Over(ctx, dest.Rows{Columns: j.Inputs[0].Tap.Table.Columns}, j.Batch)
	})
}

// FirstParked describes the first record that was parked, or returns "".
func (j *Job) FirstParked(ctx context.Context) (text string, _ error) {
	err := j.transact(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce((SELECT concat(topic, ' partition ', kafka_partition, ' offset ', kafka_offset, ': ', reason)
			FROM %s ORDER BY id LIMIT 1), '')`, j.table("dead_letters"))).Scan(&text)
	})
	return text, err
}
