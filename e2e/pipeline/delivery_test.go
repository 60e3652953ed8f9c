package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// Without a backfill, the audit topic holds audit rows and nothing else.
const liveOnly = "table: ad\ninitial_backfill: false\n"

// plainReader polls id > offset, as most table pollers do.
type plainReader struct {
	offset atomic.Int64
	seen   sync.Map
}

func (p *plainReader) poll(ctx context.Context, r *rig.Rig) error {
	rows, _ := r.DB.Query(ctx, `SELECT adAuditId FROM adAudit WHERE adAuditId > $1 ORDER BY 1`, p.offset.Load())
	ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	for _, id := range ids {
		p.seen.Store(id, true)
		p.offset.Store(id)
	}
	return err
}

// writeAds runs transactions that end in every way that one can. Each writer has
// its own ads, so they overlap without waiting for each other.
func writeAds(ctx context.Context, r *rig.Rig, writer int) error {
	conn, err := r.DB.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	random := rand.New(rand.NewPCG(1, uint64(writer)))
	for n := range 40 {
		write := fmt.Sprintf(`INSERT INTO ad VALUES (%d, 'v%d') ON CONFLICT (id) DO UPDATE SET title = ad.title || '+'`, 100*writer+random.IntN(10), n)
		work := fmt.Sprintf(`SELECT pg_sleep(%f)`, random.Float64()/20)
		name := fmt.Sprintf(`'%s-%d-%d'`, r.Name, writer, n)
		endings := [][]string{
			{"COMMIT"},
			{write, "COMMIT"},
			{"ROLLBACK"},
			{"SAVEPOINT s", write, "ROLLBACK TO s", write, "COMMIT"},
			{"SAVEPOINT s", write, "RELEASE s", work, "COMMIT"},
			{"PREPARE TRANSACTION " + name, work, work, "COMMIT PREPARED " + name},
			{"PREPARE TRANSACTION " + name, work, "ROLLBACK PREPARED " + name},
		}
		for _, sql := range append([]string{"BEGIN", write, work}, endings[random.IntN(len(endings))]...) {
			if _, err := conn.Exec(ctx, sql); err != nil {
				return fmt.Errorf("%s: %w", sql, err)
			}
		}
	}
	return nil
}

func TestEveryCommittedAuditRowArrivesOnce(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable, liveOnly+brisk)
	service := r.Serve()
	audit := r.Subscribe("ad.audit")

	// This one takes the first id and commits last, whatever the scheduler does.
	r.Exec(`BEGIN; INSERT INTO ad VALUES (-1, 'late'); PREPARE TRANSACTION '` + r.Name + `'`)
	var writers errgroup.Group
	var finished atomic.Int64
	const count = 16
	for writer := range count {
		writers.Go(func() error {
			defer finished.Add(1)
			return writeAds(t.Context(), r, writer)
		})
	}
	var reader plainReader
	testenv.Eventually(t, "the writers to finish", func() error {
		writing := count - finished.Load()
		if must(t, reader.poll(t.Context(), r)); writing > 0 {
			return fmt.Errorf("%d are writing", writing)
		}
		return nil
	})
	must(t, writers.Wait())
	holdsAuditTable(r, audit)
	r.Exec(`COMMIT PREPARED '` + r.Name + `'`)

	converges(r, r.Subscribe("ad"), allAds)
	service.Stop()
	holdsAuditTable(r, audit)

	must(t, reader.poll(t.Context(), r))
	lost := slices.DeleteFunc(rig.Column[int64](r, `SELECT adAuditId FROM adAudit`), func(id int64) bool {
		_, seen := reader.seen.Load(id)
		return seen
	})
	if !slices.Contains(lost, 1) {
		t.Errorf("the plain reader lost %v but not the late row, so this load proves nothing", lost)
	}
	t.Logf("the plain reader lost %d of %d rows", len(lost), len(audit.All()))
}

type cursor struct {
	AfterAuditID int64
	Holes        [][2]int64
	Pending      bool
}

func TestOpenTransactions(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable+`CREATE TABLE elsewhere (n int)`, liveOnly+brisk)
	// Each of these waits for a poll, so that the relay has its chances to close a hole too soon.
	next := 100
	othersFlow := func(r *rig.Rig) {
		r.T.Helper()
		ads := r.Subscribe("ad")
		for range 3 {
			next++
			r.Exec(`INSERT INTO ad VALUES ($1, 'other')`, next)
			converges(r, ads, allAds)
		}
	}
	arrives := func(r *rig.Rig, tx pgx.Tx) {
		r.T.Helper()
		must(r.T, tx.Commit(context.Background()))
		holdsAuditTable(r, r.Subscribe("ad.audit"))
		converges(r, r.Subscribe("ad"), allAds)
	}
	service := r.Serve()

	t.Run("elsewhere", func(t *testing.T) {
		r := within(t, r)
		r.Begin(`INSERT INTO elsewhere VALUES (1)`)
		othersFlow(r)
	})
	t.Run("on an ad", func(t *testing.T) {
		r := within(t, r)
		open := r.Begin(`INSERT INTO ad VALUES (1, 'slow')`)
		othersFlow(r)
		arrives(r, open)
	})
	t.Run("with an id above the snapshot's xmax", func(t *testing.T) {
		r := within(t, r)
		a := r.Begin(`INSERT INTO elsewhere VALUES (2)`)
		b := r.Begin(`INSERT INTO ad VALUES (2, 'b')`)
		_, err := a.Exec(t.Context(), `INSERT INTO ad VALUES (3, 'a')`)
		must(t, err)
		arrives(r, a)
		othersFlow(r)
		arrives(r, b)
	})

	open := r.Begin(`INSERT INTO ad VALUES (4, 'across a restart')`)
	hole := one[int64](r, `SELECT max(adAuditId) + 1 FROM adAudit`)
	othersFlow(r)
	service.Stop()
	equal(t, "the stored cursor", fmt.Sprint(result[cursor](r, 0, "cursor", "show", "ad")), fmt.Sprint(cursor{hole + 3, [][2]int64{{hole, hole}}, false}))
	r.Serve()
	othersFlow(r)
	arrives(r, open)
}

func TestTableRewriteDuringAFetch(t *testing.T) {
	t.Parallel()
	r := installed(t, `CREATE TABLE ad (id bigint PRIMARY KEY, price int); INSERT INTO ad VALUES (1, 10), (2, 20)`, "table: ad\n"+brisk)
	r.Serve()
	ads := r.Subscribe("ad")
	converges(r, ads, allAds)

	rewrite := r.Begin(`ALTER TABLE ad ALTER price TYPE bigint USING price + 1`)
	r.Exec(`INSERT INTO adAudit (adId) VALUES (1), (2)`)
	awaitTrue(r, `SELECT count(*) > 0 FROM pg_locks l JOIN pg_database d ON d.oid = l.database
		WHERE datname = current_database() AND relation = 'ad'::regclass AND NOT granted`)
	must(t, rewrite.Commit(t.Context()))

	converges(r, ads, allAds)
	noTombstones(t, ads)
}

func TestABurstIsOneRecord(t *testing.T) {
	t.Parallel()
	const quiet = 4 * time.Second
	r := installed(t, adTable+`CREATE TABLE image (id int PRIMARY KEY, ad bigint REFERENCES ad)`,
		liveOnly+"children: {images: {table: image}}\npoll: 50ms\ncollapse: {max_wait: 1h, quiet: "+quiet.String()+"}")
	service := r.Serve()
	ads, audit := r.Subscribe("ad"), r.Subscribe("ad.audit")
	audit.All()

	start := time.Now()
	r.Exec(`INSERT INTO ad VALUES (1, 'bike')`)
	for n := 2; n <= 60; n++ {
		if r.Exec(`INSERT INTO image VALUES ($1, 1)`, n); n%20 == 0 {
			awaitRecords(t, audit, n) // so that the burst spans several polls
		}
	}
	// One, unless the machine was so slow that the burst could hold a silence.
	most := 1 + int(time.Since(start)/quiet)

	converges(r, ads, `SELECT to_jsonb(ad) || jsonb_build_object('images', (SELECT jsonb_agg(image ORDER BY id) FROM image)) FROM ad`)
	service.Stop()
	records := ads.All()
	if len(records) > most {
		t.Errorf("60 writes gave %d records, want at most %d", len(records), most)
	}
	equal(t, "the highest audit id folded in", records[len(records)-1].Header(auditIDHeader), "60")
}

func TestAKeyThatIsNeverQuietIsStillPublished(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable+`INSERT INTO ad VALUES (1, '0')`, liveOnly+"poll: 50ms\ncollapse: {quiet: 1s, max_wait: 1s}")
	r.Serve()
	ads := r.Subscribe("ad")
	testenv.Eventually(t, "three records while the writes go on", func() error {
		if r.Exec(`UPDATE ad SET title = title::int + 1`); len(ads.All()) < 3 {
			return errors.New("fewer")
		}
		return nil
	})
	converges(r, ads, allAds)

	var versions []int
	for _, record := range ads.All() {
		version, err := strconv.Atoi(record.V["title"].(string))
		must(t, err)
		versions = append(versions, version)
	}
	if !slices.IsSorted(versions) {
		t.Errorf("the ad went back: %v", versions)
	}
}

func TestABacklogOfSeveralPagesArrivesOnce(t *testing.T) {
	t.Parallel()
	r := installed(t, adTable, liveOnly)
	r.Exec(`INSERT INTO ad SELECT generate_series(1, 20001)`)
	for range 2 { // the second starts from the cursor that the first stored
		r.Run(0, "run", "--only", "relay", "--once")
		r.Exec(`UPDATE ad SET title = 'new' WHERE id = 1`)
	}
	r.Run(0, "run", "--only", "relay", "--once")
	holdsAuditTable(r, r.Subscribe("ad.audit"))
}
