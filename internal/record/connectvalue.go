package record

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/row"
)

// maxScale bounds a decimal's scale and its bytes, since a few bytes could ask
// for a billion digits.
const maxScale = 16_383

var errNotAsDeclared = errors.New("is not what its schema says")

// decode turns a value as Connect wrote it into the value that it stands for.
func (b *buffer) decode(m *Member, t *connectType) error {
	if m.Kind == 0 || m.Unchanged {
		return nil
	}
	written := *m
	if err := b.decodeAs(m, t); err != nil {
		return fmt.Errorf("%.80q %w", written.AppendText(nil), err)
	}
	m.Untyped = false
	return nil
}

func (b *buffer) decodeAs(m *Member, t *connectType) error {
	if t.decoded && m.Kind == row.String {
		if t.Kind == row.LocalTimestamp {
			m.Bytes = bytes.TrimSuffix(m.Bytes, []byte("Z"))
		}
		return nil
	}
	switch t.encoding {
	case asUnscaled:
		if m.Kind == row.Decimal { // from Avro, or with decimal.format=NUMERIC
			return nil
		}
		return b.unscaled(m, t.scale)
	case asScaleAndValue:
		return b.scaleAndValue(m)
	case asDays:
		return m.toDate()
	case asTicks:
		return m.toTime(t.Kind, t.unit)
	case asISO:
		return m.trimISO(t.Kind)
	case asDuration:
		return b.duration(m, t.unit)
	case asBits:
		return b.bits(m, t.length)
	case asPair:
		return b.array(m, t.pair...)
	default:
		return b.literal(m, t)
	}
}

func (b *buffer) literal(m *Member, t *connectType) error {
	switch {
	case t.elem != nil:
		return b.array(m, t.elem)
	case t.encoded && t.pair != nil:
		return b.array(m, &connectType{encoding: asPair, pair: t.pair})
	case t.encoded:
		return b.object(m, t)
	case !m.Untyped: // Avro has given it its type
	case t.Kind == row.Long:
		return m.toInteger()
	case t.Kind == row.Bytes:
		return b.binary(m)
	case t.Kind == row.Float || t.Kind == row.Double: // NaN and Infinity are strings
		if m.toFloat(t.Kind) != nil {
			return errNotAsDeclared
		}
	}
	return nil
}

// set gives a member the bytes that longer adds to the buffer.
func (b *buffer) set(m *Member, kind row.Kind, longer []byte) {
	m.Kind, m.Bytes, m.Int = kind, b.keep(longer), 0
}

func (m *Member) toFloat(kind row.Kind) (err error) {
	bits := 64
	if kind == row.Float {
		bits = 32
	}
	m.Float, err = strconv.ParseFloat(string(m.Bytes), bits)
	m.Kind, m.Bytes = kind, nil
	return err
}

func (m *Member) toInteger() (err error) {
	switch m.Kind {
	case row.Long, row.Date, row.Time, row.Timestamp, row.LocalTimestamp:
	case row.Decimal:
		if m.Int, err = strconv.ParseInt(string(m.Bytes), 10, 64); err != nil {
			return errNotAsDeclared
		}
	default:
		return errNotAsDeclared
	}
	m.Kind, m.Bytes = row.Long, nil
	return nil
}

// binary decodes the base64 in which JSON has bytes.
func (b *buffer) binary(m *Member) error {
	if m.Kind == row.Bytes {
		return nil
	}
	longer, err := base64.StdEncoding.AppendDecode(*b, m.Bytes)
	if err != nil || m.Kind != row.String {
		return errors.New("is not base64")
	}
	b.set(m, row.Bytes, longer)
	return nil
}

// unscaled reads a big-endian integer in two's complement.
func (b *buffer) unscaled(m *Member, scale int) error {
	if err := b.binary(m); err != nil {
		return err
	}
	if len(m.Bytes) == 0 || len(m.Bytes) > maxScale || scale > maxScale || scale < -maxScale {
		return errors.New("is a decimal with no digits, or too many")
	}
	b.set(m, row.Decimal, avro.Unscaled(m.Bytes).AppendDecimal(*b, scale))
	return nil
}

func (b *buffer) scaleAndValue(m *Member) error {
	var scratch [2]Member
	parts, _ := b.appendMembers(scratch[:0], m) // a part that cannot be read fails the checks below
	scale, value := named(parts, "scale"), named(parts, "value")
	if len(parts) != 2 || scale.toInteger() != nil || scale.Int != int64(int32(scale.Int)) {
		return errNotAsDeclared
	}
	m.Kind, m.Bytes = value.Kind, value.Bytes
	return b.unscaled(m, int(scale.Int))
}

func (m *Member) toDate() error {
	const infinity, minusInfinity = 2146033979, -2147472691 // as Debezium writes PostgreSQL's
	if err := m.toInteger(); err != nil || m.Int != int64(int32(m.Int)) {
		return errNotAsDeclared
	}
	m.Kind = row.Date
	switch m.Int {
	case infinity:
		m.Int = row.MaxDate
	case minusInfinity:
		m.Int = row.MinDate
	}
	return nil
}

func (m *Member) toTime(kind row.Kind, unit int64) error {
	const infinity = 9223372036825200000 // or beyond, in any unit
	if err := m.toInteger(); err != nil {
		return err
	}
	m.Kind = kind
	switch {
	case m.Int >= infinity:
		m.Int = row.MaxTimestamp
	case m.Int <= -infinity:
		m.Int = row.MinTimestamp
	default:
		m.Int = toMicros(m.Int, unit)
	}
	if kind == row.Time && (m.Int < 0 || m.Int > row.MicrosPerDay) { // MySQL's TIME is also a duration
		*m = Member{Kind: row.String, Bytes: longClock(m.Int)}
	}
	return nil
}

// longClock writes a time that may be negative or have more than 24 hours.
func longClock(micros int64) []byte {
	sign := ""
	if micros < 0 {
		sign = "-"
		micros = -micros
	}
	return fmt.Appendf(nil, "%s%02d:%02d:%02d.%06d", sign, micros/3600e6, micros/60e6%60, micros/1e6%60, micros%1e6)
}

// trimISO leaves text for the sink to parse, without the Z that Debezium also puts
// after values that have no zone.
func (m *Member) trimISO(kind row.Kind) error {
	if m.Kind != row.String {
		return errNotAsDeclared
	}
	first, last := row.MinTimestamp, row.MaxTimestamp
	if kind == row.Date {
		first, last = row.MinDate, row.MaxDate
	}
	switch string(m.Bytes) {
	case "infinity", "+292278994-08-16T23:00:00Z", "+5877611-06-21Z":
		m.Kind, m.Int, m.Bytes = kind, last, nil
	case "-infinity", "-292275055-05-16T23:00:00Z", "-5877611-06-22Z":
		m.Kind, m.Int, m.Bytes = kind, first, nil
	default:
		if kind != row.Timestamp {
			m.Bytes = bytes.TrimSuffix(m.Bytes, []byte("Z"))
		}
	}
	return nil
}

// duration writes ISO 8601, since a column of intervals takes a number for seconds.
func (b *buffer) duration(m *Member, unit int64) error {
	if err := m.toInteger(); err != nil {
		return err
	}
	micros := avro.Scalar{Int: toMicros(m.Int, unit)}
	b.set(m, row.String, append(micros.AppendDecimal(append(*b, "PT"...), 6), 'S'))
	return nil
}

// bits writes little-endian bytes as 0s and 1s.
func (b *buffer) bits(m *Member, length int) error {
	if err := b.binary(m); err != nil {
		return err
	}
	if length > math.MaxUint16 { // it has no fixed length
		length = 0
	}
	text := *b
	for i := max(length, 8*len(m.Bytes)) - 1; i >= 0; i-- {
		var bit byte
		if i/8 < len(m.Bytes) {
			bit = m.Bytes[i/8] >> (i % 8) & 1
		}
		if bit == 1 || i < max(length, 1) || len(text) > len(*b) {
			text = append(text, '0'+bit)
		}
	}
	b.set(m, row.String, text)
	return nil
}
