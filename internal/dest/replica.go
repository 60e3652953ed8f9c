package dest

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
)

// Replica is a destination as the reading side of a sink sees it: something that takes records, and keeps
// the sink's offsets and dead letters. A destination that has no SQL implements only this. For a Database or
// a Warehouse, the packages under sink implement it. It is safe for concurrent use.
type Replica interface {
	LetterStore

	// IsSetUp reports whether there is somewhere to keep offsets and letters. Until then, the sink reads neither.
	IsSetUp(ctx context.Context) (bool, error)
	// SetUp makes whatever keeps them, if that is missing.
	SetUp(ctx context.Context) error
	// Check tells `doctor` what would stop the sink or break a promise. It changes nothing.
	Check(ctx context.Context) health.Findings

	// Offsets returns what is stored. The sink reads a partition that has no offset from its
	// start, so a destination that loses its data must lose its offsets with it.
	Offsets(ctx context.Context) ([]Offset, error)
	// Write stores a batch. It returns ErrMoved, and changes nothing, if the From of a move is not what
	// is stored, or if a letter to unpark is gone or has been superseded since it was read.
	// If it refuses a record it returns a Park error, and the sink finds which by writing smaller batches.
	//
	// With transactions it does all or nothing, so each record is applied exactly once. Without them it
	// does the parts in the order of Batch's fields and stops at the first failure, which must guarantee:
	//
	//   - Offsets are never ahead of the data. They are stored once the records and letters are durable.
	//   - Each record is applied at least once. After any error the sink sends the records again, so a
	//     repeat must be harmless, and a letter replaces one of the same topic, partition and offset.
	//   - The records of one key are applied in order. An instance that was frozen may wake inside
	//     Write, so where it can, a destination refuses to replace a value with that of an older offset.
	Write(ctx context.Context, batch Batch) error
	// Discard removes letters, and passes over those that were retried or superseded since they were read.
	Discard(ctx context.Context, letters []Letter) error
}

// Batch is what one Write stores. Any part may be empty.
type Batch struct {
	// Supersede, unless it is nil, returns row keys. The stored letters that have one of them become what Erased
	// returns, so that no retry undoes a later record. It need not be called while no letter has a RowKey.
	Supersede func() [][]byte
	Records   []Record // in the order of their partitions
	Park      []Letter // each gets its At, and an ID above all earlier ones
	Unpark    []Letter // whose records are being retried
	Moves     []Move   // sorted
}

// Record is a record as it was produced, for package record to decode. If a header named
// the schema of its key or value, that name is in front of the bytes, as Avro usually has it.
type Record struct {
	Topic      string
	Partition  int32
	Offset     int64
	Key, Value []byte // a nil Value deletes the key
}

// ReplicaOptions is what a Replica is opened with.
type ReplicaOptions struct {
	// Service has the name that, with the sink's, scopes offsets and letters. A destination
	// that can store nothing reaches Kafka with it, and keeps them there.
	Service  *config.Config
	Sink     config.Sink
	Registry *registry.Client
}
