package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Nulls and empty records take no bytes, so a few bytes can claim any number
// of them. A record may hold spareValues more than its length accounts for.
const (
	valuesPerByte = 2
	spareValues   = 1 << 17
)

var errTruncated = errors.New("the bytes end too early")

// Limits says what a Reader refuses although the encoding allows it.
type Limits struct {
	depth        int
	exceeded     error // for too many values or levels
	emptyDecimal error // for a decimal of no bytes, which is zero if this is nil
}

var (
	// OwnLimits are for an entity's records. They leave room for defaults below the deepest document.
	OwnLimits = &Limits{depth: 2 * jsontext.MaxDepth, exceeded: errors.New("the record has too many values or levels")}
	// ForeignLimits are for the records of other producers, whose nested values become JSON.
	ForeignLimits = &Limits{
		depth:        jsontext.MaxDepth,
		exceeded:     fmt.Errorf("it has too many values for its size, or nests more than %d levels deep", jsontext.MaxDepth),
		emptyDecimal: errors.New("a decimal has no bytes"),
	}
)

// Reader reads Avro's binary encoding from bytes that anyone may have written, without
// copying them. After its first error, what it returns means nothing.
type Reader struct {
	rest   []byte
	budget int // of values
	limits *Limits
	Err    error
}

// NewReader returns a reader with a budget of values that fits the length of b.
func NewReader(b []byte, limits *Limits) Reader {
	return Reader{rest: b, budget: valuesPerByte*len(b) + spareValues, limits: limits}
}

// Enter counts one value against the limits, and reports whether it may be read.
func (r *Reader) Enter(depth int) bool {
	r.budget--
	if r.budget < 0 || depth > r.limits.depth {
		r.Fail(r.limits.exceeded)
	}
	return r.Err == nil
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
		r.Err = err
		r.rest = nil
	}
}

// Branch reads which branch of a union comes next. Any other schema is its own branch.
func (r *Reader) Branch(n *Schema) *Schema {
	if n.Base == Union {
		if i := r.index(len(n.Branches)); r.Err == nil {
			return n.Branches[i]
		}
	}
	return n
}

// Scalar reads and checks a value that holds no others.
func (r *Reader) Scalar(n *Schema) (v Scalar) {
	switch n.Base {
	case Boolean:
		v.Int = r.littleEndian(1)
		if v.Int > 1 {
			r.Fail(errors.New("a boolean is neither 0 nor 1"))
		}
	case Int, Long:
		v.Int = r.Long()
		if n.Base == Int && v.Int != int64(int32(v.Int)) {
			r.Fail(fmt.Errorf("%d is out of range for an int", v.Int))
		}
	case Float:
		v.Int = r.littleEndian(4)
	case Double:
		v.Int = r.littleEndian(8)
	case String:
		v.Bytes = r.Text()
	case Enum:
		v.Int = r.index(len(n.Symbols))
	case Bytes:
		return r.bytes(n, r.Long())
	case Fixed:
		return r.bytes(n, int64(n.Size))
	default:
	}
	return v
}

// Each calls read for every field of a record, or every item of an array or a map.
// The function must read that value. Only the items of a map have a key.
func (r *Reader) Each(n *Schema, read func(i int, key []byte, item *Schema)) {
	if n.Base == Record {
		for i := 0; i < len(n.Fields) && r.Err == nil; i++ {
			read(i, nil, n.Fields[i].Schema)
		}
		return
	}
	i := 0
	for count := r.Long(); count != 0; count = r.Long() {
		if count < 0 {
			count = -max(count, -math.MaxInt64)
			r.Long() // the block's size, for readers that skip it
		}
		for ; count > 0 && r.Err == nil; count-- {
			var key []byte
			if n.Base == Map {
				key = r.Text()
			}
			read(i, key, n.Elem)
			i++
		}
	}
}

// Skip checks a value and passes over it.
func (r *Reader) Skip(n *Schema, depth int) {
	n = r.Branch(n)
	switch {
	case !r.Enter(depth):
	case n.IsContainer():
		r.Each(n, func(_ int, _ []byte, item *Schema) { r.Skip(item, depth+1) })
	default:
		r.Scalar(n)
	}
}

// Long reads a long. It is quicker than Scalar, for a caller that knows the type.
func (r *Reader) Long() int64 {
	if len(r.rest) > 0 && r.rest[0] < 0x80 { // Most are the branch of a union, or a short length.
		c := int64(r.rest[0])
		r.rest = r.rest[1:]
		return c>>1 ^ -(c & 1)
	}
	v, size := binary.Varint(r.rest)
	switch {
	case size == 0:
		r.Fail(errTruncated)
	case size < 0:
		r.Fail(errors.New("a number is too long"))
	default:
		r.rest = r.rest[size:]
	}
	return v
}

func (r *Reader) take(size int64) []byte {
	if size < 0 || size > int64(len(r.rest)) {
		r.Fail(errTruncated)
		return nil
	}
	b := r.rest[:size]
	r.rest = r.rest[size:]
	return b
}

func (r *Reader) littleEndian(size int64) (v int64) {
	for i, c := range r.take(size) {
		v |= int64(c) << (8 * i)
	}
	return v
}

// index reads a position among count choices.
func (r *Reader) index(count int) int64 {
	i := r.Long()
	if i < 0 || i >= int64(count) {
		r.Fail(fmt.Errorf("choice %d of %d does not exist", i, count))
	}
	return i
}

// Text reads a string. It is quicker than Scalar, for a caller that knows the type.
func (r *Reader) Text() []byte {
	b := r.take(r.Long())
	if !utf8.Valid(b) {
		r.Fail(fmt.Errorf("a string %w", jsontext.ErrUTF8))
	}
	return b
}

func (r *Reader) bytes(n *Schema, size int64) Scalar {
	b := r.take(size)
	if n.Scalar.Kind != row.Decimal {
		return Scalar{Bytes: b}
	}
	if len(b) == 0 && r.limits.emptyDecimal != nil {
		r.Fail(r.limits.emptyDecimal)
	}
	v := Unscaled(b)
	if v.bigInt().CmpAbs(n.limit) >= 0 {
		r.Fail(fmt.Errorf("a number has too many digits for %s", n))
	}
	return v
}

// Scalar is a value that holds no others. It is not an interface, so reading one allocates nothing.
type Scalar struct {
	Int   int64    // a boolean, an integer, a time in its schema's unit, a symbol's position, a float's bits or a decimal's digits
	Big   *big.Int // a decimal's digits, if Int cannot hold them
	Bytes []byte   // a string, or a bytes or a fixed that is no decimal
}

// Unscaled reads a decimal's digits, which are a big-endian integer in two's complement.
func Unscaled(b []byte) (v Scalar) {
	for len(b) > 1 && repeatsSign(b) {
		b = b[1:]
	}
	negative := len(b) > 0 && b[0] >= 0x80
	switch {
	case len(b) <= 8:
		if negative {
			v.Int = -1
		}
		for _, c := range b {
			v.Int = v.Int<<8 | int64(c)
		}
	case negative: // SetBytes knows no sign, so it reads the complement
		complement := make([]byte, 0, 32)
		for _, c := range b {
			complement = append(complement, ^c)
		}
		v.Big = new(big.Int).SetBytes(complement)
		v.Big.Not(v.Big)
	default:
		v.Big = new(big.Int).SetBytes(b)
	}
	return v
}

// repeatsSign reports whether a number in two's complement is the same without its first byte.
func repeatsSign(b []byte) bool { return b[0] == byte(int8(b[1])>>7) }

func (v Scalar) bigInt() *big.Int {
	if v.Big != nil {
		return v.Big
	}
	return big.NewInt(v.Int)
}

// AppendDecimal writes a decimal as text.
func (v Scalar) AppendDecimal(b []byte, scale int) []byte {
	var digits [40]byte
	if v.Big != nil {
		return jsontext.AppendScaled(b, v.Big.Append(digits[:0], 10), scale)
	}
	return jsontext.AppendScaled(b, strconv.AppendInt(digits[:0], v.Int, 10), scale)
}

// Float returns the value of a float or a double.
func (v Scalar) Float(n *Schema) float64 {
	if n.Base == Float {
		return float64(math.Float32frombits(uint32(v.Int)))
	}
	return math.Float64frombits(uint64(v.Int))
}

// value returns a scalar as package row holds it, except that a time keeps its unit.
func (v Scalar) value(n *Schema) any {
	switch {
	case n.Base == Boolean:
		return v.Int == 1
	case n.Base == Int || n.Base == Long:
		return v.Int
	case n.Base == Float:
		return math.Float32frombits(uint32(v.Int))
	case n.Base == Double:
		return v.Float(n)
	case n.Base == String:
		return string(v.Bytes)
	case n.Base == Enum:
		return n.Symbols[v.Int]
	case n.Scalar.Kind == row.UUID:
		return [16]byte(v.Bytes)
	case n.Scalar.Kind == row.Decimal:
		return v.bigInt()
	default:
		return v.Bytes
	}
}
