package recovery

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// One bad row, one busy key or one brief lock must not hold up everything else.

func TestHugeValueInAnErrorIsParked(t *testing.T) {
	t.Parallel()
	s := install(rig.New(t), settings+"where: title::int > 0")
	s.Exec(`INSERT INTO ad VALUES (1, '1'), (2, repeat('x', 1300000)), (3, '3')`)
	s.Run(3, "run", "--once")
	letters := decode[[]letter](t, s.Run(3, "dead-letters", "list", "ad", "--json"))
	if ads := s.Subscribe("ad").Latest("id"); len(ads) != 2 || len(letters) != 1 || len(letters[0].Reason) > 1000 {
		t.Fatalf("%d ads and %d letters, want 2 and a short one", len(ads), len(letters))
	}
}

func TestKeysThatCannotBeKafkaKeysDelayNoOthers(t *testing.T) {
	for name, c := range map[string]struct{ keyType, rows string }{
		"huge": {"text", `INSERT INTO image VALUES (1, repeat('x', 600000))`},
		"NaN":  {"numeric(10,2)", `INSERT INTO ad VALUES ('NaN')`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Exec(fmt.Sprintf(`CREATE TABLE ad (id %[1]s PRIMARY KEY); CREATE TABLE image (id int PRIMARY KEY, ad %[1]s)`, c.keyType))
			r.Configure("table: ad\nchildren: {images: {table: image, join: {ad: id}}}")
			r.Run(0, "triggers", "install")
			r.Exec(`INSERT INTO ad VALUES ('1'), ('2'); ` + c.rows)
			wantText(t, r.Run(0, "run", "--once").Stderr(), "cannot be a Kafka key")
			r.Exec(`INSERT INTO ad VALUES ('3')`)
			r.Run(0, "run", "--once")
			keys := map[string]bool{}
			for _, record := range r.Subscribe("ad").All() {
				keys[string(record.Key)] = true
			}
			if len(keys) != 3 {
				t.Fatalf("%d ads arrived, want 3", len(keys))
			}
		})
	}
}

// keepWriting repeats a statement until the test ends.
func (s shop) keepWriting(sql string) {
	var writer sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	s.T.Cleanup(func() { stop(); writer.Wait() })
	writer.Go(func() {
		for ticks := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if _, err := s.DB.Exec(ctx, sql); err != nil && ctx.Err() == nil {
				s.T.Error(err)
			}
		}
	})
}

func TestLiveLoadAboveTheRateFlowsAndStarvesNothing(t *testing.T) {
	s := newShop(t)
	s.ConfigureAll(`source: {url: "${DATABASE_URL}", rate: 10}
entities: {ad: {table: ad, collapse: {quiet: 50ms}, initial_backfill: false, children: {images: {table: image}}, ` + s.Topics("ad") + `}}`)
	s.unlogged(`INSERT INTO ad SELECT g, 'x' FROM generate_series(0, 50) g`)
	s.Serve()
	s.keepWriting(`UPDATE ad SET title = md5(title) WHERE id > 0`)
	public := s.Subscribe("ad")
	testenv.Eventually(t, "live changes run far ahead of the rate", func() error {
		if n := len(public.All()); n < 1000 {
			return fmt.Errorf("%d records", n)
		}
		return nil
	})
	s.Run(0, "replay", "ad", "--key", "0")
	testenv.Eventually(t, "the replayed ad arrives", func() error {
		if public.Latest("id")[int64(0)] == nil {
			return fmt.Errorf("not yet")
		}
		return nil
	})
}

func TestPendingKeyDoesNotHoldUpQueuedChanges(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(`CREATE TABLE seller (id int PRIMARY KEY, name text); CREATE TABLE ad (id int PRIMARY KEY, seller int REFERENCES seller);
		INSERT INTO seller SELECT generate_series(1, 3000); INSERT INTO ad SELECT id, id FROM seller; CREATE INDEX ON ad (seller)`)
	// No burst ever ends, so the enricher's offset never moves.
	r.Configure("table: ad\ninitial_backfill: false\ncollapse: {quiet: 1h, max_wait: 1h}\nlookups: {owner: {table: seller, columns: [name]}}")
	r.Run(0, "triggers", "install")
	r.Serve()
	r.Exec(`UPDATE ad SET seller = 1 WHERE id = 1`)
	r.Exec(`UPDATE seller SET name = 'new'`)
	testenv.Eventually(t, "the queue is empty", func() error {
		if n := rig.Column[int](r, `SELECT count(*) FROM adAuditQueue`)[0]; n > 0 {
			return fmt.Errorf("%d entries", n)
		}
		return nil
	})
}

func TestVerifyWaitsOutALock(t *testing.T) {
	s := publishedShop(t)
	migration := s.Begin(`LOCK image`)
	p := s.Start("verify", "ad")
	starts := map[string]bool{}
	testenv.Eventually(t, "verify has given way and come back", func() error {
		for _, start := range rig.Column[string](s.Rig, `SELECT xact_start::text FROM pg_stat_activity WHERE application_name = $1 AND wait_event = 'relation'`, s.Name) {
			starts[start] = true
		}
		if len(starts) < 2 {
			return fmt.Errorf("%d tries", len(starts))
		}
		return nil
	})
	s.must(migration.Commit(context.Background()))
	if code := p.Wait(); code != 0 {
		t.Fatalf("verify exited with %d", code)
	}
}

func TestAnotherSpellingOfALiveKeyIsNoDelete(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Exec(`CREATE TABLE ad (id char(5) PRIMARY KEY); INSERT INTO ad VALUES ('AB');
		CREATE TABLE adAudit (adAuditId bigserial PRIMARY KEY, adId text, auditDate timestamptz DEFAULT now());
		INSERT INTO adAudit (adId) VALUES ('AB')`)
	r.Configure("table: ad\ntriggers: external\ninitial_backfill: false\nkey_format: string")
	r.Run(0, "replay", "ad", "--key", "AB ")
	r.Run(0, "run", "--once")
	records := r.Subscribe("ad").All()
	for _, record := range records {
		if string(record.Key) != "AB   " || record.Value == nil {
			t.Errorf("key %q has the value %v", record.Key, record.V)
		}
	}
	if len(records) == 0 {
		t.Error("the ad did not arrive")
	}
}
