package dest

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/config"
)

// Input says how a sink hands one topic's records to a processor, exactly once. The columns
// are fixed, and the sink neither describes nor alters a table.
type Input struct {
	Group string // shares out the partitions; "" to read them all, in no group
	Table Table
	Takes []Take // one for each column
	// Aliases are the names that fields had before they were renamed.
	Aliases map[Take][]string
	// Defaults are what fields are in an Avro record that lacks them: JSON, by the name of the record.
	Defaults map[Take]map[string]string
	// KeyFormat is the one that the columns were made for. If it is "", they alone say how keys are read.
	KeyFormat config.Format
	// UnwrappedJSON is set if the config calls keys text, but the state has taken their JSON strings and objects apart.
	UnwrappedJSON bool
	// KeyByValue tells a mirror's rows apart by what their Avro keys hold, and not by their bytes.
	KeyByValue bool

	// Skip, if it is set, picks records of a stream that only move the offset.
	Skip func(partition int32, offset int64) bool

	// Ready, if it is set, is called before each transaction begins, and may wait there without holding a lock.
	Ready func(context.Context) error

	// Process takes the rows in the transaction that stores their offsets, and says why
	// it has refused any of them, by their position. Without it, Table is a mirror.
	Process func(ctx context.Context, tx Tx, rows Rows) (refused map[int]error, err error)
}

// LatePrefix begins the reason why Process refuses a record that is only late. Letters
// are told apart by it, so it may never change.
const LatePrefix = "late: "

// Late reports whether a letter's record came after its window had closed.
func (l Letter) Late() bool { return strings.HasPrefix(l.Reason, LatePrefix) }

// Take says which part of a record a column gets. What a record lacks is NULL.
type Take struct {
	From  Part   `json:"from"`
	Field string `json:"field,omitempty"` // "" for a key or value that is not a record
}

// Part is a part of a record. Parts are stored, so their names may never change.
type Part string

// The parts.
const (
	FromValue     Part = "value"
	FromKey       Part = "key"
	FromKeyBytes  Part = "keyBytes"
	FromTimestamp Part = "timestamp"
	// FromProduced is the timestamp, for a use that a retried letter can do without.
	FromProduced  Part = "produced"
	FromPartition Part = "partition"
	FromOffset    Part = "offset"
)

// SQL is a Tx of PostgreSQL, in which a processor runs statements of its own.
type SQL interface {
	Tx
	Conn() *pgx.Conn
	// Over runs a statement that begins with WITH, and can read rows as the table
	// input. Its columns have their own names and types.
	Over(ctx context.Context, rows Rows, statement string) error
}
