package sink

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// Comparable is a Mode whose destination keeps the latest record of each key, and can be read back.
// `verify`, `trace` and `sinks rebuild` rest on it.
type Comparable interface {
	// NewComparer returns a comparer of the one table that some topics go to. Unless it is to
	// repair, it changes nothing, not even the table's columns. A table that does not exist is empty.
	NewComparer(ctx context.Context, cluster *kafka.Cluster, stored Cursors, topics []string, repair bool) (Comparer, error)
}

// IsComparable reports whether the sink's Mode is a Comparable that may be used.
func (s *Sink) IsComparable() bool {
	_, ok := s.Mode.(Comparable)
	return ok && s.keepsLatest()
}

// Comparer compares one table, index or prefix with records. It is not safe for concurrent use, except
// that the function which is handed to IDs may call the other methods. It does not change the records.
type Comparer interface {
	// ID names the row that a record writes or deletes, in a form that people can read. Ok is false for a record that asks
	// nothing of the destination. If the record's row cannot be told, it returns a Park error.
	ID(ctx context.Context, r *kgo.Record) (id string, ok bool, _ error)
	// Compare says for each of some records, which have different IDs, how its row differs from what the record would leave.
	Compare(ctx context.Context, records []*kgo.Record) ([]Difference, error)
	// IDs hands over the ID of every row that is there from the start of the call to its end, perhaps more than once.
	IDs(ctx context.Context, each func(id string) error) error
	// Repair applies some records again, and deletes the rows with some IDs. The moves stay where they are, and it returns
	// dest.ErrMoved if the sink has gone on from them. It returns a Park error if the destination refuses any of that.
	// When it returns nil, Compare shows the result.
	Repair(ctx context.Context, records []*kgo.Record, extra []string, moves []dest.Move) error
}

// Difference is how a row differs from its key's last record. The zero value is none.
type Difference struct {
	Kind   DifferenceKind `json:"kind"`
	Reason string         `json:"reason,omitempty"` // why it has failed, or perhaps which columns are stale
}

// DifferenceKind is a way in which a destination can be wrong about a key.
type DifferenceKind string

// The kinds of difference.
const (
	Missing DifferenceKind = "missing" // on the topic only
	Stale   DifferenceKind = "stale"   // in both, but different
	Extra   DifferenceKind = "extra"   // in the destination only
	Failed  DifferenceKind = "failed"  // the record cannot be decoded or stored
)
