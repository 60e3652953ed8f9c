package record

import (
	"cmp"
	"encoding/base64"
	"errors"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// These say that a value can be read in several ways, and only the config can choose among them.
var (
	ErrNoUnit  = errors.New("is ambiguous: a number could count days, seconds or milliseconds")
	ErrNoScale = errors.New("could be a decimal in base64, which does not show its scale")
)

// Hints is what the config says of one field of change events that have no schema.
// A column's precision and scale play no part, since they need not be the source's.
type Hints struct {
	Decimals, Times string          // as in config.Connector
	Unit            config.TimeUnit // "" unless it is given
	Scale           *int            // nil unless it is given; it may be config.NoDecimal
	OthersAreText   bool            // the config has named every decimal
}

// Decode works out what a value stands for, on its way to a column of some kind. It returns
// ErrNoUnit or ErrNoScale rather than guess. It leaves a count of days or seconds
// whose unit is given as a number.
func (h Hints) Decode(column row.Kind, m Member) (_ Member, err error) {
	timed := column == row.Date || column == row.Time || column == row.Timestamp || column == row.LocalTimestamp
	switch {
	case timed && m.Kind == row.String:
		err = m.trimISO(column)
	case timed && m.Kind == row.Decimal:
		err = h.ticks(column, &m)
	case timed, column == row.Bytes, column == row.UUID, column == row.Bool:
	case m.Kind == row.String:
		err = h.text(column, &m)
	case m.IsArray():
		err = h.array(&m)
	case m.isObject():
		// A decimal of no fixed scale brings its own, in a form that nothing else has.
		if decimal := m; new(buffer).scaleAndValue(&decimal) == nil {
			m = decimal
		}
	}
	return m, err
}

// ticks reads a number as a date or a time.
func (h Hints) ticks(column row.Kind, m *Member) error {
	kind := row.Timestamp
	switch {
	case column == row.Date && (h.Unit == "" || h.Unit == config.Days): // Debezium counts dates in nothing else
		return m.toDate()
	case column == row.Time:
		kind = row.Time
	case h.Unit == "" && couldCountDays(*m):
		return ErrNoUnit
	case h.Unit == "":
		kind = row.LocalTimestamp // a timestamp with a zone is always text
	}
	switch cmp.Or(h.Unit, h.unitOfMode(column)) {
	case "":
		return ErrNoUnit
	case config.Milliseconds:
		return m.toTime(kind, avro.Millis)
	case config.Microseconds:
		return m.toTime(kind, avro.Micros)
	case config.Nanoseconds:
		return m.toTime(kind, avro.Nanos)
	default:
		return nil
	}
}

// couldCountDays reports whether the source's column could be a date. Zero means the same in any unit.
func couldCountDays(m Member) bool {
	return m.toInteger() == nil && m.Int != 0 && row.MinDate <= m.Int && m.Int <= row.MaxDate
}

// unitOfMode returns "" where the unit depends on the precision of the source's column.
func (h Hints) unitOfMode(column row.Kind) config.TimeUnit {
	switch {
	case h.Times == "connect":
		return config.Milliseconds
	case h.Times == "microseconds", h.Times == "adaptive_time_microseconds" && column == row.Time:
		return config.Microseconds
	case h.Times == "nanoseconds":
		return config.Nanoseconds
	default:
		return ""
	}
}

func (h Hints) text(column row.Kind, m *Member) error {
	numeric := column != row.String && column != row.Record
	switch {
	case h.Scale != nil && *h.Scale != config.NoDecimal:
		return new(buffer).unscaled(m, *h.Scale)
	case h.Scale != nil, h.Decimals == "string", h.Decimals == "double":
	case h.OthersAreText && !numeric, numeric && string(m.Bytes) == "Infinity":
	case isBase64(m.Bytes):
		return ErrNoScale
	}
	m.Untyped = column != row.Record // a JSON column comes as a string
	return nil
}

func isBase64(text []byte) bool {
	if len(text) == 0 || len(text)%4 != 0 {
		return false
	}
	_, err := base64.StdEncoding.Strict().AppendDecode(nil, text)
	return err == nil
}

// array decodes the decimals in an array that is stored as JSON or text.
func (h Hints) array(m *Member) error {
	items, err := m.Items()
	if err != nil {
		return err
	}
	text := []byte{'['}
	for i, item := range items {
		if item, err = h.Decode(row.String, item); err != nil {
			return err
		}
		text = item.AppendJSON(jsontext.AppendComma(text, i))
		if len(text) > maxNestedSize {
			return errors.New("would make too much JSON")
		}
	}
	m.Bytes = append(text, ']')
	return nil
}
