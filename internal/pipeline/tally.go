package pipeline

import (
	"context"
	"reflect"
	"time"

	"github.com/auditrelay/auditrelay/internal/source"
)

const (
	tallyKey = "tally"
	// comparisonKey holds a Repair that is only a precaution. It is not among the repairs,
	// since nothing says that the topic is out of date, and nobody need wait for it.
	comparisonKey = "comparison"
	// inspectionInterval bounds how long a table can go without an inspection. A reload
	// with as many rows as before leaves no mark in the catalog that would call for one.
	inspectionInterval = time.Hour
)

// Tally is what the source's tables held at the last count. It is a stored format.
type Tally struct {
	Tables    source.Tally `json:"tables,omitempty"`
	Inspected time.Time    `json:"inspected"` // when every table was last inspected
	// Compared is when the tally last asked for a repair or a comparison, or when it began.
	Compared time.Time `json:"compared"`
	// Unaccounted is true if a write that fired no trigger may have escaped it since then.
	Unaccounted bool `json:"unaccounted,omitempty"`
}

// TakeTally asks for a repair if a source.Tallier finds a write that fired no trigger,
// and for a comparison if it cannot rule one out. With other sources it does nothing.
func (p *Pipeline) TakeTally(ctx context.Context) error { return p.tally(ctx, false) }

// Compare calls compare if the tally has asked for a comparison, and then marks it as done.
func (p *Pipeline) Compare(ctx context.Context, compare func(Repair) error) error {
	var r Repair
	if due, err := p.State.Get(comparisonKey, &r); err != nil || !due {
		return err
	}
	if p.Config.CompareInterval > 0 { // it may have been turned off since
		if err := compare(r); err != nil {
			return err
		}
	}
	return p.State.putAndSync(ctx, comparisonKey, nil)
}

func (p *Pipeline) tally(ctx context.Context, inspect bool) error {
	tallier, ok := p.Checker.(source.Tallier)
	if !ok {
		return nil
	}
	cursor, _, err := p.State.SyncCursor(ctx)
	if err != nil {
		return err
	}
	last, err := get[Tally](p.State, tallyKey)
	if err != nil {
		return err
	}
	complete := cursor.Unread()[0].First - 1 // every audit row up to this id has been seen
	now := time.Now().UTC()
	inspect = inspect || now.Sub(last.Inspected) >= inspectionInterval
	var found source.TallyResult
	err = p.Budget.Background(ctx, 1, func() (err error) {
		found, err = tallier.Tally(ctx, last.Tables, complete, inspect)
		return err
	})
	if err != nil {
		return err
	}
	p.Budget.Spend(found.RowsRead / source.RowsPerUnit)

	interval := p.Config.CompareInterval
	if len(p.State.Keys(comparisonKey)) > 0 {
		interval = 0 // the one under way would take a new request with it when it ends
	}
	next, compare := last.next(found, now, interval)
	if inspect {
		next.Inspected = now
	}
	// The request comes first, so that a crash in between repairs twice rather than never.
	switch {
	case found.Unlogged != "":
		err = p.State.RequestRepair(ctx, Repair{Reason: found.Unlogged})
	case compare:
		err = p.State.Put(ctx, comparisonKey, Repair{Reason: "a write that fired no trigger cannot be ruled out"})
	}
	if err != nil || reflect.DeepEqual(next, last) {
		return err
	}
	return p.State.putAndSync(ctx, tallyKey, next)
}

// next returns the tally to store, and whether a comparison is due. With no interval it never is.
func (t Tally) next(found source.TallyResult, now time.Time, interval time.Duration) (_ Tally, compare bool) {
	unwatched := now.Sub(t.Inspected) > 2*inspectionInterval // no relay has been running
	t.Tables = found.Tables
	t.Unaccounted = t.Unaccounted || found.Unaccounted || unwatched
	covered := found.Unlogged != "" || t.Compared.IsZero() // by a repair, or by the first backfill
	compare = !covered && t.Unaccounted && interval > 0 && now.Sub(t.Compared) >= interval
	if covered || compare {
		t.Compared = now
		t.Unaccounted = false
	}
	return t, compare
}
