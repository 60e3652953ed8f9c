package avro

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/row"
)

// converter turns a column's value into what Schema.appendScalar takes. It never
// rounds.
type converter func(v any) (any, error)

// native reports whether values of t can be written as n without any conversion.
func native(t row.Type, n *Schema) bool {
	return t.Kind == n.Scalar.Kind && t.Scale == n.Scalar.Scale && (n.Unit == 0 || n.Unit == Micros)
}

// converterFor returns nil if no value of t could be written as n.
func converterFor(t row.Type, n *Schema) converter {
	from, to := t.Kind, n.Scalar.Kind
	switch {
	case to == 0 || from == row.Array || from == row.Record:
		return nil
	case from == row.Time && to == row.Time, isTimestamp(from) && isTimestamp(to):
		return rescaled(t, n, Micros, n.Unit)
	case from == row.Long && (n.Base == Int || n.Base == Long), from == row.Date && n.Base == Int && to == row.Long:
		return typed(n, func(v int64) (any, error) { return v, nil })
	case from == row.Float && to == row.Double:
		return typed(n, func(v float32) (any, error) { return float64(v), nil })
	case from == row.Double && to == row.Float:
		return typed(n, func(v float64) (any, error) {
			if float64(float32(v)) != v && !math.IsNaN(v) {
				return nil, fmt.Errorf("%v does not fit float exactly", v)
			}
			return float32(v), nil
		})
	case from == row.UUID && to == row.Bytes && (n.Base == Bytes || n.Size == 16):
		return typed(n, func(v [16]byte) (any, error) { return v[:], nil })
	case from == row.String && to == row.Bytes:
		return typed(n, func(v string) (any, error) { return []byte(v), nil })
	case from == row.Decimal && isNumber(to), from == row.Long && isNumber(to), from == row.String && to == row.Decimal:
		return viaText(t, n, exactNumber)
	case from == row.String && to == row.UUID, from != row.Bytes && n.Base == String && to == row.String:
		return viaText(t, n, row.Parse)
	default:
		return nil
	}
}

func isTimestamp(k row.Kind) bool { return k == row.Timestamp || k == row.LocalTimestamp }

func isTemporal(k row.Kind) bool { return k == row.Date || k == row.Time || isTimestamp(k) }

func isNumber(k row.Kind) bool {
	return k == row.Long || k == row.Decimal || k == row.Float || k == row.Double
}

func typed[T any](n *Schema, convert func(T) (any, error)) converter {
	return func(value any) (any, error) {
		v, ok := value.(T)
		if !ok {
			return nil, WrongType(value, n)
		}
		return convert(v)
	}
}

// rescaled converts between two units, each given as its ticks in the same span of time.
func rescaled(t row.Type, n *Schema, from, to int64) converter {
	return typed(n, func(v int64) (any, error) {
		ticks, ok := rescaleTicks(v, from, to)
		if !ok {
			return nil, fmt.Errorf("%s does not fit %s exactly", row.Format(t, v), n)
		}
		return ticks, nil
	})
}

// viaText converts a value by writing it as text, and reading that as n's type.
func viaText(t row.Type, n *Schema, parse func(row.Type, string) (any, error)) converter {
	return func(v any) (any, error) {
		if !Holds(t.Kind, v) {
			return nil, WrongType(v, n)
		}
		return parse(n.Scalar, row.Format(t, v))
	}
}

func inexact(text, typeName string) error {
	return fmt.Errorf("%.80q does not fit %s exactly", text, typeName)
}

// Holds reports whether v has the Go type of a scalar of kind k.
func Holds(k row.Kind, value any) bool {
	switch v := value.(type) {
	case bool:
		return k == row.Bool
	case int64:
		return k == row.Long || isTemporal(k)
	case float32:
		return k == row.Float
	case float64:
		return k == row.Double
	case []byte:
		return k == row.Bytes
	case string:
		return k == row.String
	case [16]byte:
		return k == row.UUID
	case *big.Int:
		return k == row.Decimal && v != nil
	default:
		return false
	}
}

// rescaleTicks also reports whether the result is exact.
func rescaleTicks(v, from, to int64) (int64, bool) {
	if from >= to {
		return v / (from / to), v%(from/to) == 0
	}
	scaled := v * (to / from)
	return scaled, scaled/(to/from) == v
}

// maxDigits bounds the text and the exponent of a number, since 1e999999999 is
// short to write and slow to expand.
const maxDigits = 4000

func parseNumber(text string) (_ *big.Rat, ok bool) {
	if len(text) > maxDigits || strings.Trim(text, "0123456789+-.eE") != "" {
		return nil, false
	}
	if _, exponent, scientific := strings.Cut(strings.ToLower(text), "e"); scientific {
		if e, err := strconv.Atoi(exponent); err != nil || e > maxDigits || e < -maxDigits {
			return nil, false
		}
	}
	return new(big.Rat).SetString(text)
}

// exactNumber reads a decimal number as a value of t. A float counts as exact
// if it prints as the same number.
func exactNumber(t row.Type, text string) (any, error) {
	switch r, ok := parseNumber(text); {
	case !ok:
	case t.Kind == row.Float || t.Kind == row.Double:
		if v, err := row.Parse(t, text); err == nil {
			if back, ok := parseNumber(row.Format(t, v)); ok && back.Cmp(r) == 0 {
				return v, nil
			}
		}
	case t.Kind == row.Decimal:
		if scaled := r.Mul(r, new(big.Rat).SetInt(pow10(t.Scale))); scaled.IsInt() {
			return scaled.Num(), nil
		}
	case r.IsInt() && r.Num().IsInt64():
		return r.Num().Int64(), nil
	}
	return nil, inexact(text, DescribeType(t))
}

// ColumnValue undoes converterFor, to read a key back.
func ColumnValue(t row.Type, n *Schema, read Scalar) (any, error) {
	if n.Scalar.Kind == 0 {
		return nil, errNull
	}
	value := read.value(n)
	if native(t, n) && Holds(t.Kind, value) && t.Kind != row.Bytes { // bytes would alias the record
		return value, nil
	}
	switch v := value.(type) {
	case int64:
		if n.Unit != 0 && t.Kind != row.Long {
			v, _ = rescaleTicks(v, n.Unit, Micros) // the caller encodes it again and compares
		}
		if Holds(t.Kind, v) {
			return v, nil
		}
	case []byte:
		if t.Kind == row.String {
			return string(v), nil
		}
	}
	text := row.Format(n.Scalar, value)
	if isNumber(t.Kind) {
		return exactNumber(t, text)
	}
	return row.Parse(t, text)
}

// CanKeep reports whether a generated field can keep the type n although its column now has the type t.
func CanKeep(t row.Type, n *Schema) bool { return keptConverter(t, n) != nil }

// keptConverter is converterFor for a field that keeps its type after a migration
// changed its column's. It takes more pairs of types, because the alternative is to
// stop the entity, while a user's own schema with such a pair is likely a mistake.
func keptConverter(t row.Type, n *Schema) converter {
	from, to := t.Kind, n.Scalar.Kind
	switch {
	case from == row.Long && isTemporal(to):
		return nil // nobody has said which unit the integer counts
	case from == row.String && (isNumber(to) || to == row.Bool || isTemporal(to)):
		return viaText(t, n, parseText)
	case (from == row.Float || from == row.Double) && (to == row.Decimal || to == row.Long):
		return viaText(t, n, exactNumber)
	case from == row.Long && to == row.Bool, from == row.Bytes && to == row.UUID:
		return viaText(t, n, row.Parse)
	case from == row.Bool && to == row.Long:
		return typed(n, func(v bool) (any, error) {
			if v {
				return int64(1), nil
			}
			return int64(0), nil
		})
	case from == row.Date && isTimestamp(to):
		return rescaled(t, n, 1, row.MicrosPerDay)
	case isTimestamp(from) && to == row.Date:
		return rescaled(t, n, row.MicrosPerDay, 1)
	case from == row.Bytes && to == row.String:
		return typed(n, func(v []byte) (any, error) { return string(v), nil })
	default:
		return converterFor(t, n)
	}
}

var (
	// These match numbers as a database prints them. Text such as 007, +4712345678
	// or 12E3 is a code, and would lose its meaning as a number.
	printedNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
	printedFloat  = regexp.MustCompile(`^-?\d(\.\d+)?e[+-]\d+$`)
	nonFinite     = regexp.MustCompile(`^(NaN|-?Infinity)$`)

	// PostgreSQL prints the offset of a zone without its minutes if they are zero.
	offsetInHours = regexp.MustCompile(`:[\d.]+[+-]\d\d$`)
)

// parseText reads what a column holds after it was changed from type t to text.
func parseText(t row.Type, text string) (any, error) {
	text = strings.TrimRight(text, " ") // char(n) pads its values
	isFloat := t.Kind == row.Float || t.Kind == row.Double
	switch {
	case t.Kind == row.Timestamp && offsetInHours.MatchString(text):
		return row.Parse(t, text+":00")
	case !isNumber(t.Kind), isFloat && nonFinite.MatchString(text):
		return row.Parse(t, text)
	case printedNumber.MatchString(text), isFloat && printedFloat.MatchString(text):
		return exactNumber(t, text)
	default:
		return nil, inexact(text, DescribeType(t))
	}
}
