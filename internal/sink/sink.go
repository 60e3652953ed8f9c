// Package sink reads topics and applies their records to a destination. It knows nothing of rows or SQL.
//
// A record moves through it like this:
//
//  1. Run (run.go) joins the sink's consumer group, and starts a session on the partitions that it is given.
//  2. The session (session.go) reads their cursors from the destination, and checks them against the topic (cursor.go).
//  3. Its reader (read.go) adds each record to a Batch, while the batch before is being written.
//  4. The Loader (loader.go) makes sure that no delete was missed (tombstones.go), and writes the batch together with the
//     cursors that follow it. If the destination refuses a record, it narrows the batch to that one, and parks it.
//  5. A parked record is a dead letter, which waits until someone retries it (letters.go).
//
// A write holds only if the stored offsets are those that its records follow. Nothing else is relied on: the
// group only shares out the work, and after any doubt the sink reads its cursors again and starts from there.
//
// What a batch holds is up to the sink's Mode (mode.go). Direct passes records on as they are, package sqlsink
// writes them as rows in transactions, and package merge stages them in a warehouse. Package sinkflow chooses.
package sink

import (
	"context"
	"sync/atomic"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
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

func (s *Sink) subscription() kafka.Subscription {
	return kafka.Subscription{Topics: s.Config.Topics, Pattern: s.Config.Pattern}
}

// keepsLatest reports whether the destination holds only the latest record of each key.
func (s *Sink) keepsLatest() bool { return s.Config.Mode != config.ModeAppend }

// ref is what commands call the sink.
func (s *Sink) ref() string { return s.Kind + ":" + s.Config.Name }
