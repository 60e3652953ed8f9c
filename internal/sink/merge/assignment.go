package merge

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// open sorts the assigned partitions into tables.
func (d *dispatcher) open(ctx context.Context, assigned kafka.Share) error {
	d.assigned = assigned
	d.failed = nil
	d.publishing = poll{}
	start := time.Now()
	stored, err := sink.CursorsOf(d.warehouse.db.Progress(ctx))
	if err != nil {
		return sink.ExplainOwnTables(err)
	}
	topics, err := d.run.Sink.Topics(ctx, d.run.Cluster)
	if err != nil {
		return err
	}
	seen, err := d.puller.StableEnds(ctx, d.assigned.Partitions)
	if err != nil {
		return err
	}
	extents, _ := d.run.Cluster.Extents(ctx, sink.TopicsOf(d.assigned.Partitions)) // If this fails, each stager asks for its own.
	d.tables = d.sortIntoTables(topics, stored)
	for _, t := range d.tables {
		t.observeCursors(stored, start)
		t.observeEnds(seen, start, d.run.Ends)
		t.prefetch = prefetch{}
		if !slices.ContainsFunc(t.partitions, func(p kafka.Partition) bool { return !isWithin(stored, extents, p) }) {
			t.prefetch.extents = extents
		}
	}
	d.prefetchTables(ctx, stored)
	d.measuring.at, d.rereading.at = start, start
	return nil
}

// prefetchTables describes all tables in one query, which spares a restart two for each.
// If the warehouse cannot do that, or leaves a table out, the stager describes that table as it opens.
func (d *dispatcher) prefetchTables(ctx context.Context, stored sink.Cursors) {
	catalog, able := d.warehouse.db.(dest.Catalog)
	tables := slices.DeleteFunc(slices.Clone(d.tables), func(t *table) bool { return t.stager != nil || t.prefetch.extents == nil })
	if !able || len(tables) == 0 {
		return
	}
	var names []dest.Name
	for _, t := range tables {
		names = append(names, t.name, d.warehouse.db.Staging(t.name))
	}
	start := time.Now()
	found, _ := catalog.DescribeAll(ctx, names)
	for _, t := range tables {
		if both := (descriptions{found[t.name], found[d.warehouse.db.Staging(t.name)]}); both.target != nil && both.staging != nil {
			t.prefetch = prefetch{t.prefetch.extents, both, start, stored}
		}
	}
}

func isWithin(stored sink.Cursors, extents map[kafka.Partition]kafka.Extent, p kafka.Partition) bool {
	at, known := stored[p]
	extent, measured := extents[p]
	return known && measured && extent.Start <= at.Next && at.Next <= extent.End
}

func (d *dispatcher) sortIntoTables(topics map[string]kafka.Found, stored sink.Cursors) []*table {
	sharing := map[dest.Name][]string{}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		name, _ := d.warehouse.Tables.For(topic) // The loop below keeps the error.
		sharing[name] = append(sharing[name], topic)
	}
	filling := map[string]bool{}
	for p, at := range stored {
		filling[p.Topic] = filling[p.Topic] || at.Table != ""
	}

	var tables []*table
	byName := map[dest.Name]*table{}
	for _, p := range d.assigned.Partitions {
		name, refused := d.warehouse.Tables.For(p.Topic)
		if others := sharing[name]; refused == nil && d.cfg.Table == "" && len(others) > 1 && !filling[p.Topic] {
			refused = health.Stopf("the topics %q would share table %s", others, name).
				WithFix("leave one out of the pattern, and give it a sink with a table of its own")
		}
		if refused != nil {
			name = dest.Name{Schema: "topic", Table: p.Topic}
		}
		if byName[name] == nil {
			byName[name] = &table{name: name, refused: refused, cursors: sink.Cursors{}}
			tables = append(tables, byName[name])
		}
		byName[name].partitions = append(byName[name].partitions, p)
	}
	for _, t := range tables {
		t.merger = d.warehouse.newMerger(t.name, t.partitions)
		if !d.run.Once {
			t.expireAt = time.Now().Add(rand.N(d.expiryInterval())) // They should not all come at once.
		}
	}
	for _, old := range d.tables {
		if t := byName[old.name]; t != nil && slices.Equal(t.partitions, old.partitions) {
			*t = *old
		}
	}
	return tables
}

// poll is a request that is repeated, one at a time.
type poll struct {
	busy bool
	at   time.Time
}

// tick queues what has come due, and keeps what the tables know up to date.
func (d *dispatcher) tick(ctx context.Context) {
	now := time.Now()
	var trouble error
	troubled := 0
	for _, t := range d.tables {
		d.offer(t, now)
		if t.reported != nil {
			trouble = t.reported
			troubled++
		}
	}
	if troubled > 0 && troubled == len(d.tables) {
		d.run.Status.Fail(trouble)
	} else {
		d.run.Status.Set(health.Running)
	}
	if d.measuring.isDue(min(d.cfg.Merge.Interval/2, time.Second)) {
		d.start(ctx, &d.measuring, d.measure)
	}
	if d.run.Once {
		return
	}
	// A warehouse may charge for each query.
	if d.rereading.isDue(max(d.cfg.Merge.Interval, sink.WatchInterval)) {
		d.start(ctx, &d.rereading, d.reread)
	}
	if d.publishing.isDue(min(max(d.cfg.Merge.Interval, sink.PublishInterval), sink.WatchInterval)) {
		next, notes := d.offsets()
		d.start(ctx, &d.publishing, func(ctx context.Context) (func(*table), error) {
			d.assigned.Publish(ctx, next, notes)
			return func(*table) {}, nil
		})
	}
}

func (p *poll) isDue(interval time.Duration) bool { return !p.busy && time.Since(p.at) >= interval }

// start makes a request on the side. What the request returns is then applied to every table.
func (d *dispatcher) start(ctx context.Context, p *poll, request func(context.Context) (apply func(*table), _ error)) {
	*p = poll{busy: true, at: time.Now()}
	d.spawn(func() func() {
		apply, err := request(ctx)
		return func() {
			p.busy = false
			if err != nil {
				d.failed = err
				return
			}
			for _, t := range d.tables {
				apply(t)
			}
		}
	})
}

// measure finds how far the partitions can be read.
func (d *dispatcher) measure(ctx context.Context) (func(*table), error) {
	start := time.Now()
	seen, err := d.puller.StableEnds(ctx, d.assigned.Partitions)
	return func(t *table) { t.observeEnds(seen, start, d.run.Ends) }, err
}

// reread reads the stored cursors again.
func (d *dispatcher) reread(ctx context.Context) (func(*table), error) {
	start := time.Now()
	stored, err := sink.CursorsOf(d.warehouse.db.Progress(ctx))
	if err == nil && d.cfg.Partitions != nil { // There is no group to tell of new topics.
		var topics map[string]kafka.Found
		topics, err = d.run.Sink.Topics(ctx, d.run.Cluster)
		if err == nil && !slices.Equal(d.run.Sink.PartitionsOf(topics), d.assigned.Partitions) {
			err = sink.ErrTopicsChanged
		}
	}
	if err == nil {
		d.run.Progressed()
	}
	return func(t *table) { t.observeCursors(stored, start) }, err
}

func (d *dispatcher) isDone() bool {
	return !slices.ContainsFunc(d.tables, func(t *table) bool {
		return t.wantsLoad() && !d.gaveUp(&t.loads) || (t.unmerged > 0 || t.merges.err != nil) && !d.gaveUp(&t.merges)
	})
}
