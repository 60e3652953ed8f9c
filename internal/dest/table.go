package dest

import (
	"bytes"
	"time"

	"github.com/auditrelay/auditrelay/internal/row"
)

// Name names a table, without quotes.
type Name struct {
	Schema string // "" for the connection's default
	Table  string
}

// String is for messages, not for SQL.
func (n Name) String() string {
	if n.Schema == "" {
		return n.Table
	}
	return n.Schema + "." + n.Table
}

// Table is a table as it is, or as it is to be made.
type Table struct {
	Name    Name
	Columns []Column
	Keys    [][]string // the unique keys that Upsert can use, the primary key first

	// The rest is for a Warehouse.
	Staged    bool          // it is to be made as a staging table; Partition is then its target's
	Partition *Partitioning // nil unless it is partitioned by a date or a timestamp
}

// Partitioning divides a table by time. Whether or not the table's Keys have the
// column, a Merge keeps one row for each of its own Key.
type Partitioning struct {
	Column string
	Period Period // "" if the table is divided in some other way, by its owner
}

// Column is a column of a Table.
//
// Its Type is a scalar, or Record for a column of JSON. Whatever has no kind of
// its own is a String, which the database parses. A Decimal with Precision 0
// takes any number; that also suits an unsigned 64-bit integer. An array of
// PostgreSQL is a String whose Elem is the type of its items, and its cell is an
// array literal.
type Column struct {
	Name       string
	Type       row.Type
	SQLType    string // for the back end's own use
	Declared   string // likewise: the type with its length and scale, as CheckTypes compares it
	Inexact    bool   // the database may take two different texts for equal, as when it ignores case
	NotNull    bool
	HasDefault bool    // other than NULL; an auto-increment counts
	Generated  bool    // it cannot be written
	Item       *Column // for the back end's own use: an array's item, as if it were a column
	Compound   bool    // likewise: its text holds several values, as that of a range or a composite type does
}

// Rows is some rows of the same columns.
type Rows struct {
	Columns []Column // never empty
	Len     int      // never 0
	// Row returns one cell for each column, valid until the next call. It may be
	// called from another goroutine, but not after the method that got it returns.
	//
	// A nil cell is NULL. Otherwise, by the column's kind:
	//
	//	Bool            0 or 1
	//	Long            -123, within 64 bits
	//	Float, Double   as strconv writes them, so also 1e+21, NaN, +Inf and -Inf
	//	Decimal         -12.5, with no exponent, within the column's precision and scale
	//	Bytes           the bytes themselves
	//	String          UTF-8, which may hold NUL
	//	Record          JSON
	//	UUID            36 characters, in lower case
	//	Date            2006-01-02, in the years 1 to 9999
	//	Time            15:04:05.999999, up to 24:00:00
	//	Timestamp       2006-01-02 15:04:05.999999, in UTC
	//	LocalTimestamp  likewise, in no zone
	//
	// A value that the column cannot hold is a Park error. It is never cut short or
	// replaced, except that a time may be rounded to the column's precision.
	Row func(i int) [][]byte
}

// Int reads the cell of a Long. Since the cell is known to be valid, that is several times as fast as strconv.
func Int(cell []byte) (v int64) {
	digits, negative := bytes.CutPrefix(cell, []byte("-"))
	for _, c := range digits {
		v = 10*v + int64(c-'0')
	}
	if negative {
		return -v
	}
	return v
}

// Micros reads the cell of a date or a timestamp, as microseconds since 1970. It is on every
// record's way, where package time's parser would be a fifth of the cost.
func Micros(cell []byte) int64 {
	day := time.Date(int(Int(cell[:4])), time.Month(Int(cell[5:7])), int(Int(cell[8:10])), 0, 0, 0, 0, time.UTC)
	if len(cell) == len(time.DateOnly) {
		return day.UnixMicro()
	}
	return day.UnixMicro() + ClockMicros(cell[len("2006-01-02 "):])
}

// ClockMicros reads the cell of a Time, as microseconds since midnight.
func ClockMicros(cell []byte) int64 {
	whole := [15]byte([]byte("00:00:00.000000"))
	copy(whole[:], cell)
	return 1e6*(3600*Int(whole[:2])+60*Int(whole[3:5])+Int(whole[6:8])) + Int(whole[9:])
}
