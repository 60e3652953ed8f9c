// Package jsontext writes and parses the JSON of keys and values. It does not write with
// encoding/json, whose escaping and number formats have changed between Go releases,
// because the bytes of a key may never change.
package jsontext

import (
	"encoding/base64"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/row"
)

// AppendComma writes the separator that comes before item i.
func AppendComma(b []byte, i int) []byte {
	if i > 0 {
		return append(b, ',')
	}
	return b
}

// AppendName writes a member's name and its colon.
func AppendName[T string | []byte](b []byte, name T) []byte {
	return append(AppendString(b, name), ':')
}

// AppendScalar writes a value of package row that holds no others.
func AppendScalar(b []byte, t row.Type, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(b, "null"...)
	case bool:
		return strconv.AppendBool(b, v)
	case float32:
		return AppendFloat(b, float64(v), 32)
	case float64:
		return AppendFloat(b, v, 64)
	case []byte:
		return AppendBase64(b, v)
	case [16]byte:
		return append(AppendUUID(append(b, '"'), v), '"')
	case int64:
		if t.Kind == row.Long {
			return strconv.AppendInt(b, v, 10)
		}
	}
	return AppendString(b, row.Format(t, value))
}

// AppendBase64 writes bytes as a string.
func AppendBase64(b, v []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(b, '"'), v), '"')
}

// AppendFloat writes a number, or a string for NaN and the infinities.
func AppendFloat(b []byte, v float64, bits int) []byte {
	switch size := math.Abs(v); {
	case math.IsNaN(v):
		return append(b, `"NaN"`...)
	case math.IsInf(v, 1):
		return append(b, `"Infinity"`...)
	case math.IsInf(v, -1):
		return append(b, `"-Infinity"`...)
	case size != 0 && size < 1e-6, size >= 1e15:
		return strconv.AppendFloat(b, v, 'e', -1, bits)
	default:
		return strconv.AppendFloat(b, v, 'f', -1, bits)
	}
}

// AppendString writes a string, escaping only what JSON requires.
func AppendString[T string | []byte](b []byte, s T) []byte {
	const digits = "0123456789abcdef"
	b = append(b, '"')
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b = append(b, s[start:i]...)
		start = i + 1
		if short := strings.IndexByte("\"\\\n\r\t", c); short >= 0 {
			b = append(b, '\\', `"\nrt`[short])
		} else {
			b = append(b, '\\', 'u', '0', '0', digits[c>>4], digits[c&15])
		}
	}
	return append(append(b, s[start:]...), '"')
}

// These are the layouts of times that have no zone.
const (
	clockLayout = "15:04:05.999999999"
	LocalLayout = "2006-01-02T" + clockLayout
)

// AppendTicks writes a time or timestamp of any unit as row.Format would.
func AppendTicks(b []byte, kind row.Kind, ticks, unit int64) []byte {
	at := time.Unix(ticks/unit, ticks%unit*(int64(time.Second)/unit)).UTC()
	layout := LocalLayout
	if kind == row.Time {
		layout = clockLayout
	}
	b = at.AppendFormat(append(b, '"'), layout)
	if kind == row.Timestamp {
		b = append(b, 'Z')
	}
	return append(b, '"')
}

// AppendScaled writes an integer with a point before its last scale digits. A negative scale adds zeros.
func AppendScaled(b, digits []byte, scale int) []byte {
	if digits[0] == '-' {
		b = append(b, '-')
		digits = digits[1:]
	}
	switch whole := len(digits) - scale; {
	case scale <= 0 && digits[0] == '0':
		return append(b, '0')
	case scale <= 0:
		return append(append(b, digits...), strings.Repeat("0", -scale)...)
	case whole > 0:
		b = append(append(b, digits[:whole]...), '.')
		return append(b, digits[whole:]...)
	default:
		b = append(append(b, "0."...), strings.Repeat("0", -whole)...)
		return append(b, digits...)
	}
}

// AppendUUID writes a UUID in lower case, without quotes.
func AppendUUID(b []byte, v [16]byte) []byte {
	for _, group := range [...][]byte{v[:4], v[4:6], v[6:8], v[8:10]} {
		b = append(hex.AppendEncode(b, group), '-')
	}
	return hex.AppendEncode(b, v[10:])
}
