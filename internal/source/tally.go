package source

import "context"

// Tallier is a Checker whose database has writes that fire no trigger and need not
// show in the layout. It finds most of them by comparing the tables with what the
// triggers have logged, and says when it cannot tell.
type Tallier interface {
	// Tally takes one look at the catalog. It inspects a table only if that look calls
	// for it, or if inspect is set. Every transaction that took an audit id up to finalID
	// has ended.
	Tally(ctx context.Context, last Tally, finalID int64, inspect bool) (TallyResult, error)
}

// TallyResult is what has happened since the last tally.
type TallyResult struct {
	Tables Tally // to pass to the next call as last
	// Unlogged says how a table has changed, if no logged write explains it.
	Unlogged string
	// Unaccounted is true of a change that may have been logged, or may hide one that was not.
	Unaccounted bool
	RowsRead    int // at most
}

// Tally is what was last seen of each watched table, under a name of the back end's
// choosing. It is stored.
type Tally map[string]TableTally

// TableTally has pointers that are each nil until the table has allowed a reading.
type TableTally struct {
	Partitions  string     `json:"partitions,omitempty"` // changes when one is replaced
	Seen        TallyRows  `json:"seen"`                 // may include the rows of open transactions
	InspectedID int64      `json:"inspectedId"`          // the last id when the table was last inspected
	Count       *TallyRows `json:"count,omitempty"`      // at a moment when nobody was writing to the table
	Ends        *TallyEnds `json:"ends,omitempty"`
}

// TallyRows is a reading of a table's size.
type TallyRows struct {
	Rows   int64  `json:"rows"`
	Sample string `json:"sample,omitempty"` // a digest of the first rows, at the latest inspection
	LastID int64  `json:"lastId"`           // later writes are logged under higher ids
}

// TallyEnds is a reading of a table's first and last row.
type TallyEnds struct {
	First    Position `json:"first,omitempty"`
	FirstKey []string `json:"firstKey,omitempty"` // of the entity that the first row belongs to
	Last     Position `json:"last,omitempty"`
	LastID   int64    `json:"lastId"` // later writes are logged under higher ids
}
