package record

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
)

// maxScale bounds a decimal's scale and its bytes, since a few bytes could ask
// for a billion digits.
const maxScale = 16_383

var errNotAsDeclared = errors.New("is not what its schema says")

// refine turns a value as it was written into what it means.
func (s *splitter) refine(m *Member, t *connectType) error {
	written := *m
	if m.Kind == 0 || m.Unchanged {
		return nil
	}
	err := s.decode(m, t)
	if err != nil {
		return fmt.Errorf("%.80q %w", written.AppendText(nil), err)
	}
	m.Untyped = false
	return nil
}

func (s *splitter) decode(m *Member, t *connectType) error {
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
		return s.unscaled(m, t.scale)
	case asScaleAndValue:
		return s.scaleAndValue(m)
	case asDays:
		return days(m)
	case asTicks:
		return ticks(m, t)
	case asISO:
		return iso(m, t.Kind)
	case asDuration:
		return s.duration(m, t.unit)
	case asBits:
		return s.bits(m, t.length)
	case asPair:
		return s.array(m, t.pair...)
	default:
		return s.literal(m, t)
	}
}

func (s *splitter) literal(m *Member, t *connectType) (err error) {
	switch {
	case t.elem != nil:
		return s.array(m, *t.elem)
	case t.encoded && t.pair != nil:
		return s.array(m, connectType{encoding: asPair, pair: t.pair})
	case t.encoded:
		return s.nestedObject(m, t)
	case !m.Untyped: // Avro has seen to it
	case t.Kind == row.Long:
		return integer(m)
	case t.Kind == row.Bytes:
		return s.binary(m)
	case t.Kind == row.Float || t.Kind == row.Double: // NaN and Infinity are strings
		bits := 64
		if t.Kind == row.Float {
			bits = 32
		}
		if m.Float, err = strconv.ParseFloat(string(m.Bytes), bits); err != nil {
			return errNotAsDeclared
		}
		m.Kind, m.Bytes = t.Kind, nil
	}
	return nil
}

// keep makes a member of what has just been added to the text.
func (s *splitter) keep(m *Member, kind row.Kind, longer []byte) {
	m.Kind, m.Bytes, m.Int, s.text = kind, longer[len(s.text):len(longer):len(longer)], 0, longer
}

func integer(m *Member) (err error) {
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

func (s *splitter) binary(m *Member) error {
	if m.Kind == row.Bytes {
		return nil
	}
	longer, err := base64.StdEncoding.AppendDecode(s.text, m.Bytes)
	if err != nil || m.Kind != row.String {
		return errors.New("is not base64")
	}
	s.keep(m, row.Bytes, longer)
	return nil
}

// unscaled reads a big-endian integer in two's complement.
func (s *splitter) unscaled(m *Member, scale int) error {
	if err := s.binary(m); err != nil {
		return err
	}
	if len(m.Bytes) == 0 || len(m.Bytes) > maxScale || scale > maxScale || scale < -maxScale {
		return errors.New("is a decimal with no digits, or too many")
	}
	s.keep(m, row.Decimal, avro.Unscaled(m.Bytes).AppendDecimal(s.text, scale))
	return nil
}

func (s *splitter) scaleAndValue(m *Member) error {
	var scratch [2]Member
	parts := s.object(m, scratch[:0])
	scale, value := named(parts, "scale"), named(parts, "value")
	if len(parts) != 2 || integer(&scale) != nil || scale.Int != int64(int32(scale.Int)) {
		return errNotAsDeclared
	}
	m.Kind, m.Bytes = value.Kind, value.Bytes
	return s.unscaled(m, int(scale.Int))
}

func days(m *Member) error {
	const infinity, minusInfinity = 2146033979, -2147472691 // as Debezium writes PostgreSQL's
	if err := integer(m); err != nil || m.Int != int64(int32(m.Int)) {
		return errNotAsDeclared
	}
	switch m.Kind = row.Date; m.Int {
	case infinity:
		m.Int = row.MaxDate
	case minusInfinity:
		m.Int = row.MinDate
	}
	return nil
}

func ticks(m *Member, t *connectType) error {
	const infinity = 9223372036825200000 // or beyond, in any unit
	if err := integer(m); err != nil {
		return err
	}
	switch m.Kind = t.Kind; {
	case m.Int >= infinity:
		m.Int = row.MaxTimestamp
	case m.Int <= -infinity:
		m.Int = row.MinTimestamp
	default:
		m.Int = toMicros(m.Int, t.unit)
	}
	if t.Kind == row.Time && (m.Int < 0 || m.Int > row.MicrosPerDay) { // MySQL's TIME is also a duration
		*m = Member{Kind: row.String, Bytes: appendLongClock(nil, m.Int)}
	}
	return nil
}

func appendLongClock(b []byte, v int64) []byte {
	if v < 0 {
		b, v = append(b, '-'), -v
	}
	return fmt.Appendf(b, "%02d:%02d:%02d.%06d", v/3600e6, v/60e6%60, v/1e6%60, v%1e6)
}

// iso leaves text for the sink to parse, without the Z that Debezium also puts
// after values that have no zone.
func iso(m *Member, kind row.Kind) error {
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
func (s *splitter) duration(m *Member, unit int64) error {
	if err := integer(m); err != nil {
		return err
	}
	var digits [20]byte
	micros := strconv.AppendInt(digits[:0], toMicros(m.Int, unit), 10)
	s.keep(m, row.String, append(jsontext.AppendScaled(append(s.text, "PT"...), micros, 6), 'S'))
	return nil
}

// bits writes little-endian bytes as 0s and 1s.
func (s *splitter) bits(m *Member, length int) error {
	if err := s.binary(m); err != nil {
		return err
	}
	if length > math.MaxUint16 { // it has no fixed length
		length = 0
	}
	text := s.text
	for i := max(length, 8*len(m.Bytes)) - 1; i >= 0; i-- {
		var bit byte
		if i/8 < len(m.Bytes) {
			bit = m.Bytes[i/8] >> (i % 8) & 1
		}
		if bit == 1 || i < max(length, 1) || len(text) > len(s.text) {
			text = append(text, '0'+bit)
		}
	}
	s.keep(m, row.String, text)
	return nil
}

// array gives its items each of some types in turn.
func (s *splitter) array(m *Member, types ...connectType) error {
	if m.Kind != row.Record || m.Bytes[0] != '[' {
		return errNotAsDeclared
	}
	items, text := splitter{rest: m.Bytes[1:]}, append(s.text, '[')
	for i := 0; items.space() != ']'; i++ {
		items.text = items.text[:0]
		item, elem := items.value(), &types[i%len(types)]
		if err := errors.Join(items.err, items.refine(&item, elem)); err != nil {
			return fmt.Errorf("has an item that cannot be read: %w", err)
		}
		if elem.Kind == row.Record && item.Kind == row.String && json.Valid(item.Bytes) {
			item.Kind = row.Record
		}
		if text = item.AppendJSON(jsontext.AppendComma(text, i)); len(text) > maxNestedSize {
			return errTooMuchJSON
		}
	}
	s.keep(m, row.Record, append(text, ']'))
	return nil
}
