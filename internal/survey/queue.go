package survey

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/source"
)

const (
	// queueDatesKey is where an entity's state has its queueDates.
	queueDatesKey = "queue-dates"
	// queueDatesDelay keeps entries that pass through at once from being stored.
	queueDatesDelay = time.Second
)

// queueDates tell the age of queued changes, which have no date of their own. Both fields rise
// from each to the next. They are a stored format.
type queueDates []queueDate

// queueDate says that the entries up to an id had been queued by some time.
type queueDate struct {
	Through int64     `json:"through"`
	At      time.Time `json:"at"`
}

// update returns the dates of a queue that has just been seen with these ids, given those known
// before, in any order. The first is that of the oldest entry.
func (known queueDates) update(queued source.Range, now time.Time) (dates queueDates) {
	if queued.Last == 0 {
		return nil
	}
	all := append(slices.Clone(known), queueDate{queued.Last, now.UTC()})
	slices.SortFunc(all, func(a, b queueDate) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(b.Through, a.Through)) })
	for _, d := range all {
		if d.Through < queued.First {
			continue
		}
		if len(dates) > 0 {
			// The dates grow apart as the oldest ages, so that a queue that stands still for days needs few.
			last := dates[len(dates)-1]
			if d.Through <= last.Through || d.At.Sub(last.At) < d.At.Sub(dates[0].At)/50 {
				continue
			}
		}
		dates = append(dates, d)
	}
	return dates
}

// queuedAfter returns the last sign of a relay at work, or the zero time. What no relay has dated was queued since.
func (e *Entity) queuedAfter() time.Time {
	signs := []time.Time{e.queueEmpty, e.cursor.MarkDate}
	for _, d := range e.queueDates {
		signs = append(signs, d.At)
	}
	return slices.MaxFunc(signs, time.Time.Compare)
}

// measureQueue returns the lag of the queued changes. Their ids are counted, and some may be gone.
func (s *Surveyor) measureQueue(ctx context.Context, e *Entity) (flow.Lag, error) {
	queued, err := s.pipeline.Queue.Span(ctx)
	if err != nil {
		return flow.Lag{}, err
	}
	s.queueDates = slices.Concat(e.queueDates, s.queueDates).update(queued, time.Now())
	e.Relay.Queued = queued.Last != 0
	if !e.Relay.Queued {
		return flow.Lag{}, nil
	}
	ids := queued.Last - queued.First + 1
	return flow.Lag{Records: ids, Seconds: flow.Age(s.queueDates[0].At), Approximate: ids > 2}, nil
}

// StoreQueueDates lets `status` and the next leader know for how long changes have been queued.
// The leading relay's instance calls it with its last survey.
func (s *Surveyor) StoreQueueDates(ctx context.Context, e *Entity) error {
	if !e.Relay.Queued {
		s.queueDates = nil
	}
	switch dates := s.queueDates; {
	case len(dates) == 0 && len(e.queueDates) > 0:
		return s.pipeline.State.Put(ctx, queueDatesKey, nil)
	case len(dates) > 0 && time.Since(dates[0].At) > queueDatesDelay && !slices.Equal(dates, e.queueDates):
		return s.pipeline.State.Put(ctx, queueDatesKey, dates)
	default:
		return nil
	}
}
