package sink

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// open sorts the share into lanes.
func (t *term) open(ctx context.Context) error {
	start := time.Now()
	stored, err := t.places(ctx)
	if errors.Is(err, dest.ErrChanged) {
		return errOwnTables(err)
	}
	if err != nil {
		return err
	}
	topics, err := t.cluster.Find(ctx, t.subscription())
	if err != nil {
		return err
	}
	seen, err := t.puller.Look(ctx, t.share.Partitions)
	if err != nil {
		return err
	}
	extents, _ := t.cluster.Extents(ctx, topicsOf(t.share.Partitions)) // failing that, each table asks for itself
	t.lanes = t.sortIntoLanes(topics, stored)
	for _, l := range t.lanes {
		l.recall(stored, start)
		l.sight(seen, start, t.ends)
		l.foresight = foresight{}
		if !slices.ContainsFunc(l.partitions, func(p kafka.Partition) bool { return !isWithin(stored, extents, p) }) {
			l.foresight.extents = extents
		}
	}
	t.describeAhead(ctx)
	t.looking.at, t.recalling.at = start, start
	return nil
}

// describeAhead spares a restart two queries for each table. Failing that, each asks for itself.
func (t *term) describeAhead(ctx context.Context) {
	catalog, able := t.warehouse.(dest.Catalog)
	lanes := slices.DeleteFunc(slices.Clone(t.lanes), func(l *lane) bool { return l.stager != nil || l.foresight.extents == nil })
	if !able || len(lanes) == 0 {
		return
	}
	var names []dest.Name
	for _, l := range lanes {
		names = append(names, l.name, t.warehouse.Staging(l.name))
	}
	start := time.Now()
	found, _ := catalog.DescribeAll(ctx, names)
	for _, l := range lanes {
		if both := (tables{found[l.name], found[t.warehouse.Staging(l.name)]}); both.target != nil && both.staging != nil {
			l.foresight.tables, l.foresight.describedAt = both, start
		}
	}
}

func isWithin(stored map[kafka.Partition]place, extents map[kafka.Partition]kafka.Extent, p kafka.Partition) bool {
	at, known := stored[p]
	extent, measured := extents[p]
	return known && measured && extent.Start <= at.Next && at.Next <= extent.End
}

func (t *term) sortIntoLanes(topics map[string]kafka.Found, stored map[kafka.Partition]place) []*lane {
	sharing := map[dest.Name][]string{}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		name, _ := t.tableFor(topic) // its error is for its lane, below
		sharing[name] = append(sharing[name], topic)
	}
	filling := map[string]bool{}
	for p, at := range stored {
		filling[p.Topic] = filling[p.Topic] || at.Table != ""
	}

	var lanes []*lane
	byName := map[dest.Name]*lane{}
	for _, p := range t.share.Partitions {
		name, refused := t.tableFor(p.Topic)
		if others := sharing[name]; refused == nil && t.cfg.Table == "" && len(others) > 1 && !filling[p.Topic] {
			refused = health.Stopf("the topics %q would share table %s", others, name).WithFix("leave one out of the pattern, and give it a sink with a table of its own")
		}
		if refused != nil {
			name = dest.Name{Schema: "topic", Table: p.Topic}
		}
		if byName[name] == nil {
			byName[name] = &lane{name: name, refused: refused, places: map[kafka.Partition]place{}}
			lanes = append(lanes, byName[name])
		}
		byName[name].partitions = append(byName[name].partitions, p)
	}
	for _, old := range t.lanes {
		if l := byName[old.name]; l != nil && slices.Equal(l.partitions, old.partitions) {
			*l = *old
		}
	}
	for _, l := range lanes {
		if l.merger != nil {
			continue
		}
		if l.merger = t.newMerger(l.name, l.partitions); !t.Once {
			l.expireAt = time.Now().Add(rand.N(t.expiryInterval())) // so that they do not all come at once
		}
	}
	return lanes
}
