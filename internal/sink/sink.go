// Package sink reads topics and applies their records to a destination. It knows nothing of rows or SQL.
//
// A record moves through it like this:
//
//  1. Run (run.go) joins the sink's consumer group, and starts a session on the partitions that it is given.
//  2. The session (session.go) reads their cursors from the destination, and checks them against the topic (cursor.go).
//  3. It adds each record to a Batch, while the batch before is being written.
//  4. The Loader (loader.go) makes sure that no delete was missed (tombstones.go), and writes the batch together with the
//     cursors that follow it. If the destination refuses a record, it narrows the batch to that one, and parks it.
//  5. A parked record is a dead letter, which waits until someone retries it (letters.go).
//
// A write holds only if the stored offsets are those that its records follow. Nothing else is relied on: the
// group only shares out the work, and after any doubt the sink reads its cursors again and starts from there.
//
// What a batch holds is up to the sink's Mode (this file). Direct passes records on as JSON, package sqlsink
// writes them as rows in transactions, and package merge stages them in a warehouse. Package sinkflow chooses.
package sink

import (
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Sink is one entry of the config's sinks, or one input of a processor. It is safe for concurrent use.
type Sink struct {
	Service *config.Config
	Config  config.Sink
	Replica dest.Replica
	Mode    Mode

	Kind  string // what commands call it: sink or processor
	Group string // shares out the partitions; "" to read them all, in no group
	// Rebuild is the command that starts the destination afresh, if there is one. Fixes name it.
	Rebuild string
	// SlowWrites says that one record may take long, so writes are bounded by their time as well as their size.
	SlowWrites bool
	NoTables   bool // the destination has none, so reports name none
	// Progress is set by a warehouse. It reads the offsets together with the progress of their merges.
	Progress func(context.Context) ([]dest.Progress, error)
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

// New returns an entry of the config's sinks. It does no I/O.
func New(service *config.Config, cfg config.Sink, replica dest.Replica, mode Mode) *Sink {
	return &Sink{Service: service, Config: cfg, Replica: replica, Mode: mode, Kind: "sink", Group: service.Name + ".sink." + cfg.Name}
}

// Close releases the destination.
func (s *Sink) Close() { s.Replica.Close() }

// Topics returns those of the sink's topics that exist.
func (s *Sink) Topics(ctx context.Context, cluster *kafka.Cluster) (map[string]kafka.Found, error) {
	return cluster.Find(ctx, s.subscription())
}

// subscription keeps a pattern from the topics in which sinks store their offsets. Each record read there would write another.
func (s *Sink) subscription() kafka.Subscription {
	sub := kafka.Subscription{Topics: s.Config.Topics, Pattern: s.Config.Pattern}
	if sub.Pattern != "" {
		for _, journal := range kafka.JournalSpecs(s.Service) {
			sub.Except = append(sub.Except, journal.Name)
		}
	}
	return sub
}

// keepsLatest reports whether the destination holds only the latest record of each key.
func (s *Sink) keepsLatest() bool { return s.Config.Mode != config.ModeAppend }

// ref is what commands call the sink.
func (s *Sink) ref() string { return s.Kind + ":" + s.Config.Name }

// Mode turns records into whatever a destination holds.
type Mode interface {
	// Table names where a topic's records go.
	Table(topic string) (string, error)
	// Run works until something fails, by way of Stream or r.Divide.
	Run(ctx context.Context, r *Run) error
	// Retry passes to each the function that applies a dead letter.
	Retry(ctx context.Context, cluster *kafka.Cluster, stored Cursors, each ForLetters) error
	// CheckTopic adds what would stop one topic, including what v.CheckTopic finds. It changes nothing.
	CheckTopic(ctx context.Context, found *health.Findings, v *Snapshot, topic string)
}

// Writer is a Mode's state for one session. The session's reader calls Recheck and adds
// to one batch, while another goroutine calls Observe and writes the other batch.
type Writer[B Batch] interface {
	// Open checks where a topic's records go. It returns that table's name, or "" if it does not exist yet.
	Open(ctx context.Context, topic string) (table string, _ error)
	NewBatch() B
	// Add converts a record, or keeps it as a bad one. After an error, it has added nothing.
	Add(ctx context.Context, b B, record *kgo.Record) error
	// Write stores a commit, as dest.Replica's Write does.
	Write(ctx context.Context, b B, c *Commit) error
	// Recheck follows changes to the destination that no error would tell of.
	Recheck(ctx context.Context) error
	// Observe takes in the stored cursors, whose notes another instance or a retry may have added to.
	Observe(stored Cursors)
}

// BatchMemory bounds a batch, with the records that it was made from. One more record may take it past that.
const BatchMemory = 6 << 20

// Batch is a run of records, in the form in which a Mode writes them.
type Batch interface {
	// Skip adds something that only moves the offset, such as a transaction's marker.
	Skip(record *kgo.Record)
	Len() int
	IsFull() bool
	Reset()
	Entry(i int) *Entry
	// RowKey returns what an entry's dead letter knows its key by, or nil.
	RowKey(i int) []byte
	// Supersedes returns the row keys of the letters that an entry makes needless.
	Supersedes(i int) [][]byte
}

// Entry is one record of a Batch.
type Entry struct {
	Record  *kgo.Record
	Bad     error // why it cannot be applied; the Loader sets it if the destination refuses the record
	Skipped bool  // it was added by Skip
	Empty   bool  // it asks nothing of the destination, which therefore cannot refuse it
}

// Commit is the entries of a batch that go into one write, and what they come to.
type Commit struct {
	From, To int           // the entries, To not included
	Letters  []dest.Letter // of those that are bad
	// Reached has the cursors that follow the entries. Write adds its own notes to them before it calls Moves or Batch.
	Reached Cursors
	// Refused is set by Write to the letters that it has parked besides, as a processor does.
	Refused []dest.Letter

	before Cursors
}

// Moves returns what stores the cursors.
func (c *Commit) Moves() []dest.Move { return c.before.MovesTo(c.Reached) }

// Batch returns the commit's cursors and letters. A letter that a later entry has superseded is erased.
func (c *Commit) Batch() dest.Batch {
	batch := dest.Batch{Moves: c.Moves()}
	for _, letter := range c.Letters {
		if letter.Superseded {
			letter = letter.Erased()
		}
		batch.Park = append(batch.Park, letter)
	}
	return batch
}

// PartitionOf returns the partition that a record is from.
func PartitionOf(r *kgo.Record) kafka.Partition {
	return kafka.Partition{Topic: r.Topic, Number: r.Partition}
}

// MemoryOf estimates the memory that a fetched record takes.
func MemoryOf(r *kgo.Record) int {
	size := kafka.RecordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}
