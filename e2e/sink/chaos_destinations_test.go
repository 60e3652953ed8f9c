package sink_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// crashable is a server that belongs to one test.
type crashable interface {
	Crash() error
	Restart(context.Context) error
}

func crashOf(server crashable) func() error {
	return func() error { return errors.Join(server.Crash(), server.Restart(context.Background())) }
}

func TestChaosOnPostgres(t *testing.T) {
	t.Parallel()
	chaosInSQL(newTrial(t, crashablePostgres))
}

// With synchronous_commit off, a crash also takes back transactions that the sink
// was told had committed.
func crashablePostgres(t *testing.T, _ string) destination {
	server := testenv.Postgres(t, "synchronous_commit=off")
	d := postgresTable(t, server.URL("postgres"), "mode: mirror")
	d.outages = []func() error{crashOf(server)}
	return d
}

// With the log written once a second, a crash also takes back transactions that the
// sink was told had committed.
func TestChaosOnMariaDB(t *testing.T) {
	t.Parallel()
	chaosInSQL(newTrial(t, func(t *testing.T, _ string) destination {
		server := testenv.MariaDB(t, "--innodb-flush-log-at-trx-commit=0")
		url, db := testenv.MySQLDatabase(t, server.URL())
		d := tableIn(url, db, "mode: mirror")
		d.outages = []func() error{crashOf(server)}
		return d
	}))
}

// chaosInSQL adds a sink that appends. Its table has no key, and must hold each committed record exactly once.
func chaosInSQL(c *trial) {
	db := c.dest.store.(sqlTable).db
	_, err := db.Exec("CREATE TABLE history (id bigint, tag text, n bigint CHECK (n % 1000 <> 999), _partition int, _offset bigint)")
	c.must(err)
	history := destination{url: c.dest.url, settings: "table: history"}
	c.configure("", history.entry("history", c.topic, ""))
	advance := func() {
		c.awaitRows(db, "history", streamPartitions, c.sent())
		c.advance()
	}
	var refused int
	chaos(c, 20*time.Millisecond, advance, func() error {
		stored := map[[2]int64]int64{}
		for at, n := range c.history {
			if n%1000 != 999 {
				stored[at] = n
			}
		}
		refused = len(c.history) - len(stored)
		return compare(db, "SELECT _partition, _offset, coalesce(n, -1) FROM history", stored)
	})
	if parked := len(c.letters("history")); parked != refused || parked == 0 {
		c.T.Errorf("%d are parked, want %d", parked, refused)
	}
}

// The index forgets a deleted document's version at once, so versions alone cannot keep a late request from bringing it back.
func TestChaosOnAnIndex(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateOpenSearch(t)
	c := newTrial(t, func(t *testing.T, config string) destination { return indexAt(t, server.URL(), config) })
	x := c.dest.store.(index)
	c.must(x.ask("PUT", "/"+x.name, `{"settings": {"index.gc_deletes": "0s"}}`, nil))
	c.dest.outages = []func() error{crashOf(server)}
	chaos(c, 100*time.Millisecond, c.advance)
}

// The cache comes back once with nothing, and once with an old snapshot.
func TestChaosOnACache(t *testing.T) {
	t.Parallel()
	server := testenv.Redis(t)
	c := newTrial(t, func(t *testing.T, _ string) destination { return cacheAt(t, server.Addr()) })
	client := c.dest.store.(cache)
	settings, err := client.ConfigGet(t.Context(), "dir").Result()
	c.must(err)
	c.dest.outages = []func() error{crashOf(server), func() error {
		c.must(client.Save(t.Context()).Err())
		c.advance()
		return errors.Join(crashOf(server)(), os.Remove(filepath.Join(settings["dir"], "dump.rdb")))
	}}
	chaos(c, 100*time.Millisecond, c.advance)
}

func TestChaosOnAWebhook(t *testing.T) {
	t.Parallel()
	c := newTrial(t, newWebhook)
	r, link := c.dest.store.(*receiver), c.interpose()
	c.dest.outages = []func() error{
		func() error {
			link.Refuse()
			defer link.Restore()
			time.Sleep(time.Second)
			return nil
		},
		func() error {
			r.failWith(http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusBadGateway)
			return nil
		},
	}
	chaos(c, 100*time.Millisecond, c.advance, func() error { return r.hasSeen(c.topic, c.history) })
}
