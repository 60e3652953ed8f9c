// Package demo runs the whole pipeline on a sample marketplace, with servers that
// it starts and throws away.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kfake"
	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/examples/marketplace"
	"github.com/auditrelay/auditrelay/internal/dev/localpg"
	"github.com/auditrelay/auditrelay/internal/dev/localregistry"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/verify"
)

// Entity is the name of the sample's entity, and of its public topic.
const Entity = "ad"

const startTimeout = 2 * time.Minute

// Demo is a running pipeline with a marketplace behind it.
type Demo struct {
	DatabaseURL  string
	BookmarksURL string // the database that the sink fills
	Broker       string
	RegistryURL  string
	ConfigPath   string // needs no variables
	Service      *service.Service
	Runner       *service.Runner

	db          *pgxpool.Pool
	backfilled  Flow // what the sample's own ads cost, which no write caused
	traffic     traffic
	stopService func() error
	closers     []func() error
}

// Start returns when the sample's ads are in the bookmark service's table; ctx
// bounds only that wait. The caller must call Close.
func Start(ctx context.Context, log *slog.Logger) (*Demo, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	d := &Demo{traffic: traffic{actions: map[Action]int64{}}}
	if err := d.start(ctx, log); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Close stops everything and deletes every file.
func (d *Demo) Close() (err error) {
	for _, closer := range slices.Backward(d.closers) {
		err = errors.Join(err, closer())
	}
	d.closers = nil
	return err
}

func (d *Demo) onClose(f func()) {
	d.closers = append(d.closers, func() error {
		f()
		return nil
	})
}

func (d *Demo) start(ctx context.Context, log *slog.Logger) error {
	if err := d.startServers(ctx); err != nil {
		return err
	}
	sql, yaml := marketplace.Sample()
	if err := d.createTables(ctx, sql); err != nil {
		return fmt.Errorf("creating the marketplace: %w", err)
	}
	_, sinks, _ := strings.Cut(marketplace.Bookmarks(), "\nsinks:")
	if err := d.writeConfig(yaml + "\nsinks:" + sinks); err != nil {
		return fmt.Errorf("writing the config: %w", err)
	}
	return d.startService(ctx, log)
}

func (d *Demo) startServers(ctx context.Context) error {
	postgres, err := localpg.Start(ctx)
	if err != nil {
		return err
	}
	d.closers = append(d.closers, postgres.Stop)
	d.DatabaseURL, d.BookmarksURL = postgres.URL("postgres"), postgres.URL(Sink)

	broker, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		return fmt.Errorf("starting the broker: %w", err)
	}
	d.onClose(broker.Close)
	d.Broker = broker.ListenAddrs()[0]

	registry, err := localregistry.Start()
	if err != nil {
		return fmt.Errorf("starting the registry: %w", err)
	}
	d.onClose(registry.Close)
	d.RegistryURL = registry.URL()
	return nil
}

func (d *Demo) createTables(ctx context.Context, sql string) (err error) {
	// A transaction left open in psql must not hold up the writers for ever.
	url := fmt.Sprintf("%s&pool_max_conns=%d&lock_timeout=1s", d.DatabaseURL, writers)
	if d.db, err = pgxpool.New(ctx, url); err != nil {
		return err
	}
	d.onClose(d.db.Close)
	if _, err = d.db.Exec(ctx, "CREATE DATABASE "+Sink); err != nil {
		return err
	}
	_, err = d.db.Exec(ctx, sql)
	return err
}

func (d *Demo) writeConfig(yaml string) error {
	dir, err := os.MkdirTemp("", "auditrelay-demo-")
	if err != nil {
		return err
	}
	d.closers = append(d.closers, func() error { return os.RemoveAll(dir) })
	if d.ConfigPath, err = filepath.Abs(filepath.Join(dir, "auditrelay.yaml")); err != nil {
		return err
	}
	addresses := strings.NewReplacer("${DATABASE_URL}", d.DatabaseURL, "${BOOKMARKS_DATABASE_URL}", d.BookmarksURL,
		"${KAFKA_BROKERS}", d.Broker, "${REGISTRY_URL}", d.RegistryURL)
	return os.WriteFile(d.ConfigPath, []byte(addresses.Replace(yaml)), 0o600)
}

// startService does what `triggers install` and `run` do.
func (d *Demo) startService(ctx context.Context, log *slog.Logger) error {
	s, err := service.Open(d.ConfigPath, service.Needs(), log)
	if err != nil {
		return err
	}
	d.Service = s
	d.onClose(s.Close)
	if err := installTriggers(ctx, s); err != nil {
		return err
	}
	p, err := d.openPipeline(ctx)
	if err != nil {
		return err
	}
	defer p.Close()

	if d.Runner, err = s.NewRunner(service.RunOptions{}); err != nil {
		return err
	}
	// The service outlives ctx, since after Ctrl-C it still has to drain.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	starting, giveUp := context.WithCancel(ctx)
	var runner errgroup.Group
	runner.Go(func() error {
		defer giveUp()
		return d.Runner.Run(running)
	})
	d.stopService = func() error {
		stop()
		return runner.Wait()
	}
	d.closers = append(d.closers, d.stopService)

	if err := d.drain(starting, p); err != nil {
		return fmt.Errorf("publishing the sample's ads: %w", err)
	}
	d.backfilled = d.Flow()
	d.backfilled.Copied = d.backfilled.Published // the sink counts a moment after it commits
	return nil
}

func installTriggers(ctx context.Context, s *service.Service) error {
	script, err := entityflow.InstallScript(ctx, s.Env, false)
	if err != nil {
		return err
	}
	database, err := s.Source()
	if err != nil {
		return err
	}
	return database.Apply(ctx, script)
}

func (d *Demo) openPipeline(ctx context.Context) (*pipeline.Pipeline, error) {
	e, err := entityflow.Find(d.Service.Env, Entity)
	if err != nil {
		return nil, err
	}
	return e.Open(ctx, pipeline.Options{})
}

// Flow is how much has passed each stage since Start returned.
type Flow struct {
	Writes       int64 `json:"writes"` // the demo's own statements, rolled back or not
	AuditRecords int64 `json:"auditRecords"`
	Fetches      int64 `json:"fetches"`   // ads read from the database
	Published    int64 `json:"published"` // tombstones included
	Copied       int64 `json:"copied"`    // records that the sink has applied
}

// Flow may be called at any time.
func (d *Demo) Flow() Flow {
	work := map[string]flow.Work{}
	for _, view := range d.Runner.Views() {
		for _, stage := range view.Stages {
			work[stage.Kind] = stage.Work
		}
	}
	return Flow{
		Writes:       d.traffic.writes.Load(),
		AuditRecords: work["relay"].Written - d.backfilled.AuditRecords,
		Fetches:      work["enricher"].Fetched - d.backfilled.Fetches,
		Published:    work["enricher"].Written - d.backfilled.Published,
		Copied:       max(0, work["sink"].Written-d.backfilled.Copied),
	}
}

// Result is how a demo ended.
type Result struct {
	// OK means that the pipeline drained, and that the topic and the bookmark
	// service's table then matched the database.
	OK      bool `json:"ok"`
	Drained bool `json:"drained"`
	Flow
	Actions   map[Action]int64 `json:"actions"`
	Verify    verify.Report    `json:"verify"`
	Bookmarks Bookmarks        `json:"bookmarks"`
}

// Check gives the pipeline some time to drain, and then compares the topic and
// the sink's table with the database. Call it after Write has returned.
func (d *Demo) Check(ctx context.Context, patience time.Duration) (Result, error) {
	p, err := d.openPipeline(ctx) // opened now, since a visitor may have altered a table
	if err != nil {
		return Result{}, err
	}
	defer p.Close()
	// Not a deadline, at which a socket can fail before the context says why.
	draining, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(patience, cancel).Stop()
	stuck := d.drain(draining, p)
	if stuck != nil && draining.Err() == nil {
		return Result{}, stuck
	}
	report, err := verify.Run(ctx, p, verify.Options{})
	if err != nil {
		return Result{}, err
	}
	bookmarks, err := d.compareBookmarks(ctx)
	if err != nil {
		return Result{}, err
	}
	return Result{
		// verify excuses a change that is on its way, but by now none should be.
		OK:        stuck == nil && report.Total() == 0 && report.InFlight == 0 && len(bookmarks.Differing) == 0,
		Drained:   stuck == nil,
		Flow:      d.Flow(),
		Actions:   d.traffic.done(),
		Verify:    report,
		Bookmarks: bookmarks,
	}, nil
}

func (d *Demo) drain(ctx context.Context, p *pipeline.Pipeline) error {
	if err := p.AwaitRelay(ctx, true); err != nil {
		return err
	}
	if err := p.AwaitEnricher(ctx); err != nil {
		return err
	}
	return d.awaitSink(ctx)
}
