package compare

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// keys follows some topics, and knows where the last record of each key is.
type keys struct {
	start       *sink.Snapshot
	rows        sink.Comparer
	byRecordKey bool                     // a row is identified by its record's key, and not by fields of the value
	readers     map[string]*kafka.Reader // by topic
	partitions  []kafka.Partition
	numbers     map[kafka.Partition]int32 // the place of each in partitions

	// last is by the hash of an ID, so a key takes 32 bytes whatever its size. The seed is
	// new each time, so a collision (one run in a million, at 7 million keys) does not repeat.
	seed maphash.Seed
	last map[uint64]lastRecord
}

type lastRecord struct {
	offset, millis int64
	partition      int32
	inFlight       bool // the key has a record that had not been applied at the start
	taken          bool // it has been compared
}

func newKeys(ctx context.Context, start *sink.Snapshot, topics []string, rows sink.Comparer, byRecordKey bool) (*keys, error) {
	k := &keys{
		start: start, rows: rows, byRecordKey: byRecordKey, readers: map[string]*kafka.Reader{}, numbers: map[kafka.Partition]int32{},
		seed: maphash.MakeSeed(), last: map[uint64]lastRecord{},
	}
	for _, p := range start.Partitions {
		if slices.Contains(topics, p.Topic) {
			k.numbers[p] = int32(len(k.partitions))
			k.partitions = append(k.partitions, p)
		}
	}
	for _, topic := range topics {
		reader, err := k.newReader(ctx, topic)
		if err != nil {
			k.close()
			return nil, err
		}
		k.readers[topic] = reader
	}
	return k, nil
}

func (k *keys) newReader(ctx context.Context, topic string) (*kafka.Reader, error) {
	from := kafka.Offsets{}
	for _, p := range k.partitions {
		if p.Topic == topic {
			from[p.Number] = 0
		}
	}
	return k.start.Cluster.NewReader(ctx, topic, from)
}

func (k *keys) close() {
	for _, reader := range k.readers {
		reader.Close()
	}
}

// catchUp takes in all that the topics hold now, and calls step for each record.
func (k *keys) catchUp(ctx context.Context, step func()) error {
	for _, reader := range k.readers {
		err := reader.CatchUp(ctx, func(r *kgo.Record) error {
			step()
			return k.note(ctx, r)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// readTo takes in all that a sink with some cursors has applied.
func (k *keys) readTo(ctx context.Context, cursors sink.Cursors) error {
	for p, at := range cursors {
		err := k.readers[p.Topic].ReadTo(ctx, kafka.Offsets{p.Number: at.Next}, func(r *kgo.Record) error { return k.note(ctx, r) })
		if err != nil {
			return err
		}
	}
	return nil
}

// readAgain hands over the records of a topic that have been taken in, and perhaps some later ones.
func (k *keys) readAgain(ctx context.Context, topic string, each func(*kgo.Record) error) error {
	reader, err := k.newReader(ctx, topic)
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.ReadTo(ctx, k.readers[topic].Position(), each)
}

// idOf is the comparer's ID, except that a record whose row cannot be told gets an ID beside its Park error. That is made
// of its key's bytes where those identify a row, so that a later record of the key replaces it as it would any other.
func (k *keys) idOf(ctx context.Context, r *kgo.Record) (id string, ok bool, err error) {
	switch id, ok, err = k.rows.ID(ctx, r); {
	case health.KindOf(err) != health.Park:
		return id, ok, err
	case r.Key != nil && k.byRecordKey:
		return "\x00" + string(r.Key), true, err
	default:
		return fmt.Sprint("\x00", sink.PlaceOf(r)), true, err
	}
}

func (k *keys) note(ctx context.Context, r *kgo.Record) error {
	id, ok, err := k.idOf(ctx, r)
	if !ok {
		return err
	}
	hash := maphash.String(k.seed, id)
	last, known := k.last[hash]
	partition, millis := k.numbers[sink.PartitionOf(r)], r.Timestamp.UnixMilli()
	// Only their times put the records of two partitions in order, as when a topic has been given more of them.
	if !known || last.partition == partition || last.millis <= millis {
		last.offset, last.millis, last.partition = r.Offset, millis, partition
	}
	last.inFlight = last.inFlight || !k.isApplied(r)
	k.last[hash] = last
	return nil
}

// cursorsIn returns those of some cursors that are of these topics.
func (k *keys) cursorsIn(stored sink.Cursors) sink.Cursors {
	ours := maps.Clone(stored)
	maps.DeleteFunc(ours, func(p kafka.Partition, _ sink.Cursor) bool { return !slices.Contains(k.partitions, p) })
	return ours
}

// isApplied reports whether the sink had applied a record before the comparison began.
func (k *keys) isApplied(r *kgo.Record) bool { return r.Offset < k.start.Applied(sink.PartitionOf(r)) }

func (k *keys) isInFlight(id string) bool { return k.last[maphash.String(k.seed, id)].inFlight }

func (k *keys) count() int64 { return int64(len(k.last)) }

// take reports whether a record is the one to compare its key with, which it does once for each key.
func (k *keys) take(id string, r *kgo.Record) bool {
	hash := maphash.String(k.seed, id)
	last, known := k.last[hash]
	if !known || last.taken || last.offset != r.Offset || last.partition != k.numbers[sink.PartitionOf(r)] {
		return false
	}
	last.taken = true
	k.last[hash] = last
	return true
}

// takeUnnamed is take for a row that was found in the destination. A key that is neither compared nor in
// flight has lost its last record since the first reading, which compaction does only to a tombstone.
func (k *keys) takeUnnamed(id string) bool {
	hash := maphash.String(k.seed, id)
	last := k.last[hash]
	if last.taken {
		return false
	}
	last.taken = true
	k.last[hash] = last
	return true
}
