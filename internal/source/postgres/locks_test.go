package postgres_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

const ourLocks = `pg_locks l JOIN pg_stat_activity a USING (pid) WHERE a.datname = current_database() AND application_name = 'auditrelay'`

// whenWeWait is a statement that ends once the back end waits for a lock.
// It spins in the server, since that wait lasts a tenth of a second at most.
const whenWeWait = `DO $$ BEGIN
	WHILE NOT EXISTS (SELECT FROM ` + ourLocks + ` AND NOT granted) LOOP
		PERFORM pg_sleep(0.002), pg_stat_clear_snapshot();
	END LOOP; END $$`

// during repeats work while it is told to wait, and runs sql in the session as
// soon as work is waiting for a lock. It returns work's last error.
func during(t *testing.T, s *st.Session, sql string, work func() error) (err error) {
	t.Helper()
	var worker sync.WaitGroup
	worker.Go(func() {
		for err = work(); err != nil && health.KindOf(err) == health.Wait && t.Context().Err() == nil; {
			err = work()
		}
	})
	s.Exec("SET statement_timeout = '60s'", whenWeWait+"; "+sql)
	worker.Wait()
	return err
}

func TestRewriteNeverLooksLikeDeletion(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "repeatable read", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			d := newShop(t)
			d.setDefaults("default_transaction_isolation = '" + isolation + "'")
			e := d.Install(st.Ad)
			d.Exec("UPDATE ad SET title = 'couch' WHERE id = 2")
			rewrite := func(table, column string, work func() error) error {
				return during(t, d.Begin(fmt.Sprintf("ALTER TABLE %s ALTER %s TYPE bigint USING %[2]s + 0", table, column)), "COMMIT", work)
			}
			keys := e.Keys("2")
			var results []source.Result
			fetch := func() (err error) {
				results, err = e.Fetcher.Fetch(t.Context(), keys)
				return err
			}
			for table, column := range map[string]string{"ad": "views", "image": "place"} {
				st.Equal(t, "a fetch behind a change of type", rewrite(table, column, fetch), source.ErrChanged)
				e = e.Source.Entity()
				// This time the type stays, so only the snapshot can get it right.
				st.Must(t, rewrite(table, column, fetch))
				st.Equal(t, "state", e.Show(results[0]), "(2 couch [(top [])] [] (Ann))")
			}

			var page source.Page
			st.Must(t, rewrite("adaudit", "adid", func() (err error) {
				page, err = e.Log.Poll(t.Context(), 1, nil, 10)
				return err
			}))
			st.Equal(t, "audit rows", len(page.Rows), 1)
		})
	}
}

func TestMigrationIsNeverTheDeadlockVictim(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	e := d.Install(st.Ad)
	query := d.Source("ad: {table: ad, fetch: {sql: 'SELECT ad.id, name FROM ad, seller WHERE ad.id = ANY($1)'}}")
	keys := e.Keys("1")
	for name, work := range map[string]func() error{
		"fetch":    func() error { _, err := e.Fetcher.Fetch(t.Context(), keys); return err },
		"describe": func() error { _, err := query.Open(t.Context(), "ad", entity.Memory{}); return err },
	} {
		// We hold ad and wait for seller. The migration, which holds seller, asks
		// for ad and looks for a deadlock before we would.
		migration := d.Begin("SET deadlock_timeout = '900ms'", "LOCK seller")
		if err := during(t, migration, "LOCK ad; COMMIT", work); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}

	d.Begin("LOCK seller")
	_, err := e.Fetcher.Fetch(t.Context(), keys)
	wantError(t, err, health.Wait, "a table is locked")
	_, err = query.Open(t.Context(), "ad", entity.Memory{})
	wantError(t, err, health.Wait, "a table is locked")
}

// freezeAfter returns the address of a proxy that stops reading from the server
// after some bytes, as a stopped process does, and a channel that tells of it.
func freezeAfter(t *testing.T, server string, bytes int64) (string, <-chan struct{}) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	upstream, err := net.Dial("tcp", server)
	st.Must(t, err)
	frozen := make(chan struct{})
	var copies sync.WaitGroup
	copies.Go(func() {
		client, err := listener.Accept()
		_ = listener.Close() // or the driver would wait for an answer to its cancel request
		if err != nil {
			return
		}
		defer client.Close()
		copies.Go(func() { _, _ = io.Copy(upstream, client) })
		_, _ = io.CopyN(client, upstream, bytes)
		close(frozen)
		<-t.Context().Done()
	})
	t.Cleanup(func() {
		_, _ = listener.Close(), upstream.Close()
		copies.Wait()
	})
	return listener.Addr().String(), frozen
}

func TestFrozenClientFreesItsLocks(t *testing.T) {
	t.Parallel()
	d := newDB(t, "CREATE TABLE ad (id int PRIMARY KEY, body text)", "INSERT INTO ad VALUES (1, repeat('x', 4000000))")
	var frozen <-chan struct{}
	e := d.Source("ad: {table: ad}", at(d.urlWith(func(u *url.URL) { u.Host, frozen = freezeAfter(t, u.Host, 1<<20) }))).Entity()

	ctx, cancel := context.WithCancel(t.Context())
	keys := e.Keys("1", "1", "1", "1", "1", "1", "1", "1", "1", "1", "1", "1")
	fetched := make(chan error, 1)
	go func() {
		_, err := e.Fetcher.Fetch(ctx, keys)
		fetched <- err
	}()
	<-frozen
	st.Equal(t, "locks of the frozen fetch", d.value("SELECT count(*) FROM "+ourLocks+" AND relation = 'ad'::regclass"), "1")
	d.Exec("SET lock_timeout = '20s'", "ALTER TABLE ad ADD price int") // less than the statement timeout
	cancel()
	st.Equal(t, "the fetch's error", <-fetched, context.Canceled)
}

func TestInstallLetsQueriesFlow(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	s := d.Source(st.Ad)
	script := s.Script()
	open := d.Begin("UPDATE image SET url = 'slow' WHERE id = 10")
	applied := make(chan error, 1)
	go func() { applied <- s.Apply(t.Context(), script) }()

	// These queue behind the script, and get through only if it gives way.
	d.Exec("SET statement_timeout = '20s'", whenWeWait+"; UPDATE image SET url = 'fast' WHERE id = 11; UPDATE ad SET title = 'fast'")
	st.Equal(t, "half an install", d.value("SELECT to_regclass('adaudit')"), "")
	open.Exec("COMMIT")
	st.Must(t, <-applied)
	s.Entity().Layout()
}

// While changes go unlogged, each writer needs that sequence. One that waited for it would
// keep its table from the script, so on a busy database no try would ever succeed.
func TestInstallKeepsNoWriterFromNotingAMissWhileItWaitsForATable(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	s := d.Source(st.Ad)
	s.Install()
	script := s.Script()
	d.Exec("DROP TABLE auditrelay.adaudit", "ALTER TABLE ad ENABLE TRIGGER ALL", "UPDATE ad SET title = 'unlogged'")
	open := d.Begin("LOCK ad IN ROW EXCLUSIVE MODE")
	applied := make(chan error, 1)
	go func() { applied <- s.Apply(t.Context(), script) }()

	st.Equal(t, "sequences that writers would wait for", d.value(whenWeWait+`;
		SELECT string_agg(relname, ' ') FROM pg_locks JOIN pg_class c ON c.oid = relation JOIN pg_database d ON d.oid = database
		WHERE datname = current_database() AND relkind = 'S' AND mode = 'ShareRowExclusiveLock'`), "")
	open.Exec("COMMIT")
	st.Must(t, <-applied)
	s.Entity().Layout()
}

func TestSecondInstallLocksNoTable(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	role, _ := d.role()
	e := d.Install(st.Ad, grantingTo(role))
	st.Equal(t, "locked", d.value("BEGIN; "+e.Source.Script()+`
		SELECT string_agg(relname, ' ') FROM pg_locks JOIN pg_class c ON c.oid = relation
		WHERE pid = pg_backend_pid() AND relnamespace = 'public'::regnamespace`), "")
}

func TestOutage(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	var link *testenv.Link
	e := d.Install(st.Ad, at(d.urlWith(func(u *url.URL) {
		link = testenv.Proxy(t, u.Host)
		u.Host, u.User = link.Addr(), url.UserPassword(u.User.Username(), "secret")
	})))
	link.Refuse()
	for range 2 { // on the old connection, then on a new one
		_, err := e.Fetcher.Fetch(t.Context(), e.Keys("3"))
		wantError(t, err, health.Wait, "cannot reach PostgreSQL at "+link.Addr())
		st.Equal(t, "it tells the password", strings.Contains(err.Error(), "secret"), false)
	}
	link.Restore()
	e.WantState("3", "(3 lamp [] [(cheap)] null)")

	_, err := d.Source(st.Ad, at(d.urlWith(func(u *url.URL) { u.Path += "missing" }))).Open(t.Context(), "ad", entity.Memory{})
	wantError(t, err, health.Stop, "refused the connection")
}

func TestIdlePollGivesWayAndMissesNothing(t *testing.T) {
	t.Parallel()
	d := newShop(t)
	e := d.Install(st.Ad)
	d.Exec("UPDATE ad SET title = 'couch' WHERE id = 2")
	for range 3 { // the later ones are bare statements
		st.Equal(t, "rows while idle", len(e.Poll(1, nil, 10).Rows), 1)
	}
	d.Exec("UPDATE ad SET title = 'sofa' WHERE id = 2", "UPDATE ad SET title = 'divan' WHERE id = 2")
	st.Equal(t, "rows after two writes", len(e.Poll(1, nil, 10).Rows), 3)

	e.Poll(3, nil, 10)
	d.Begin("LOCK adauditqueue")
	_, err := e.Log.Poll(t.Context(), 3, nil, 10)
	wantError(t, err, health.Wait, "a table is locked")
}
