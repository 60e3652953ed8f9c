package sqlsink

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/rowmap"
)

// input is the Mode of a processor's input.
type input struct {
	*database
	spec *dest.Input
}

// NewInput returns a sink that feeds a processor, whose database has the sink's own
// tables already. Of cfg it reads the name, the one topic, the formats and Park.
func NewInput(service *config.Config, cfg config.Sink, registry *registry.Client,
	db dest.Database, own dest.Options, spec *dest.Input, meter *flow.Meter,
) *sink.Sink {
	isStream := spec.Process != nil // Otherwise it is a table that the stream is joined to.
	cfg.Mode = config.ModeMirror
	if isStream {
		cfg.Mode = config.ModeAppend
	}
	cfg.Columns = []string{}
	for _, take := range spec.Takes { // No other nested field is decoded.
		cfg.Columns = append(append(cfg.Columns, take.Field), spec.Aliases[take]...)
	}
	in := input{newDatabase(newSchema(cfg, db, registry, own, spec.Table.Name), db, meter), spec}
	in.ready = spec.Ready
	in.Tables.SetInput(spec)
	if isStream {
		in.writeRows = func(c *rowmap.Change, ctx context.Context, tx dest.Tx) error { return c.Process(ctx, tx, spec) }
	}
	return &sink.Sink{
		Service: service, Config: cfg, Replica: in, Mode: in,
		Kind: "processor", Group: spec.Group, Rebuild: "auditrelay processors rebuild " + cfg.Name, SlowWrites: isStream,
	}
}

// Retry has the processor judge each letter as it would a new record, so none changes a window that has closed.
func (in input) Retry(ctx context.Context, cluster *kafka.Cluster, stored sink.Cursors, each sink.ForLetters) error {
	w := writer{in.Tables.NewMapper(stored, cluster.First, nil), in.database}
	times := &timestampFinder{cluster: cluster, seed: maphash.MakeSeed(), read: map[int32]map[int64]timedRecord{}}
	return each(func(letter dest.Letter) error {
		record := sink.RecordOf(letter)
		if slices.Contains(in.spec.Takes, dest.Take{From: dest.FromTimestamp}) {
			if err := times.stamp(ctx, record); err != nil {
				return err
			}
		}
		return w.retry(ctx, stored, letter, record)
	})
}

// timestampFinder finds the timestamps of one topic's parked records, which their letters lack.
type timestampFinder struct {
	cluster *kafka.Cluster
	seed    maphash.Seed
	read    map[int32]map[int64]timedRecord // each partition's last fetch, since letters come in runs
}

type timedRecord struct {
	at     time.Time
	digest uint64 // in a topic that was made again, the offset is another record's
	// A letter may have its schema's name in front of the key or value, so only so many last bytes are compared.
	keySize, valueSize int
}

func (f *timestampFinder) digest(r *kgo.Record, keySize, valueSize int) uint64 {
	key, value := r.Key[max(0, len(r.Key)-keySize):], r.Value[max(0, len(r.Value)-valueSize):]
	return maphash.Comparable(f.seed, [2]uint64{maphash.Bytes(f.seed, key), maphash.Bytes(f.seed, value)})
}

// stamp gives a letter's record its timestamp.
func (f *timestampFinder) stamp(ctx context.Context, r *kgo.Record) error {
	if _, known := f.read[r.Partition][r.Offset]; !known {
		if err := f.fetch(ctx, r); err != nil {
			return err
		}
	}
	found, known := f.read[r.Partition][r.Offset]
	if !known || found.digest != f.digest(r, found.keySize, found.valueSize) {
		return health.Parkf("the statement needs the record's time, and the topic no longer has the record; produce it again")
	}
	r.Timestamp = found.at
	return nil
}

func (f *timestampFinder) fetch(ctx context.Context, r *kgo.Record) error {
	extents, err := f.cluster.Extents(ctx, []string{r.Topic})
	if extent := extents[sink.PartitionOf(r)]; err != nil || r.Offset < extent.Start || r.Offset >= extent.Stable {
		return err
	}
	reader, err := f.cluster.NewReader(ctx, r.Topic, kafka.Offsets{r.Partition: r.Offset})
	if err != nil {
		return err
	}
	defer reader.Close()
	bounded, cancel := context.WithTimeout(ctx, sink.Patience)
	defer cancel()
	read := map[int64]timedRecord{}
	f.read[r.Partition] = read
	err = reader.Poll(bounded, func(r *kgo.Record) error {
		read[r.Offset] = timedRecord{r.Timestamp, f.digest(r, len(r.Key), len(r.Value)), len(r.Key), len(r.Value)}
		return nil
	})
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return health.Waitf("kafka: reading topic %s made no progress for %s", r.Topic, sink.Patience).WithFix("check the brokers")
	}
	return err
}
