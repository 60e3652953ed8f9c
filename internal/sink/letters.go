package sink

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// LettersPage is small, because a letter holds its record.
const LettersPage = 50

// Parked counts the sink's dead letters.
func (s *Sink) Parked(ctx context.Context) (int64, error) {
	if exists, err := s.Replica.IsSetUp(ctx); !exists {
		return 0, err
	}
	return s.Replica.Parked(ctx)
}

// Letters hands over the dead letters, the oldest first.
func (s *Sink) Letters(ctx context.Context, each func(dest.Letter) error) error {
	if exists, err := s.Replica.IsSetUp(ctx); !exists {
		return err
	}
	return EachLetter(func(after int64) ([]dest.Letter, error) { return s.Replica.Letters(ctx, after, LettersPage) }, each)
}

// EachLetter hands over letters that are read in pages of LettersPage.
func EachLetter(pageAfter func(id int64) ([]dest.Letter, error), each func(dest.Letter) error) error {
	for after := int64(0); ; {
		page, err := pageAfter(after)
		if err != nil {
			return err
		}
		for _, letter := range page {
			if err := each(letter); err != nil {
				return err
			}
			after = letter.ID
		}
		if len(page) < LettersPage {
			return nil
		}
	}
}

// Place is where a record is.
type Place struct {
	Partition kafka.Partition
	Offset    int64
}

// PlaceOf returns a record's place.
func PlaceOf(r *kgo.Record) Place { return Place{PartitionOf(r), r.Offset} }

// ParkedPlaces returns why each record is parked that no later one has superseded.
func (s *Sink) ParkedPlaces(ctx context.Context) (map[Place]string, error) {
	reasons := map[Place]string{}
	return reasons, s.Letters(ctx, func(l dest.Letter) error {
		if !l.Superseded {
			reasons[PlaceOf(RecordOf(l))] = l.Reason
		}
		return nil
	})
}

// FindLetters lists the letters that are wanted, with no more of each than it takes to discard it.
func (s *Sink) FindLetters(ctx context.Context, wanted func(dest.Letter) bool) (found []dest.Letter, err error) {
	err = s.Letters(ctx, func(l dest.Letter) error {
		if wanted(l) {
			found = append(found, dest.Letter{ID: l.ID, Superseded: l.Superseded})
		}
		return nil
	})
	return found, err
}

// Retried is the outcome of Retry.
type Retried struct {
	Applied    int64 `json:"applied"`
	Superseded int64 `json:"superseded"` // dropped, since a later record has replaced the row
	Failed     int64 `json:"failed"`     // still parked
}

// ForLetters calls apply with each dead letter that is to be retried. A Park error leaves that letter parked.
type ForLetters func(apply func(dest.Letter) error) error

// Retry applies those of the wanted dead letters that can be applied now, each in a write that also
// removes it. It tells failed why each of the others stays. The sink may be running meanwhile.
func (s *Sink) Retry(ctx context.Context, cluster *kafka.Cluster, wanted func(dest.Letter) bool,
	failed func(letter dest.Letter, reason string),
) (outcome Retried, _ error) {
	stored, err := s.StoredCursors(ctx)
	if stored == nil {
		return outcome, err
	}
	drop := func(letter dest.Letter) error { return s.Replica.Write(ctx, dest.Batch{Unpark: []dest.Letter{letter}}) }
	err = s.Mode.Retry(ctx, cluster, stored, func(apply func(dest.Letter) error) error {
		return s.Letters(ctx, func(letter dest.Letter) error {
			if !wanted(letter) {
				return nil
			}
			try, done := apply, &outcome.Applied
			if letter.Superseded {
				try, done = drop, &outcome.Superseded
			}
			switch err := try(letter); {
			case err == nil:
				*done++
			case errors.Is(err, dest.ErrMoved): // Another retry has taken it, or the next one will drop it.
			case health.KindOf(err) == health.Park:
				outcome.Failed++
				failed(letter, reason(err))
			default:
				return err
			}
			return nil
		})
	})
	return outcome, err
}

// RecordOf returns the record that a letter holds. It has no timestamp and no headers.
func RecordOf(l dest.Letter) *kgo.Record {
	return &kgo.Record{Topic: l.Topic, Partition: l.Partition, Offset: l.Offset, Key: l.Key, Value: l.Value}
}

// LetterOf returns the letter that parks a record.
func LetterOf(r *kgo.Record, why error) dest.Letter {
	return dest.Letter{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Reason: reason(why)}
}

// reason makes an error fit for any text column.
func reason(err error) string {
	const most = 2000
	text := strings.ReplaceAll(err.Error(), "\x00", `\0`)
	return strings.ToValidUTF8(text[:min(len(text), most)], "?")
}
