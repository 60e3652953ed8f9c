package merge

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// emptyWarehouse has every table already, keeps nothing but offsets, and notes what it is asked to describe.
type emptyWarehouse struct {
	dest.Warehouse
	mu        sync.Mutex
	offsets   map[string]dest.Offset // by topic
	described []string               // one by one, apart from the sink's own tables
	rows      int
}

func tableNamed(name dest.Name) *dest.Table {
	columns := []dest.Column{{Name: "k", Type: row.Type{Kind: row.String}, NotNull: true}, {Name: "v", Type: row.Type{Kind: row.Long}}}
	if name.Schema == "staging" {
		return &dest.Table{Name: name, Columns: append(dest.StagingColumns(), columns...)}
	}
	return &dest.Table{Name: name, Columns: columns, Keys: [][]string{{"k"}}}
}

func (*emptyWarehouse) Identifier(name string) (string, error) { return name, nil }
func (*emptyWarehouse) Staging(n dest.Name) dest.Name {
	return dest.Name{Schema: "staging", Table: n.Table}
}

func (*emptyWarehouse) Check(context.Context, *dest.Table, bool) (health.Findings, error) {
	return nil, nil
}

func (*emptyWarehouse) Merge(context.Context, dest.Merge) (dest.Merged, error) {
	return dest.Merged{}, nil
}

func (*emptyWarehouse) Expire(context.Context, dest.Name, []dest.Partition, time.Duration) (bool, error) {
	return false, nil
}

func (w *emptyWarehouse) Describe(_ context.Context, name dest.Name) (*dest.Table, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !strings.Contains(name.Table, "_sink_") {
		w.described = append(w.described, name.String())
	}
	return tableNamed(name), nil
}

func (w *emptyWarehouse) Progress(context.Context) (all []dest.Progress, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.offsets {
		all = append(all, dest.Progress{Offset: o})
	}
	return all, nil
}

func (w *emptyWarehouse) Claim(_ context.Context, _ dest.Name, fresh []dest.Offset) ([]dest.Progress, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	topic := fresh[0].Topic
	w.offsets[topic] = cmp.Or(w.offsets[topic], fresh[0])
	return []dest.Progress{{Offset: w.offsets[topic]}}, nil
}

func (w *emptyWarehouse) Stage(_ context.Context, load dest.Load) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.offsets[load.Moves[0].Topic] = load.Moves[0].Offset
	w.rows += load.Rows.Len
	return nil
}

// catalog is an emptyWarehouse that is a dest.Catalog too.
type catalog struct {
	*emptyWarehouse
	omits     string // a table
	err       error
	meanwhile func()
}

func (c catalog) DescribeAll(_ context.Context, names []dest.Name) (map[dest.Name]*dest.Table, error) {
	found := map[dest.Name]*dest.Table{}
	for _, name := range names {
		if c.err == nil && name.String() != c.omits {
			found[name] = tableNamed(name)
		}
	}
	if c.meanwhile != nil {
		c.meanwhile()
	}
	return found, c.err
}

func TestARestartDescribesAllTablesAtOnce(t *testing.T) {
	topics := []string{"a", "b"}
	brokers, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topics...))
	if err != nil {
		t.Fatal(err)
	}
	defer brokers.Close()
	env := &flow.Env{Config: &config.Config{Name: "test", Kafka: config.Kafka{Brokers: brokers.ListenAddrs()}}}
	cluster, err := env.Kafka()
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	cfg := config.Sink{
		Name: "s", Topics: topics, Mode: config.ModeMerge, Format: config.FormatJSON, KeyFormat: config.FormatString,
		Merge: config.Merge{Loaders: 1, Mergers: 1, Interval: time.Second},
	}

	w, all := &emptyWarehouse{offsets: map[string]dest.Offset{}}, []string{"a", "b", "staging.a", "staging.b"}
	// Another instance loads the first of two new records.
	overtake := func() {
		at := w.offsets["b"]
		at.Next++
		w.offsets["b"] = at
	}
	for _, c := range []struct {
		name string
		db   dest.Warehouse
		want []string // the tables that are described one by one
	}{
		{"the first start", catalog{emptyWarehouse: w}, all},
		{"a restart", catalog{emptyWarehouse: w}, nil},
		{"a table that the catalog leaves out", catalog{emptyWarehouse: w, omits: "staging.b"}, []string{"b", "staging.b"}},
		{"a catalog that fails", catalog{emptyWarehouse: w, err: errors.New("timeout")}, all},
		{"a table that was loaded since", catalog{emptyWarehouse: w, meanwhile: overtake}, []string{"b", "staging.b"}},
		{"no catalog", w, all},
	} {
		w.described, w.rows = nil, 0
		for _, topic := range slices.Concat(topics, topics) {
			if err := cluster.Produce(t.Context(), &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte(`{"v":1}`)}); err != nil {
				t.Fatal(err)
			}
		}
		s, err := New(env, cfg, func(dest.Options) (dest.Warehouse, error) { return c.db, nil }, new(flow.Meter))
		if err == nil {
			status := health.NewStatus("s", slog.New(slog.DiscardHandler))
			err = s.Run(t.Context(), sink.Options{Status: status, Counts: new(sink.Counts), Once: true})
		}
		wantRows := 2 * len(topics)
		if other, ok := c.db.(catalog); ok && other.meanwhile != nil {
			wantRows--
		}
		slices.Sort(w.described)
		if err != nil || w.rows != wantRows || !slices.Equal(w.described, c.want) {
			t.Errorf("%s: staged %d rows and described %q, %v; want %q", c.name, w.rows, w.described, err, c.want)
		}
	}
}
