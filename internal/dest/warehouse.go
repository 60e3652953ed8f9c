package dest

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/row"
)

// Warehouse is a destination that takes records in two steps: into a staging
// table, and from there into the target. It keeps the progress of both.
//
// The sink makes and widens both tables, through Dialect. A Warehouse stamps
// each load, so that one partition's loads are in order whatever their offsets.
type Warehouse interface {
	Store

	// Staging names the table in which a target's records are staged.
	Staging(target Name) Name

	// Progress returns what is stored, for all tables, in one cheap read. It waits
	// for no load or merge, and may lack a load whose caller never saw it succeed.
	Progress(ctx context.Context) ([]Progress, error)
	// Claim makes this instance the one that stages some partitions, and returns their
	// exact progress, in the same order. For a partition that has none, it stores
	// the offset given. The staging table need not exist yet.
	Claim(ctx context.Context, staging Name, fresh []Offset) ([]Progress, error)
	// Stage stores a load, all of it or nothing. It returns ErrMoved if any From is
	// not what is stored, and may do so once another instance has claimed a partition.
	// It returns ErrChanged if load.Target or load.Staging has been retyped in a
	// way that could change a value.
	// After any error but Park, the sink claims again.
	Stage(ctx context.Context, load Load) error

	// Merge applies to the target the newest row of each key, among the oldest
	// staged rows that have not been merged. A table has one merge at a time, across
	// instances: another waits, or fails with a Wait error. It returns ErrChanged
	// rather than merge a row that has a column which m.Staging lacks, or if either
	// table has been retyped. A row that the target refuses, or whose decimals it
	// would round, is a Stop error.
	Merge(ctx context.Context, m Merge) (Merged, error)
	// Repair merges some rows at once, all of them or none, and leaves nothing of them in staging, from where a later
	// merge could repeat them. They have the form of a Load's, and are of m.Partitions. It finds each key's row even if someone
	// else has written it. The moves stay where they are, and it returns ErrMoved rather than overwrite what a load
	// from there on has brought. It claims nothing. A row that the target refuses is a Park error.
	Repair(ctx context.Context, m Merge, rows Rows, moves []Move) error
	// Expire removes merged rows that were staged more than keep ago, and reports
	// whether it has left some of them for another call.
	Expire(ctx context.Context, staging Name, partitions []Partition, keep time.Duration) (more bool, err error)

	// Restage removes a letter, and stages its row as of the load that parked it, so
	// that a later record still wins. The partition's merges go back to that load.
	// It returns ErrMoved if the letter is gone, and a Park error if rows that were
	// staged after it may have expired.
	Restage(ctx context.Context, letter Letter, staging *Table, rows Rows, keep time.Duration) error
	// Discard removes the letters that have these IDs, where they exist.
	Discard(ctx context.Context, ids []int64) error
	// Seek stores offsets whatever is stored, and makes running loads fail.
	Seek(ctx context.Context, offsets []Offset) error
}

// Partition is one partition of a topic.
type Partition struct {
	Topic  string
	Number int32
}

// Progress is how far one partition has come.
type Progress struct {
	Offset       // of the loads
	Waiting bool // some staged rows have not been merged
	// Merged is the offset after the last merged row, or else of the first load. It
	// serves to measure lag, and means nothing unless Waiting.
	Merged int64
}

// Load is what one batch adds.
type Load struct {
	Moves []Move // sorted, and never empty; every row and letter is of one of their partitions
	// Target is the table that the rows and letters were converted for, or nil.
	Target *Table
	// Staging is nil if there are no rows. Rows begins with the columns of
	// StagingColumns, in that order, but for StagedAt, which the Warehouse fills.
	Staging *Table
	Rows    Rows
	Letters []Letter // each gets an ID, and the load's stamp as its At
}

// Merge says what to merge.
type Merge struct {
	Target, Staging *Table
	// Key and Values name columns that both tables have. The target's other columns
	// are left alone. A row's key never has a NULL.
	Key, Values []string
	Partitions  []Partition // sorted, and never empty
	// Create allows the DDL that a merge may need, such as for a new partition.
	Create bool
}

// Merged is what a merge did.
type Merged struct {
	Rows int64 // staged rows, before the newest of each key is picked
	More bool  // it has left some for another call
}

// The columns that every staging table begins with. The target's follow: those
// that records have filled, with the key's NOT NULL and no others.
const (
	StagedTopic     = "_topic"
	StagedPartition = "_partition"
	StagedOffset    = "_offset"
	StagedTimestamp = "_timestamp" // the record's, or NULL
	StagedOperation = "_operation" // a row that is not a Delete replaces the target's
	// StagedUnchanged is NULL, or a JSON array that names columns whose values the
	// record did not carry. Each keeps what the key's earlier rows, or else the
	// target, hold.
	StagedUnchanged = "_unchanged"
	StagedAt        = "_staged_at" // of two rows, the newer has the later stamp, or else offset
)

// Delete is the StagedOperation that removes a row. It may come with only the key.
const Delete = "delete"

// StagingColumns describes the columns that every staging table begins with.
func StagingColumns() []Column {
	column := func(name string, kind row.Kind) Column { return Column{Name: name, Type: row.Type{Kind: kind}} }
	return []Column{
		column(StagedTopic, row.String), column(StagedPartition, row.Long), column(StagedOffset, row.Long),
		column(StagedTimestamp, row.Timestamp), column(StagedOperation, row.String), column(StagedUnchanged, row.String),
		column(StagedAt, row.Timestamp),
	}
}

// Period is the time that one partition of a table covers, in UTC.
type Period string

// The periods.
const (
	Day   Period = "day"
	Month Period = "month"
)

// Catalog is a Warehouse that describes many tables at once for less than one by one.
type Catalog interface {
	// DescribeAll leaves out the names that no table has exactly.
	DescribeAll(ctx context.Context, names []Name) (map[Name]*Table, error)
}
