package demo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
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
func routine() []Action {
	return []Action{
		Edit, Create, MoveImage, Edit, Edit,
		Edit, RollBack, Delete, Edit, Edit,
		Edit, Create, RenameSeller, Edit, Edit,
		Edit, View, Sell, Edit, Edit,
	}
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
	if t.actions == nil {
		t.actions = map[Action]int64{}
	}
	t.actions[a]++
}

func (t *traffic) done() map[Action]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	done := map[Action]int64{}
	maps.Copy(done, t.actions)
	return done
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
	steps := routine()
	g, ctx := errgroup.WithContext(ctx)
	for i := range writers {
		w := &writer{db: d.db, traffic: &d.traffic, ads: slices.Clone(ads[i*len(ads)/writers : (i+1)*len(ads)/writers])}
		g.Go(func() error {
			// Each starts at another step, so that even a short demo has every action.
			for step := i * len(steps) / writers; retry.Sleep(ctx, actionPause) == nil; step++ {
				if err := w.perform(lingering, steps[step%len(steps)]); err != nil {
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
	s := newAd()
	if err := w.db.QueryRow(ctx, s.sql, s.args...).Scan(&ad); err != nil {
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
