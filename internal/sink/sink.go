// Package sink copies topics into SQL tables, each record exactly once.
//
// Rows and offsets commit in one transaction of the destination, on condition
// that the stored offsets are those that the rows follow. Nothing else is relied
// on: a consumer group only shares out the work, and after any doubt the sink
// reads its offsets again and starts from there.
//
// A session reads some partitions. Its mapper turns records into a batch of rows
// while its loader commits the batch before.
package sink

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// Sink is one entry of the config's sinks. It is safe for concurrent use.
type Sink struct {
	cfg      config.Sink
	service  *config.Config
	registry *registry.Client
	db       dest.Store
	// One of these is db again, as the mode needs it.
	database  dest.Database
	warehouse dest.Warehouse
	meter     *flow.Meter // times the writes, loads and merges; may be nil
	own       dest.Options
	table     dest.Name // zero for one table for each topic
	tap       *dest.Tap // nil unless it feeds a processor
}

// Counts is the work that a sink has committed.
type Counts struct {
	Records      atomic.Int64 // applied, tombstones included
	Parked       atomic.Int64
	Late, Bad    atomic.Int64 // the Parked again: those that a processor finds late, and the others
	Transactions atomic.Int64
	// In mode merge, Records have only been staged.
	Merges, Merged atomic.Int64 // and the staged rows that they took
}

// New returns a sink that has not connected to anything yet.
func New(service *config.Config, cfg config.Sink, registry *registry.Client, driver dest.Driver, meter *flow.Meter) (*Sink, error) {
	s := &Sink{cfg: cfg, service: service, registry: registry, meter: meter}
	prefix := strings.ToLower(strings.ReplaceAll(service.Name, "-", "_"))
	s.own = dest.Options{
		URL: cfg.URL, Sink: strings.ToLower(cfg.Name),
		Offsets: dest.Name{Table: prefix + "_sink_offsets"}, Letters: dest.Name{Table: prefix + "_sink_dead_letters"},
		Merges: dest.Name{Table: prefix + "_sink_merges"}, Staging: cfg.Staging.Schema, Workers: cfg.Merge.Loaders + cfg.Merge.Mergers,
	}
	err := s.connect(driver)
	if err != nil || cfg.Table == "" {
		return s, err
	}
	// The sink's own tables go beside the one that it fills, and only the
	// destination can say how their schema is spelt.
	s.table, err = spellTable(s.db, cfg.Table)
	if s.db.Close(); err != nil {
		return nil, err
	}
	s.own.Offsets.Schema, s.own.Letters.Schema, s.own.Merges.Schema = s.table.Schema, s.table.Schema, s.table.Schema
	return s, s.connect(driver)
}

func (s *Sink) connect(driver dest.Driver) (err error) {
	switch {
	case !slices.Contains(driver.Modes(), s.cfg.Mode):
		return health.Usagef("the destination has no mode %s", s.cfg.Mode).WithFix("give the sink another mode")
	case s.merges():
		s.warehouse, err = driver.Warehouse(s.own)
		s.db = s.warehouse
	default:
		s.database, err = driver.Database(s.own)
		s.db = s.database
	}
	return err
}

// writeTx runs one transaction of the database, and times it.
func (s *Sink) writeTx(ctx context.Context, do func(dest.Tx) error) error {
	if s.tap != nil && s.tap.Ready != nil {
		if err := s.tap.Ready(ctx); err != nil {
			return err
		}
	}
	defer s.meter.Since(time.Now())
	return s.database.Write(ctx, do)
}

func spellTable(dialect dest.Dialect, text string) (dest.Name, error) {
	parsed, err := entity.ParseTableName(text)
	if err != nil {
		return dest.Name{}, err
	}
	name := dest.Name{Schema: parsed.Schema, Table: parsed.Name}
	for _, part := range []*string{&name.Schema, &name.Table} {
		if *part == "" {
			continue
		}
		spelt, err := dialect.Identifier(*part)
		if err != nil {
			return dest.Name{}, health.Usagef("%w", err).WithFix("give the sink another table")
		}
		if !strings.Contains(text, `"`+strings.ReplaceAll(*part, `"`, `""`)+`"`) {
			*part = spelt
		}
	}
	return name, nil
}

// Name returns the sink's name in the config.
func (s *Sink) Name() string { return s.cfg.Name }

// Table names the table that a topic goes to.
func (s *Sink) Table(topic string) (string, error) {
	name, err := s.tableFor(topic)
	return name.String(), err
}

// Copies counts the members of the sink's group.
func (s *Sink) Copies(ctx context.Context, cluster *kafka.Cluster) (int, error) {
	return cluster.Members(ctx, s.group())
}

// OldestLetters returns at most limit dead letters, of a sink that has some.
func (s *Sink) OldestLetters(ctx context.Context, limit int) ([]dest.Letter, error) {
	return s.db.Letters(ctx, 0, limit)
}

// Close releases the destination.
func (s *Sink) Close() { s.db.Close() }

// mirrors reports whether a table keeps the latest row of each key.
func (s *Sink) mirrors() bool { return s.cfg.Mode != config.ModeAppend }

func (s *Sink) merges() bool { return s.cfg.Mode == config.ModeMerge }

// ref is what commands call the sink.
func (s *Sink) ref() string {
	if s.tap != nil {
		return "processor:" + s.cfg.Name
	}
	return "sink:" + s.cfg.Name
}

func (s *Sink) group() string {
	if s.tap != nil {
		return s.tap.Group
	}
	return s.service.Name + ".sink." + s.cfg.Name
}

func (s *Sink) subscription() kafka.Subscription {
	return kafka.Subscription{Topics: s.cfg.Topics, Pattern: s.cfg.Pattern}
}

// withCluster connects afresh, because a client cannot follow a topic that was made again.
func (s *Sink) withCluster(use func(*kafka.Cluster) error) error {
	cluster, err := kafka.New(s.service.Name, s.service.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	return use(cluster)
}

// tableFor names the table that a topic goes to.
func (s *Sink) tableFor(topic string) (name dest.Name, err error) {
	if name = s.table; name.Table == "" {
		if name, err = spellTable(s.db, strings.NewReplacer(".", "_", "-", "_").Replace(topic)); err != nil {
			return name, err
		}
	}
	if listed([]string{s.own.Offsets.Table, s.own.Letters.Table, s.own.Merges.Table}, name.Table) {
		return name, health.Usagef("table %s is the sink's own", name).WithFix("give the sink another table")
	}
	return name, nil
}

// isSetUp reports whether the sink's own tables exist.
func (s *Sink) isSetUp(ctx context.Context) (bool, error) {
	own := []dest.Name{s.own.Offsets, s.own.Letters}
	if s.merges() {
		own = append(own, s.own.Merges)
	}
	for _, name := range own {
		if table, err := s.db.Describe(ctx, name); table == nil {
			return false, err
		}
	}
	return true, nil
}

// setUp makes the sink's own tables, if they are missing.
func (s *Sink) setUp(ctx context.Context) error {
	switch done, err := s.isSetUp(ctx); {
	case err != nil:
		return err
	case s.cfg.Create && (!done || s.merges()): // sinks share those tables, but not a staging schema
		return s.apply(ctx, s.db.Setup())
	case !done:
		return s.errNotSetUp()
	default:
		return nil
	}
}

const printFix = "have a DBA run the script from `auditrelay sinks print`"

func (s *Sink) errNotSetUp() error {
	return health.Stopf("one of the sink's own tables, such as %s, does not exist, and create is false", s.own.Offsets).WithFix(printFix)
}

func (s *Sink) apply(ctx context.Context, statements []string) error {
	for _, statement := range statements {
		if err := s.db.Apply(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
