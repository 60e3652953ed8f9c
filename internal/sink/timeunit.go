package sink

import (
	"bytes"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

func isNumber(kind row.Kind) bool {
	return kind == row.Long || kind == row.Decimal || kind == row.Float || kind == row.Double
}

// lacksUnit reports whether a value is a number, or a string of one other than zero, which is how SQL writes an empty interval.
func lacksUnit(m *record.Member) bool {
	if m.Kind != row.String {
		return isNumber(m.Kind)
	}
	var scratch [48]byte
	n, err := parseNumber(scratch[:0], bytes.TrimSpace(m.Bytes))
	return err == nil && len(n.digits) > 0
}

func isTime(kind row.Kind) bool {
	return kind == row.Date || kind == row.Time || kind == row.Timestamp || kind == row.LocalTimestamp
}

// typeWithUnit returns the type of a field's new column. A schema that has a type of its own for the time wins.
func typeWithUnit(f record.Field, unit config.TimeUnit) row.Type {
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

// countedTime turns a count into a value for a column of times, or of intervals if the
// column's kind is String. It leaves alone whatever is neither a number nor a string of one.
func countedTime(m *record.Member, unit config.TimeUnit, column row.Kind) (record.Member, error) {
	var scratch, digitScratch [48]byte
	text, _ := numberText(scratch[:0], m) // nil is no number
	n, err := parseNumber(digitScratch[:0], text)
	if err != nil {
		return *m, nil
	}
	micros, fits := microseconds(n, unit)
	switch {
	case !fits:
		return *m, fmt.Errorf("%.80q, in %s, %w", m.AppendText(nil), unit, errOutOfRange)
	case column == row.String:
		return record.Member{Kind: row.String, Bytes: intervalOf(micros, unit)}, nil
	case column == row.Time && (micros < 0 || micros > row.MicrosPerDay):
		return *m, fmt.Errorf("%.80q, in %s, is not a time of day", m.AppendText(nil), unit)
	case column == row.Time:
		return record.Member{Kind: row.Time, Int: micros}, nil
	case micros < row.MinTimestamp || micros > row.MaxTimestamp:
		return *m, fmt.Errorf("%.80q, in %s, %w", m.AppendText(nil), unit, errOutOfRange)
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

// microseconds is exact, which a float would not be, and drops what is finer.
func microseconds(n number, unit config.TimeUnit) (micros int64, fits bool) {
	var scratch [48]byte
	text, each := n.append(scratch[:0]), unit.Length().Microseconds()
	if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil && each > 0 {
		return whole * each, whole*each/each == whole
	}
	var count big.Rat
	count.SetString(string(text))
	count.Mul(&count, big.NewRat(unit.Length().Nanoseconds(), 1000))
	whole := new(big.Int).Div(count.Num(), count.Denom())
	return whole.Int64(), whole.IsInt64()
}
