package avro

import (
	"math"
	"math/big"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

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

// Datum is a decoded value with its type, which is never a union.
type Datum struct {
	Scalar
	Schema *Schema
	Key    string  // within a map
	Items  []Datum // of an array, a map or a record
}

// Decode reads one value, which must take up all of b.
func Decode(n *Schema, b []byte) (d Datum, _ error) {
	r := NewReader(b, OwnLimits)
	r.datum(&d, n, 0)
	return d, r.End()
}

// datum allocates only for the items that are really there, and never for a count that the bytes claim.
func (r *Reader) datum(d *Datum, n *Schema, depth int) {
	d.Schema = r.Branch(n)
	switch {
	case !r.Enter(depth):
	case d.Schema.IsContainer():
		d.Items = make([]Datum, 0, len(d.Schema.Fields))
		r.Each(d.Schema, func(i int, key []byte, item *Schema) {
			d.Items = append(d.Items, Datum{Key: string(key)})
			r.datum(&d.Items[i], item, depth+1)
		})
	default:
		d.Scalar = r.Scalar(d.Schema)
	}
}

// DefaultDatum returns a field's default. That is null for a nullable field that has none.
func (f *Field) DefaultDatum() (Datum, error) {
	b, err := AppendDefault(nil, f.Schema, f.Default)
	if err != nil {
		return Datum{}, err
	}
	return Decode(f.Schema, b)
}

// value returns a scalar as package row holds it, except that a time keeps its unit.
func (d Datum) value() any {
	switch n := d.Schema; {
	case n.Base == Boolean:
		return d.Int == 1
	case n.Base == Int || n.Base == Long:
		return d.Int
	case n.Base == Float:
		return math.Float32frombits(uint32(d.Int))
	case n.Base == Double:
		return d.Float(n)
	case n.Base == String:
		return string(d.Bytes)
	case n.Base == Enum:
		return n.Symbols[d.Int]
	case n.Scalar.Kind == row.UUID:
		return [16]byte(d.Bytes)
	case n.Scalar.Kind == row.Decimal:
		return d.bigInt()
	default:
		return d.Bytes
	}
}
