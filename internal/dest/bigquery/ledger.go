package bigquery

import (
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/xslices"
)

// compactInterval bounds the ledgers, which every claim and every Progress pays to read.
const compactInterval = 10 * time.Minute

// These are the kinds of entry. Of each kind but streamEntry, only a partition's newest entry counts.
const (
	claimEntry  = "claim"  // an instance takes the partition
	streamEntry = "stream" // it may write to this stream
	intentEntry = "intent" // it is about to append a load, which would lead here
	placeEntry  = "place"  // the partition has come here
)

// entry is a row of the ledger of offsets. Entries are ordered by epoch and then by
// stamp, so whatever an instance writes after losing its claim is outranked.
type entry struct {
	dest.Partition
	kind  string
	epoch string // names a claim; a later one sorts after it
	at    stamp

	next     int64
	state    string
	stagedAt stamp // of the last load with rows
	// The partition was first claimed, or last sought, at this stamp and offset.
	startedAt stamp
	start     int64

	stream string
	// An intent's load has happened if the table staging has a row of the partition
	// witness with its stamp. A load without rows has no table, and needs no proof.
	staging dest.Name
	witness dest.Partition
	letters bool
}

func entryColumns() []dest.Column {
	return []dest.Column{
		column("sink", row.String), column("version", row.Long), column("topic", row.String), column("kafka_partition", row.Long),
		column("kind", row.String), column("epoch", row.String), column("written_at", row.Timestamp),
		column("next_offset", row.Long), column("state", row.String), column("staged_at", row.Timestamp),
		column("started_at", row.Timestamp), column("start_offset", row.Long), column("stream", row.String),
		column("staging_dataset", row.String), column("staging_table", row.String),
		column("witness_topic", row.String), column("witness_partition", row.Long), column("letters", row.Bool),
	}
}

func (w *Warehouse) appendEntries(ctx context.Context, entries []entry) error {
	return w.toOffsets.record(ctx, entryColumns(), xslices.Map(entries, func(e entry) [][]byte {
		return cellsOf(w.sink, formatVersion, e.Topic, e.Number, e.kind, e.epoch, e.at, e.next, e.state, e.stagedAt,
			e.startedAt, e.start, e.stream, e.staging.Schema, e.staging.Table, e.witness.Topic, e.witness.Number, e.letters)
	}))
}

// place returns where an intent leads.
func (e entry) place() entry {
	e.kind = placeEntry
	e.staging, e.witness, e.letters = dest.Name{}, dest.Partition{}, false
	return e
}

// history is the entries of a partition that count.
type history struct {
	claim, intent, place entry // with no kind if there is none
	streams              []entry
}

func (w *Warehouse) histories(ctx context.Context, partitions []dest.Partition) (map[dest.Partition]history, error) {
	var version, newest int64
	entries, err := collect(ctx, w.client, fmt.Sprintf(
		`SELECT version, topic, kafka_partition, kind, epoch, UNIX_MICROS(written_at), next_offset, state,
  UNIX_MICROS(staged_at), UNIX_MICROS(started_at), start_offset, stream, staging_dataset, staging_table, `+
			`witness_topic, witness_partition, letters
FROM %s WHERE sink = %s AND %s
QUALIFY ROW_NUMBER() OVER (PARTITION BY topic, kafka_partition, kind, stream ORDER BY epoch DESC, written_at DESC) = 1`,
		w.qualified(w.offsets), literal(w.sink), anyOf(partitions, inLedger)),
		func(e *entry) []any {
			newest = max(newest, version)
			return []any{&version, &e.Topic, &e.Number, &e.kind, &e.epoch, &e.at, &e.next, &e.state, &e.stagedAt,
				&e.startedAt, &e.start, &e.stream, &e.staging.Schema, &e.staging.Table, &e.witness.Topic, &e.witness.Number, &e.letters}
		})
	if err != nil {
		return nil, err
	}
	all := map[dest.Partition]history{}
	for _, e := range entries {
		h := all[e.Partition]
		switch e.kind {
		case claimEntry:
			h.claim = e
		case streamEntry:
			h.streams = append(h.streams, e)
		case intentEntry:
			h.intent = e
		case placeEntry:
			h.place = e
		}
		all[e.Partition] = h
	}
	return all, checkVersion(max(newest, version), w.offsets)
}

// Progress implements dest.Warehouse.
func (w *Warehouse) Progress(ctx context.Context) ([]dest.Progress, error) {
	type both struct {
		place entry
		mark  mark
	}
	all, err := collect(ctx, w.client, fmt.Sprintf(
		`SELECT topic, kafka_partition, o.next_offset, o.state, UNIX_MICROS(o.staged_at), UNIX_MICROS(o.started_at), o.start_offset,
  UNIX_MICROS(m.merged_at), UNIX_MICROS(m.restaged_at), m.next_offset AS merged_offset
FROM (SELECT * FROM %[1]s WHERE sink = %[3]s AND kind = 'place'
  QUALIFY ROW_NUMBER() OVER (PARTITION BY topic, kafka_partition ORDER BY epoch DESC, written_at DESC) = 1) o
LEFT JOIN (SELECT * FROM %[2]s WHERE sink = %[3]s
  QUALIFY ROW_NUMBER() OVER (PARTITION BY topic, kafka_partition ORDER BY turn DESC) = 1) m USING (topic, kafka_partition)`,
		w.qualified(w.offsets), w.qualified(w.merges), literal(w.sink)),
		func(b *both) []any {
			e, m := &b.place, &b.mark
			return []any{&e.Topic, &e.Number, &e.next, &e.state, &e.stagedAt, &e.startedAt, &e.start, &m.MergedAt, &m.RestagedAt, &m.Next}
		})
	return xslices.Map(all, func(b both) dest.Progress { return progressOf(b.place, b.mark) }), err
}

func progressOf(place entry, m mark) dest.Progress {
	p := dest.Progress{
		Offset:  dest.Offset{Topic: place.Topic, Partition: place.Number, Next: place.next, State: place.state},
		Waiting: max(place.stagedAt, m.RestagedAt) > m.MergedAt, Merged: m.Next,
	}
	if m.MergedAt < place.startedAt {
		p.Merged = place.start
	}
	return p
}

// compact removes the entries that no longer count, unless that was done lately. It
// uses no transaction, in which rows that were just streamed could not be deleted.
func (w *Warehouse) compact(ctx context.Context) error {
	w.mu.Lock()
	due := w.now().Sub(w.compacted) >= compactInterval
	if due {
		w.compacted = w.now()
	}
	w.mu.Unlock()
	if !due {
		return nil
	}
	// A stream counts until a later claim has finalized it, which its place proves.
	return w.exec(ctx, fmt.Sprintf(`MERGE INTO %[1]s e USING (
  SELECT topic, kafka_partition, kind, epoch, written_at FROM %[1]s WHERE sink = %[3]s
  QUALIFY ROW_NUMBER() OVER (PARTITION BY topic, kafka_partition, kind ORDER BY epoch DESC, written_at DESC) = 1) n
ON e.sink = %[3]s AND e.topic = n.topic AND e.kafka_partition = n.kafka_partition AND IF(e.kind = 'stream', 'place', e.kind) = n.kind
WHEN MATCHED AND (e.epoch < n.epoch OR e.kind != 'stream' AND e.epoch = n.epoch AND e.written_at < n.written_at) THEN DELETE;
MERGE INTO %[2]s m USING (SELECT topic, kafka_partition, MAX(turn) AS turn FROM %[2]s WHERE sink = %[3]s GROUP BY 1, 2) n
ON m.sink = %[3]s AND m.topic = n.topic AND m.kafka_partition = n.kafka_partition
WHEN MATCHED AND m.turn < n.turn THEN DELETE`, w.qualified(w.offsets), w.qualified(w.merges), literal(w.sink)))
}
