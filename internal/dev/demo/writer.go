package demo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	writers     = 4
	writePause  = 2 * time.Millisecond // lets the writers' bursts interleave
	actionPause = 100 * time.Millisecond
	// actionGrace is how long an action may take to finish once the time is up.
	actionGrace = 10 * time.Second
)

// Action is something that a user of the marketplace does.
type Action string

// The actions.
const (
	Edit         Action = "edits"
	Create       Action = "newAds"
	Sell         Action = "sales"
	Delete       Action = "deletes"
	MoveImage    Action = "movedImages"
	RenameSeller Action = "sellerRenames"
	RollBack     Action = "rollbacks"
	View         Action = "views"
	// Refused stands for any action that clashed with what someone did in psql.
	Refused Action = "refused"
)

// routine is what each writer repeats. It creates as many ads as it removes.
var routine = []Action{
	Edit, Create, MoveImage, Edit, Edit,
	Edit, RollBack, Delete, Edit, Edit,
	Edit, Create, RenameSeller, Edit, Edit,
	Edit, View, Sell, Edit, Edit,
}

// traffic counts what the writers have done.
type traffic struct {
	writes  atomic.Int64
	mu      sync.Mutex
	actions map[Action]int64
}

func (t *traffic) add(a Action) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.actions[a]++
}

func (t *traffic) done() map[Action]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.actions)
}

// Write plays the marketplace's users until the context ends, which is no error.
func (d *Demo) Write(ctx context.Context) error {
	// A statement that is cancelled may still commit, after the pipeline has drained.
	lingering, cancel := retry.Linger(ctx, actionGrace)
	defer cancel()
	// Ads that a visitor adds are left alone.
	rows, _ := d.db.Query(lingering, `SELECT ad_id FROM ad WHERE ad_id <= $1`, sampleAds) // CollectRows reports its error
	ads, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	if err != nil {
		return fmt.Errorf("listing the marketplace's ads: %w", err)
	}
	g, ctx := errgroup.WithContext(ctx)
	for i := range writers {
		w := &writer{db: d.db, traffic: &d.traffic, ads: slices.Clone(ads[i*len(ads)/writers : (i+1)*len(ads)/writers])}
		g.Go(func() error {
			// Each starts at another step, so that even a short demo has every action.
			for step := i * len(routine) / writers; retry.Sleep(ctx, actionPause) == nil; step++ {
				if err := w.perform(lingering, routine[step%len(routine)]); err != nil {
					return fmt.Errorf("writing to the marketplace: %w", err)
				}
			}
			return nil
		})
	}
	return g.Wait()
}

// writer keeps to its own ads, so writers never clash with each other.
type writer struct {
	db      *pgxpool.Pool
	traffic *traffic
	ads     []int64
}

func (w *writer) perform(ctx context.Context, a Action) error {
	if len(w.ads) < 2 {
		a = Create
	}
	err := w.try(ctx, a)
	if clashed(err) {
		a, err = Refused, nil
	}
	if err == nil {
		w.traffic.add(a)
	}
	return err
}

// clashed reports a broken constraint, a deadlock or a lock timeout.
func clashed(err error) bool {
	pg, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(pg.Code, "23") || pg.Code == "40P01" || pg.Code == "55P03")
}

func (w *writer) try(ctx context.Context, a Action) error {
	if a == Create {
		return w.create(ctx)
	}
	i := rand.IntN(len(w.ads))
	ad, other := w.ads[i], w.ads[(i+1)%len(w.ads)]
	if a == Sell || a == Delete {
		w.ads = slices.Delete(w.ads, i, i+1)
	}
	if a != RollBack {
		return w.run(ctx, w.db, statements(a, ad, other))
	}
	tx, err := w.db.Begin(ctx)
	if err != nil {
		return err
	}
	return errors.Join(w.run(ctx, tx, statements(Edit, ad, other)), tx.Rollback(ctx))
}

func (w *writer) create(ctx context.Context) error {
	var ad int64
	const insert = `INSERT INTO ad (seller_id, title) VALUES ($1, $2) RETURNING ad_id`
	if err := w.db.QueryRow(ctx, insert, 1+rand.IntN(sampleSellers), title(rand.IntN)).Scan(&ad); err != nil {
		return err
	}
	w.traffic.writes.Add(1)
	w.ads = append(w.ads, ad)
	return w.run(ctx, w.db, details(ad, rand.IntN))
}

type executor interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

func (w *writer) run(ctx context.Context, db executor, list []statement) error {
	for _, s := range list {
		if _, err := db.Exec(ctx, s.sql, s.args...); err != nil {
			return err
		}
		w.traffic.writes.Add(1)
		if err := retry.Sleep(ctx, writePause); err != nil {
			return err
		}
	}
	return nil
}

// What examples/marketplace/data.sql holds.
const (
	sampleAds     = 200
	sampleSellers = 50
	sampleTags    = 8
)

const (
	maxImages = 30
	maxTags   = 4
	// The attributes are all numbers, to keep their values simple.
	attributeNames = "mileage doors seats power torque weight length width height boot " +
		"range battery tank gears owners keys airbags towing emissions wheelbase"
)

type statement struct {
	sql  string
	args []any
}

func sql(text string, args ...any) statement { return statement{text, args} }

// statements returns the writes of an action on an ad that exists.
func statements(a Action, ad, other int64) []statement {
	switch a {
	case Sell:
		return []statement{sql(`UPDATE ad SET status = 'sold' WHERE ad_id = $1`, ad)}
	case Delete:
		return []statement{sql(`DELETE FROM ad WHERE ad_id = $1`, ad)}
	case View:
		return []statement{sql(`UPDATE ad SET view_count = view_count + 1 WHERE ad_id = $1`, ad)}
	case MoveImage:
		return []statement{sql(`UPDATE ad_image SET ad_id = $2, position = 0
			WHERE image_id = (SELECT max(image_id) FROM ad_image WHERE ad_id = $1)`, ad, other)}
	case RenameSeller:
		return []statement{sql(`UPDATE seller SET name = $2 WHERE seller_id = $1`,
			1+rand.IntN(sampleSellers), fmt.Sprintf("Dealer %d", 100+rand.IntN(900)))}
	default:
		return edit(ad, rand.IntN)
	}
}

// edit saves an ad's form as many applications do: it deletes the details and
// inserts them again, a row at a time, with no transaction. intN is as rand.IntN.
func edit(ad int64, intN func(int) int) []statement {
	return append([]statement{
		sql(`UPDATE ad SET title = $2 WHERE ad_id = $1`, ad, title(intN)),
		sql(`UPDATE ad SET description = $2 WHERE ad_id = $1`, ad, fmt.Sprintf("Last serviced %d days ago.", 2+intN(700))),
		sql(`DELETE FROM ad_image WHERE ad_id = $1`, ad),
		sql(`DELETE FROM ad_attribute WHERE ad_id = $1`, ad),
		sql(`DELETE FROM ad_tag WHERE ad_id = $1`, ad),
	}, details(ad, intN)...)
}

func details(ad int64, intN func(int) int) []statement {
	list := []statement{sql(`INSERT INTO ad_price VALUES ($1, 'EUR', $2::bigint / 100.0)
		ON CONFLICT (ad_id, currency) DO UPDATE SET amount = excluded.amount`, ad, 100_000+intN(4_000_000))}
	for i := range 1 + intN(maxImages) {
		list = append(list, sql(`INSERT INTO ad_image (ad_id, position, path) VALUES ($1, $2, $3)`,
			ad, i+1, fmt.Sprintf("ads/%d/%d.jpg", ad, i+1)))
	}
	names := strings.Fields(attributeNames)
	for _, name := range names[:1+intN(len(names))] {
		list = append(list, sql(`INSERT INTO ad_attribute VALUES ($1, $2, $3)`, ad, name, strconv.Itoa(1+intN(500))))
	}
	first := intN(sampleTags)
	for i := range intN(maxTags + 1) {
		list = append(list, sql(`INSERT INTO ad_tag VALUES ($1, $2)`, ad, 1+(first+i)%sampleTags))
	}
	return list
}

func title(intN func(int) int) string {
	bodies := []string{"Estate", "Hatchback", "Van", "Coupé"}
	return fmt.Sprintf("%s, %d", bodies[intN(len(bodies))], 2005+intN(20))
}
