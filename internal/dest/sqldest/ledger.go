// Package sqldest holds the logic that the SQL back ends have in common. Each back
// end still writes its own statements and classifies its own errors.
package sqldest

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/dest"
)

// Ledger reads a sink's offsets and dead letters. A back end embeds it to implement
// those methods of dest.Database.
type Ledger struct {
	DB   Reader
	Sink string

	// These three queries take the sink's name as their only parameter.
	OffsetsSQL string // selects the fields of dest.Offset, in order
	ParkedSQL  string // counts the letters
	LiveSQL    string // selects true if some letter has a row key and is not superseded
	// LettersSQL returns a query for the fields of dest.Letter, in order. If there are
	// row keys, it selects only the letters that have one and are not superseded.
	LettersSQL func(rowKeys [][]byte, after int64, limit int) (query string, args []any)
}

// Offsets implements dest.Database.
func (l *Ledger) Offsets(ctx context.Context) ([]dest.Offset, error) {
	return Query(ctx, l.DB, func(o *dest.Offset) []any { return []any{&o.Topic, &o.Partition, &o.Next, &o.State} }, l.OffsetsSQL, l.Sink)
}

// Parked implements dest.Database.
func (l *Ledger) Parked(ctx context.Context) (int64, error) {
	return Value[int64](ctx, l.DB, l.ParkedSQL, l.Sink)
}

// HasRowLetters implements dest.Database.
func (l *Ledger) HasRowLetters(ctx context.Context) (bool, error) {
	return Value[bool](ctx, l.DB, l.LiveSQL, l.Sink)
}

// Letters implements dest.Database.
func (l *Ledger) Letters(ctx context.Context, after int64, limit int) ([]dest.Letter, error) {
	return l.letters(ctx, nil, after, limit)
}

// RowLetters implements dest.Database.
func (l *Ledger) RowLetters(ctx context.Context, rowKeys [][]byte, after int64, limit int) ([]dest.Letter, error) {
	if len(rowKeys) == 0 {
		return nil, nil
	}
	return l.letters(ctx, rowKeys, after, limit)
}

func (l *Ledger) letters(ctx context.Context, rowKeys [][]byte, after int64, limit int) ([]dest.Letter, error) {
	query, args := l.LettersSQL(rowKeys, after, limit)
	return Query(ctx, l.DB, func(l *dest.Letter) []any {
		return []any{&l.ID, &l.At, &l.Topic, &l.Partition, &l.Offset, &l.Key, &l.Value, &l.Reason, &l.RowKey, &l.Superseded}
	}, query, args...)
}
