package sink

import (
	"bytes"
	"errors"
	"strings"
	"time"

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
		if at, zoned, err = parseISO(bytes.TrimSpace(m.Bytes)); err != nil {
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

func parseISO(text []byte) (at time.Time, zoned bool, err error) {
	const date = len(time.DateOnly)
	var scratch [48]byte
	text, named := cutZoneName(text)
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
		if zoned = bytes.ContainsAny(text[date:], "Z+-"); zoned {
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

// cutZoneName drops the [Europe/Paris] that Java writes after an offset.
func cutZoneName(text []byte) (rest []byte, found bool) {
	if !bytes.HasSuffix(text, []byte("]")) {
		return text, false
	}
	rest, _, found = bytes.Cut(text, []byte("["))
	return rest, found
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
