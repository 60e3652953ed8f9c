package cell

import (
	"bytes"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

var (
	errNotISO     = errors.New("is ambiguous, or no date at all; write it in ISO 8601, as 2023-12-08 or 2023-12-08T12:30:00Z")
	errNoZone     = errors.New("is ambiguous: it has no time zone, and the column needs one")
	errWhichDay   = errors.New("is ambiguous: its date is another one in UTC")
	errOutOfRange = errors.New("is outside the years 1 to 9999")
)

// appendTime writes a Date, Time, Timestamp or LocalTimestamp.
func appendTime(b []byte, column row.Kind, m *record.Member) ([]byte, error) {
	if isNumber(m.Kind) {
		return nil, record.ErrNoUnit
	}
	if column == row.Time {
		return appendClock(b, m)
	}
	var at time.Time
	zoned := m.Kind == row.Timestamp
	switch m.Kind {
	case row.Timestamp, row.LocalTimestamp:
		at = time.UnixMicro(m.Int).UTC()
	case row.Date:
		at = time.Unix(m.Int*86400, 0).UTC()
	case row.String:
		var err error
		if at, zoned, err = ParseISO(bytes.TrimSpace(m.Bytes)); err != nil {
			if _, notNumber := parseNumber(nil, bytes.TrimSpace(m.Bytes)); notNumber == nil {
				return nil, record.ErrNoUnit
			}
			return nil, err
		}
	default:
		return nil, errWrongType
	}
	utc := at.UTC()
	switch seconds := utc.Unix(); {
	case seconds < row.MinDate*86400 || seconds >= (row.MaxDate+1)*86400:
		return nil, errOutOfRange
	case column == row.Timestamp && !zoned:
		return nil, errNoZone
	case column == row.Date && at.Day() != utc.Day():
		return nil, errWhichDay
	}
	// This is the one layout for which package time has a fast path.
	start := len(b)
	b = utc.Add(-time.Duration(utc.Nanosecond()%1000)).AppendFormat(b, time.RFC3339Nano)
	if column == row.Date {
		return b[:start+len(time.DateOnly)], nil
	}
	b[start+len(time.DateOnly)] = ' '
	return b[:len(b)-len("Z")], nil
}

// ParseISO reads a date or a timestamp in ISO 8601, and reports whether it has a time zone.
func ParseISO(text []byte) (at time.Time, zoned bool, err error) {
	const date = len(time.DateOnly)
	var scratch [48]byte
	var named bool
	if bytes.HasSuffix(text, []byte("]")) { // Java writes a name such as [Europe/Paris] after the offset.
		text, _, named = bytes.Cut(text, []byte("["))
	}
	if len(text) < date || len(text) > len(scratch) {
		return at, false, errNotISO
	}
	text = standardZone(append(scratch[:0], text...))
	layouts := []string{time.DateOnly}
	if len(text) > date {
		if text[date] == ' ' || text[date] == 't' {
			text[date] = 'T'
		}
		layouts = []string{"2006-01-02T15:04:05", "2006-01-02T15:04"}
		zoned = bytes.ContainsAny(text[date:], "Z+-")
		if zoned {
			layouts = []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00"}
		}
	}
	if named && !zoned {
		return at, false, errNotISO
	}
	for _, layout := range layouts {
		if at, err = time.Parse(layout, string(text)); err == nil {
			return at, zoned, nil
		}
	}
	return at, false, errNotISO
}

// standardZone rewrites, in place, an ending of z, " UTC" or " +0100", as Ruby and
// BigQuery write them. Other abbreviations stand for several zones.
func standardZone(text []byte) []byte {
	for _, utc := range []string{"z", " UTC"} {
		if rest, ok := bytes.CutSuffix(text, []byte(utc)); ok {
			return append(rest, 'Z')
		}
	}
	if at := bytes.LastIndexAny(text, "+-"); at > len(time.DateOnly)+1 && text[at-1] == ' ' {
		return append(text[:at-1], text[at:]...)
	}
	return text
}

func appendClock(b []byte, m *record.Member) ([]byte, error) {
	t, micros := row.Type{Kind: row.Time}, m.Int
	if m.Kind == row.String {
		text := string(bytes.TrimSpace(m.Bytes))
		if len(text) == len("15:04") {
			text += ":00"
		}
		if point := strings.IndexByte(text, '.'); point >= 0 {
			end := min(len(text), point+len(".999999"))
			text = text[:end] + strings.TrimLeft(text[end:], "0123456789")
		}
		v, err := row.Parse(t, text)
		if err != nil {
			return nil, errWrongType
		}
		micros, _ = v.(int64)
	} else if m.Kind != row.Time || micros < 0 || micros > row.MicrosPerDay {
		return nil, errWrongType
	}
	return append(b, row.Format(t, micros)...), nil
}

func isNumber(kind row.Kind) bool {
	return kind == row.Long || kind == row.Decimal || kind == row.Float || kind == row.Double
}

// LacksUnit reports whether a value is a number, or a string of one other than zero, which is how SQL writes an empty interval.
func LacksUnit(m *record.Member) bool {
	if m.Kind != row.String {
		return isNumber(m.Kind)
	}
	var scratch [48]byte
	n, err := parseNumber(scratch[:0], bytes.TrimSpace(m.Bytes))
	return err == nil && len(n.digits) > 0
}

// IsTime reports whether a kind is a date, a time of day or a timestamp.
func IsTime(kind row.Kind) bool {
	return kind == row.Date || kind == row.Time || kind == row.Timestamp || kind == row.LocalTimestamp
}

// TypeWithUnit returns the type of a field's new column. A schema that has a type of its own for the time wins.
func TypeWithUnit(f record.Field, unit config.TimeUnit) row.Type {
	inJSON := f.Type.Kind == row.Record && strings.Contains(f.Name, ".") // where no schema says that it is a number
	switch {
	case unit == "" || !isNumber(f.Type.Kind) && f.Type.Kind != row.String && !inJSON:
		return f.Type
	case unit == config.Days:
		return row.Type{Kind: row.Date}
	default:
		return row.Type{Kind: row.Timestamp}
	}
}

// FromCount turns a count into a value for a column of times, or of intervals if the
// column's kind is String. It leaves alone whatever is neither a number nor a string of one.
func FromCount(m *record.Member, unit config.TimeUnit, column row.Kind) (record.Member, error) {
	var scratch, digitScratch [48]byte
	text, _ := numberText(scratch[:0], m) // nil is no number
	n, err := parseNumber(digitScratch[:0], text)
	if err != nil {
		return *m, nil
	}
	micros, fits := Microseconds(n.append(scratch[:0]), unit)
	switch {
	case !fits, column != row.String && column != row.Time && (micros < row.MinTimestamp || micros > row.MaxTimestamp):
		return *m, fmt.Errorf("%.80q, in %s, %w", m.AppendText(nil), unit, errOutOfRange)
	case column == row.String:
		return record.Member{Kind: row.String, Bytes: intervalOf(micros, unit)}, nil
	case column == row.Time && (micros < 0 || micros > row.MicrosPerDay):
		return *m, fmt.Errorf("%.80q, in %s, is not a time of day", m.AppendText(nil), unit)
	case column == row.Time:
		return record.Member{Kind: row.Time, Int: micros}, nil
	default:
		return record.Member{Kind: row.Timestamp, Int: micros}, nil
	}
}

// intervalOf keeps days apart from hours, as an interval does: over a change of the clocks, a day is not 24 hours.
func intervalOf(micros int64, unit config.TimeUnit) []byte {
	if unit == config.Days {
		return fmt.Appendf(nil, "%d days %d microseconds", micros/row.MicrosPerDay, micros%row.MicrosPerDay)
	}
	return append(strconv.AppendInt(nil, micros, 10), " microseconds"...)
}

// Microseconds converts a count of some unit. It is exact, which a float would not be, and drops what is finer.
func Microseconds(count []byte, unit config.TimeUnit) (micros int64, fits bool) {
	// Nearly every record has a whole number, which needs no big arithmetic.
	whole, err := strconv.ParseInt(string(count), 10, 64)
	if each := unit.Length().Microseconds(); err == nil && each > 0 {
		return whole * each, whole*each/each == whole
	} else if err == nil {
		return time.Unix(0, whole).UnixMicro(), true
	}
	exact, ok := new(big.Rat).SetString(string(count))
	if !ok { // It is NaN, or an infinity.
		return 0, false
	}
	exact.Mul(exact, big.NewRat(unit.Length().Nanoseconds(), 1000))
	floor := new(big.Int).Div(exact.Num(), exact.Denom())
	return floor.Int64(), floor.IsInt64()
}
