package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

const (
	// maxNesting leaves room for defaults below the deepest document.
	maxNesting = 2 * jsontext.MaxDepth
	// Nulls and empty records take no bytes, so a few bytes can claim any number
	// of them. A record may hold spareValues more than its length accounts for.
	valuesPerByte = 2
	spareValues   = 1 << 17
)

var errTruncated = errors.New("the bytes end too early")

// Reader reads Avro's binary encoding from bytes that anyone may have written.
// After its first error it yields zeros.
type Reader struct {
	rest   []byte
	budget int
	Err    error
}

// NewReader returns a reader with a budget of values that fits the length of b.
func NewReader(b []byte) Reader { return Reader{rest: b, budget: valuesPerByte*len(b) + spareValues} }

// Spend counts one value, and reports whether the budget allows it.
func (r *Reader) Spend() bool {
	r.budget--
	return r.budget >= 0
}

// End returns the first error, or an error if bytes are left over.
func (r *Reader) End() error {
	if r.Err == nil && len(r.rest) > 0 {
		return fmt.Errorf("%d bytes are left over", len(r.rest))
	}
	return r.Err
}

// Fail records an error, unless there is one already.
func (r *Reader) Fail(err error) {
	if r.Err == nil {
		r.rest, r.Err = nil, err
	}
}

// Long reads an int or a long.
func (r *Reader) Long() int64 {
	v, size := binary.Varint(r.rest)
	if size == 0 {
		r.Fail(errTruncated)
	} else if size < 0 {
		r.Fail(errors.New("a number is too long"))
	} else {
		r.rest = r.rest[size:]
	}
	return v
}

// Take returns the next bytes without copying them.
func (r *Reader) Take(size int64) []byte {
	if size < 0 || size > int64(len(r.rest)) {
		r.Fail(errTruncated)
		return nil
	}
	b := r.rest[:size]
	r.rest = r.rest[size:]
	return b
}

// Index reads a position among count choices.
func (r *Reader) Index(count int) (int, bool) {
	i := r.Long()
	if i < 0 || i >= int64(count) {
		r.Fail(fmt.Errorf("choice %d of %d does not exist", i, count))
	}
	return int(i), r.Err == nil
}

// Scalar reads a value that holds no others, with a time in the unit of n.
func (r *Reader) Scalar(n *Schema) any {
	switch n.Base {
	case Boolean:
		if b := r.Take(1); r.Err == nil && b[0] <= 1 {
			return b[0] == 1
		}
		r.Fail(errors.New("a boolean is neither 0 nor 1"))
	case Int, Long:
		v := r.Long()
		if n.Base == Int && v != int64(int32(v)) {
			r.Fail(fmt.Errorf("%d is out of range for an int", v))
		}
		return v
	case Float:
		if b := r.Take(4); r.Err == nil {
			return math.Float32frombits(binary.LittleEndian.Uint32(b))
		}
	case Double:
		if b := r.Take(8); r.Err == nil {
			return math.Float64frombits(binary.LittleEndian.Uint64(b))
		}
	case String:
		return string(r.UTF8())
	case Enum:
		if i, ok := r.Index(len(n.Symbols)); ok {
			return n.Symbols[i]
		}
	case Bytes:
		return r.Binary(n, r.Take(r.Long()))
	case Fixed:
		return r.Binary(n, r.Take(int64(n.Size)))
	default:
	}
	return nil
}

// Binary interprets the content of a bytes or a fixed: as a UUID, a decimal or itself.
func (r *Reader) Binary(n *Schema, b []byte) any {
	switch {
	case r.Err != nil:
		return nil
	case n.Scalar.Kind == row.UUID:
		return [16]byte(b)
	case n.Scalar.Kind != row.Decimal:
		return b
	}
	v := new(big.Int).SetBytes(b)
	if len(b) > 0 && b[0] >= 0x80 {
		v.Sub(v, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	if v.CmpAbs(n.limit) >= 0 {
		r.Fail(fmt.Errorf("a number has too many digits for %s", n))
	}
	return v
}

// Branch resolves a union. After an error, it may return one with no values.
func (r *Reader) Branch(n *Schema) *Schema {
	if n.Base == Union {
		if i, ok := r.Index(len(n.Branches)); ok {
			return n.Branches[i]
		}
	}
	return n
}

// UTF8 reads a string without copying it.
func (r *Reader) UTF8() []byte {
	b := r.Take(r.Long())
	if !utf8.Valid(b) {
		r.Fail(fmt.Errorf("a string %w", jsontext.ErrUTF8))
	}
	return b
}

// EachItem calls each for every item of an array or map, with its position.
func (r *Reader) EachItem(each func(i int)) {
	i := 0
	for count := r.Long(); count != 0; count = r.Long() {
		if count < 0 {
			count = -max(count, -math.MaxInt64)
			r.Long() // the block's size, for readers that skip it
		}
		for ; count > 0 && r.Err == nil; count, i = count-1, i+1 {
			each(i)
		}
	}
}
