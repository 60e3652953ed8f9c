package postgres

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// encoder writes cells in the binary form of one type. The server reads that in two
// thirds of the time that text takes, and it is the server that limits a load.
type encoder struct {
	element, array uint32
	// encode returns nil if the value is out of the type's range.
	encode func(b, cell []byte) []byte
}

// encoderByType has the types whose binary form we write, by their SQLType.
var encoderByType = map[string]encoder{
	"boolean":  {pgtype.BoolOID, pgtype.BoolArrayOID, func(b, cell []byte) []byte { return append(b, cell[0]-'0') }},
	"smallint": {pgtype.Int2OID, pgtype.Int2ArrayOID, encodeInt2},
	"integer":  {pgtype.Int4OID, pgtype.Int4ArrayOID, encodeInt4},
	"bigint":   {pgtype.Int8OID, pgtype.Int8ArrayOID, func(b, cell []byte) []byte { return appendInt8(b, dest.Int(cell)) }},
	"real":     {pgtype.Float4OID, pgtype.Float4ArrayOID, encodeFloat4},
	"numeric":  {pgtype.NumericOID, pgtype.NumericArrayOID, encodeNumeric},
	"uuid":     {pgtype.UUIDOID, pgtype.UUIDArrayOID, encodeUUID},
	"date":     {pgtype.DateOID, pgtype.DateArrayOID, encodeDate},
	"jsonb":    {pgtype.JSONBOID, pgtype.JSONBArrayOID, func(b, cell []byte) []byte { return append(append(b, jsonbVersion), cell...) }},
	"bytea":    {pgtype.ByteaOID, pgtype.ByteaArrayOID, asIs},

	"double precision":            {pgtype.Float8OID, pgtype.Float8ArrayOID, encodeFloat8},
	"time without time zone":      {pgtype.TimeOID, pgtype.TimeArrayOID, encodeTime},
	"timestamp without time zone": {pgtype.TimestampOID, pgtype.TimestampArrayOID, encodeTimestamp},
	"timestamp with time zone":    {pgtype.TimestamptzOID, pgtype.TimestamptzArrayOID, encodeTimestamp},
}

const jsonbVersion = 1

// encoderOf returns text, and false, for a type that only the server can parse.
func encoderOf(c dest.Column) (_ encoder, isBinary bool) {
	if w, ok := encoderByType[c.SQLType]; ok {
		return w, true
	}
	isText := slices.Contains([]string{"text", "character varying", "bpchar", "json"}, c.SQLType)
	return encoder{pgtype.TextOID, pgtype.TextArrayOID, asIs}, isText
}

// appendField writes a cell after its length, as COPY and arrays both want it.
func (w *encoder) appendField(b []byte, c *dest.Column, cell []byte) ([]byte, error) {
	b = binary.BigEndian.AppendUint32(b, math.MaxUint32) // NULL
	if cell == nil {
		return b, nil
	}
	start := len(b)
	b = w.encode(b, cell)
	if b == nil {
		return nil, health.Parkf("column %s: %s is out of range for type %s", c.Name, cell, c.SQLType)
	}
	binary.BigEndian.PutUint32(b[start-4:], uint32(len(b)-start))
	return b, nil
}

func asIs(b, cell []byte) []byte { return append(b, cell...) }

func appendInt8(b []byte, v int64) []byte { return binary.BigEndian.AppendUint64(b, uint64(v)) }

func encodeInt2(b, cell []byte) []byte {
	if v := dest.Int(cell); v == int64(int16(v)) {
		return binary.BigEndian.AppendUint16(b, uint16(v))
	}
	return nil
}

func encodeInt4(b, cell []byte) []byte {
	if v := dest.Int(cell); v == int64(int32(v)) {
		return binary.BigEndian.AppendUint32(b, uint32(v))
	}
	return nil
}

func encodeFloat4(b, cell []byte) []byte {
	if v, err := strconv.ParseFloat(string(cell), 32); err == nil {
		return binary.BigEndian.AppendUint32(b, math.Float32bits(float32(v)))
	}
	return nil
}

func encodeFloat8(b, cell []byte) []byte {
	if v, err := strconv.ParseFloat(string(cell), 64); err == nil {
		return binary.BigEndian.AppendUint64(b, math.Float64bits(v))
	}
	return nil
}

// encodeNumeric writes digits in base 10,000, after their number, the weight of
// the first, the sign and the scale. The server drops zeros at either end.
func encodeNumeric(b, cell []byte) []byte {
	var sign int
	if cell[0] == '-' {
		sign = 0x4000
		cell = cell[1:]
	}
	whole, fraction, _ := bytes.Cut(cell, []byte("."))
	before, after := (len(whole)+3)/4, (len(fraction)+3)/4
	for _, word := range [...]int{before + after, before - 1, sign, len(fraction)} {
		b = binary.BigEndian.AppendUint16(b, uint16(word))
	}
	for size := len(whole) - 4*(before-1); len(whole) > 0; whole, size = whole[size:], 4 {
		b = binary.BigEndian.AppendUint16(b, uint16(dest.Int(whole[:size])))
	}
	for digits := range slices.Chunk(fraction, 4) {
		padded := [4]byte([]byte("0000"))
		copy(padded[:], digits)
		b = binary.BigEndian.AppendUint16(b, uint16(dest.Int(padded[:])))
	}
	return b
}

func encodeUUID(b, cell []byte) []byte {
	for part := range bytes.SplitSeq(cell, []byte("-")) {
		var err error
		if b, err = hex.AppendDecode(b, part); err != nil {
			return nil
		}
	}
	return b
}

// epoch is 2000-01-01, from which PostgreSQL counts, in microseconds since 1970.
const epoch = 10_957 * row.MicrosPerDay

func encodeDate(b, cell []byte) []byte {
	return binary.BigEndian.AppendUint32(b, uint32((dest.Micros(cell)-epoch)/row.MicrosPerDay))
}

func encodeTime(b, cell []byte) []byte { return appendInt8(b, dest.ClockMicros(cell)) }

func encodeTimestamp(b, cell []byte) []byte { return appendInt8(b, dest.Micros(cell)-epoch) }
