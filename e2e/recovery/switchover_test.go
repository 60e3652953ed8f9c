package recovery

import (
	"errors"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/localpg"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// via has the product reach the shop's server by other hosts.
func (s shop) via(server *localpg.Server, hosts string) {
	s.DatabaseURL = strings.Replace(s.DatabaseURL, server.Addr(), hosts, 1)
}

// awaitReplayed waits until the shop's standby has all that is committed.
func (s shop) awaitReplayed() {
	lsn := rig.Column[string](s.Rig, `SELECT pg_current_wal_flush_lsn()::text`)[0]
	testenv.Eventually(s.T, "the standby has caught up", func() error {
		if len(rig.Column[int](s.Rig, `SELECT pid FROM pg_stat_replication WHERE replay_lsn >= $1::pg_lsn`, lsn)) == 0 {
			return errors.New("not yet")
		}
		return nil
	})
}

func TestSwitchoverIsFollowed(t *testing.T) {
	for name, c := range map[string]struct {
		multiHost bool
		readOnly  func(shop, *localpg.Server)
	}{
		"a list of hosts, and a server that becomes a standby": {true, func(s shop, old *localpg.Server) {
			s.must(testenv.Demote(s.T.Context(), old))
		}},
		"a list of hosts, and ALTER SYSTEM": {true, func(s shop, _ *localpg.Server) {
			s.Exec(`ALTER SYSTEM SET default_transaction_read_only = on`)
			s.Exec(`SELECT pg_reload_conf()`)
		}},
		"a name that moves, and ALTER DATABASE": {false, func(s shop, _ *localpg.Server) {
			s.Exec(`ALTER DATABASE postgres SET default_transaction_read_only = on`)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, old := privateShop(t)
			standby, link := testenv.Standby(t, old), testenv.Proxy(t, old.Addr())
			if c.multiHost {
				s.via(old, old.Addr()+","+standby.Addr())
			} else {
				s.via(old, link.Addr())
			}
			relay, enricher := s.Serve("--only", "relay"), s.Serve("--only", "enricher")
			s.Exec(`UPDATE ad SET title = 'before' WHERE id = 1`)
			s.awaitEqual("ad")
			s.awaitReplayed()

			c.readOnly(s, old)
			awaitStage(t, relay, "waiting", "is a standby or read-only")
			s.must(testenv.Promote(s.T.Context(), standby))
			next := s.at(standby.URL("postgres"))
			next.Exec(`BEGIN READ WRITE; ALTER DATABASE postgres RESET default_transaction_read_only; COMMIT`)
			next.DB.Reset()
			next.Exec(`INSERT INTO ad VALUES (4, 'after')`)
			link.Move(standby.Addr())

			next.awaitEqual("ad")
			awaitReady(t, relay)
			next.wantNeverPublished("")
			next.wantEachAuditRowOnce()
			wantNoText(t, relay.Stderr()+enricher.Stderr(), "level=ERROR")
		})
	}
}

// Only the relay's connections are cut, so the enricher's stay on the old server, which still takes writes.
func TestInstanceThatIsLeftOnTheOldPrimaryFollowsTheOthers(t *testing.T) {
	s, old := privateShop(t)
	next := testenv.Standby(t, old)
	relays, enrichers := testenv.Proxy(t, old.Addr()), testenv.Proxy(t, old.Addr())
	s.via(old, relays.Addr())
	s.Serve("--only", "relay")
	s.DatabaseURL = strings.Replace(s.DatabaseURL, relays.Addr(), enrichers.Addr(), 1)
	s.Serve("--only", "enricher")

	s.must(testenv.Promote(s.T.Context(), next))
	moved := s.at(next.URL("postgres"))
	relays.Move(next.Addr())
	enrichers.Move(next.Addr())
	relays.Cut()
	moved.Exec(`INSERT INTO ad VALUES (4, 'after')`)
	moved.awaitEqual("ad")
}

func TestFailoverThatLosesTheMarksRowStopsUntilTheCursorIsSet(t *testing.T) {
	s, old := privateShop(t)
	next, link := testenv.Standby(t, old), testenv.Proxy(t, old.Addr())
	s.must(testenv.Promote(s.T.Context(), next))
	s.via(old, link.Addr())
	p := s.Serve()
	s.Exec(`INSERT INTO ad VALUES (4, 'lost')`)
	s.awaitEqual("ad")

	link.Move(next.Addr())
	s.must(old.Crash())
	awaitStage(t, p, "stopped", "audit row 4, the last one published, is gone or different")
	s = s.at(next.URL("postgres"))
	s.startOver()
	s.awaitEqual("ad")
	awaitReady(t, p)
}
