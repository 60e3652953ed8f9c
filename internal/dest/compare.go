package dest

import "context"

// TableReader reads a table back, so that it can be compared with its topic. Each call
// is a short read, which changes nothing and holds up no writer for longer than that.
type TableReader interface {
	// Compare looks up each of some rows by its first keyColumns columns, which are never NULL. It compares
	// what is stored with what writing the cells would store. A Park error says that some cell could not be written.
	Compare(ctx context.Context, table *Table, rows Rows, keyColumns int) ([]Match, error)
	// Keys returns the cells of at most limit keys, in an order of its own, after one that it has returned
	// or else from the start. It leaves out those that have a NULL. A value that no cell can
	// stand for, such as the date infinity, comes as the database writes it.
	Keys(ctx context.Context, table *Table, key []Column, after [][]byte, limit int) ([][][]byte, error)
	// KeyForm says how a column of a key stores its cells. It returns a Usage error if that cannot be told.
	KeyForm(ctx context.Context, column Column) (KeyForm, error)
}

// KeyForm returns the cell that Keys reads once a cell has been written. It returns a Usage error if that cannot
// be told, and may return a Park error if the cell cannot be written. A nil KeyForm leaves every cell as it is.
type KeyForm func(ctx context.Context, cell []byte) ([]byte, error)

// Match has one of Same, Null and Other for each column that was compared. It is empty if no row has the key.
type Match string

// How a stored value compares with a cell.
const (
	Same  = '='
	Null  = '0' // it is NULL, and the cell is not
	Other = 'x'
)
