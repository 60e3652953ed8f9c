package sink

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Mode turns records into whatever a destination holds.
type Mode interface {
	// Table names where a topic's records go.
	Table(topic string) (string, error)
	// Run works until something fails, by way of r.Stream or r.Divide.
	Run(ctx context.Context, r *Run) error
	// Retry applies dead letters, by way of r.Each.
	Retry(ctx context.Context, r *Retry) error
	// CheckTopic adds what would stop one topic, including what v.CheckTopic finds. It changes nothing.
	CheckTopic(ctx context.Context, found *health.Findings, v *Snapshot, topic string)
}

// Writer is a Mode's state for one session. The session's reader calls Recheck and adds
// to one batch, while another goroutine calls Observe and writes the other batch.
type Writer interface {
	// Open checks where a topic's records go. It returns that table's name, or "" if it does not exist yet.
	Open(ctx context.Context, topic string) (table string, _ error)
	NewBatch() Batch
	// Recheck follows changes to the destination that no error would tell of.
	Recheck(ctx context.Context) error
	// Observe takes in the stored cursors, whose notes another instance or a retry may have added to.
	Observe(stored Cursors)
}

// BatchMemory bounds a batch, with the records that it was made from. One more record may take it past that.
const BatchMemory = 6 << 20

// Batch is a run of records, in the form in which a Mode writes them.
type Batch interface {
	// Add converts a record, or keeps it as a bad one. After an error, it has added nothing.
	Add(ctx context.Context, record *kgo.Record) error
	// Skip adds something that only moves the offset, such as a transaction's marker.
	Skip(record *kgo.Record)
	Len() int
	IsFull() bool
	Reset()

	Entry(i int) Entry
	// Refuse makes an entry bad.
	Refuse(i int, why error)
	// RowKey returns what an entry's dead letter knows its key by, or nil.
	RowKey(i int) []byte
	// Supersedes returns the row keys of the letters that an entry makes needless.
	Supersedes(i int) [][]byte

	// Write stores a commit, as dest.Replica's Write does.
	Write(ctx context.Context, c *Commit) error
}

// Entry is one record of a Batch.
type Entry struct {
	Record  *kgo.Record
	Bad     error // why it cannot be applied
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
