// Package record takes apart the keys and values that other producers write, in Avro,
// JSON, Kafka Connect's formats or Debezium's, into members that could be columns.
package record

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	// maxFlatSize bounds a key or value, and maxNestedSize the JSON made from it:
	// a field's name is written for every value, even one of no bytes.
	maxFlatSize   = 16 << 20
	maxNestedSize = 2 * maxFlatSize
	maxMembers    = 1000 // at the top level
	maxBusyBuffer = 1 << 20
	maxIdleBuffer = 16 << 10 // small enough for a thousand readers to keep
	// A refusal is remembered for a moment, so that a run of records with one bad
	// schema id costs one request.
	refusalMemory = 5 * time.Second
)

var (
	errTooManyFields = fmt.Errorf("the schema has more than %d fields", maxMembers)
	errTooMuchJSON   = fmt.Errorf("would make more than %d MiB of JSON", maxNestedSize>>20)
)

// Reader takes keys or values apart, without allocating once it is warm. What
// it returns is valid until its next call. It is not safe for concurrent use.
//
// An error about the bytes or their schema is a Park error.
type Reader struct {
	Registry *registry.Client
	// Skip, if set, names the nested Avro fields that may come back as null.
	Skip func(field string) bool
	// Column, if set, returns the type that a field is stored as, or 0 if it is not. A bare value's name is "".
	Column func(field string) row.Kind
	// Origin is that of the next input.
	Origin registry.Origin

	schemas       map[schemaKey]registry.Cached
	refusals      map[schemaKey]error
	refusedAt     time.Time
	envelopeTypes schemaCache[connectType]
	shapes        map[*avro.Schema]*Shape
	bare          map[row.Kind]*Shape
	connectTypes  connectTypeCache
	members       []Member
	text          buffer
}

func (f *Reader) reset(input []byte) error {
	if f.shapes == nil {
		f.schemas = map[schemaKey]registry.Cached{}
		f.shapes = map[*avro.Schema]*Shape{}
		f.bare = map[row.Kind]*Shape{}
		f.connectTypes = connectTypeCache{}
	}
	f.members = f.members[:0]
	f.text.reset(maxBusyBuffer)
	if len(input) > maxFlatSize {
		return Undecodable(fmt.Errorf("%d bytes are more than the limit of %d MiB", len(input), maxFlatSize>>20))
	}
	return nil
}

// Release lets go of the last input, which may be part of a much larger buffer,
// and ends the validity of what was made of it.
func (f *Reader) Release() {
	f.members = emptied(f.members)
	f.text.reset(maxIdleBuffer)
}

func emptied(members []Member) []Member {
	clear(members)
	return members[:0]
}

// buffer holds the bytes of those members that are not in the input as they are, such as strings with escapes.
type buffer []byte

// keep takes the result of appending to the buffer, and returns what was added.
func (b *buffer) keep(longer []byte) []byte {
	added := slices.Clip(longer[len(*b):])
	*b = longer
	return added
}

// reset empties the buffer, and frees it if it has grown beyond a size.
func (b *buffer) reset(maxSize int) {
	*b = (*b)[:0]
	if cap(*b) > maxSize {
		*b = nil
	}
}

// Bare returns a single value as a Flat.
func (f *Reader) Bare(m Member) Flat {
	_ = f.reset(nil) // only its size can be wrong with an input
	return f.bareOf(m)
}

func (f *Reader) bareOf(m Member) Flat {
	if f.bare[m.Kind] == nil {
		f.bare[m.Kind] = bareShape(m.Kind)
	}
	f.members = append(f.members, m)
	return Flat{f.bare[m.Kind], f.members}
}

func bareShape(kind row.Kind) *Shape {
	return &Shape{Bare: true, Fields: []Field{{Type: row.Type{Kind: kind}}}}
}

func (f *Reader) columnKind(field string) row.Kind {
	if f.Column == nil {
		return 0
	}
	return f.Column(field)
}

// open returns the schema that wrote some bytes, and the bytes that follow its id.
func (f *Reader) open(ctx context.Context, b []byte) (*avro.Schema, []byte, error) {
	if err := f.reset(b); err != nil {
		return nil, nil, err
	}
	prefix, body, ok := registry.SplitPrefix(b)
	if !ok {
		return nil, nil, Undecodable(registry.ErrWireFormat)
	}
	key := schemaKey{topic: f.Origin.Topic}
	copy(key.prefix[:], prefix)
	if known := f.schemas[key]; known.IsFresh() {
		return known.Schema, body, nil
	}
	if time.Since(f.refusedAt) > refusalMemory {
		f.refusals = map[schemaKey]error{}
		f.refusedAt = time.Now()
	}
	if err := f.refusals[key]; err != nil {
		return nil, nil, err
	}
	found, err := f.Registry.Lookup(ctx, prefix, f.Origin)
	if err == nil {
		f.schemas[key] = found
	} else if health.KindOf(err) == health.Park {
		f.refusals[key] = err
	}
	return found.Schema, body, err
}

// schemaKey is how a Reader finds a schema again without allocating.
type schemaKey struct {
	topic  string
	prefix [registry.GUIDPrefixSize]byte
}

// Undecodable makes a Park error of any error but nil.
func Undecodable(err error) error {
	if err == nil {
		return nil
	}
	return health.Parkf("cannot decode: %w", err)
}
