package sink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// lettersPage is small, because a letter holds its record.
const lettersPage = 50

// Parked counts the sink's dead letters.
func (s *Sink) Parked(ctx context.Context) (int64, error) {
	if exists, err := s.isSetUp(ctx); !exists {
		return 0, err
	}
	return s.db.Parked(ctx)
}

// Letters hands over the dead letters, the oldest first.
func (s *Sink) Letters(ctx context.Context, each func(dest.Letter) error) error {
	if exists, err := s.isSetUp(ctx); !exists {
		return err
	}
	return eachLetter(func(after int64) ([]dest.Letter, error) { return s.db.Letters(ctx, after, lettersPage) }, each)
}

func eachLetter(pageAfter func(id int64) ([]dest.Letter, error), each func(dest.Letter) error) error {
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
		if len(page) < lettersPage {
			return nil
		}
	}
}

// letterRef is what it takes to unpark a letter.
type letterRef struct {
	id         int64
	superseded bool
}

// lettersFrom lists the letters at or after some offsets.
func (s *Sink) lettersFrom(ctx context.Context, offsets map[kafka.Partition]int64) (refs []letterRef, err error) {
	if len(offsets) == 0 {
		return nil, nil
	}
	err = s.Letters(ctx, func(l dest.Letter) error {
		if from, ok := offsets[kafka.Partition{Topic: l.Topic, Number: l.Partition}]; ok && l.Offset >= from {
			refs = append(refs, letterRef{l.ID, l.Superseded})
		}
		return nil
	})
	return refs, err
}

// drop removes letters, and passes over those that were retried or superseded meanwhile.
func (s *Sink) drop(ctx context.Context, refs []letterRef) error {
	if s.merges() && len(refs) > 0 {
		ids := make([]int64, len(refs))
		for i, ref := range refs {
			ids[i] = ref.id
		}
		return s.warehouse.Discard(ctx, ids)
	}
	for page := range slices.Chunk(refs, lettersPage) {
		err := s.writeTx(ctx, func(tx dest.Tx) error {
			for _, ref := range page {
				if err := tx.Unpark(ctx, dest.Letter{ID: ref.id, Superseded: ref.superseded}); err != nil {
					return err
				}
			}
			return nil
		})
		if errors.Is(err, dest.ErrMoved) {
			if err = nil; len(page) > 1 {
				err = cmp.Or(s.drop(ctx, page[:len(page)/2]), s.drop(ctx, page[len(page)/2:]))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Retried is the outcome of Retry.
type Retried struct {
	Applied    int64 `json:"applied"`
	Superseded int64 `json:"superseded"` // dropped, since a later record has replaced the row
	Failed     int64 `json:"failed"`     // still parked
}

var errNoRowKey = health.Parkf("its row could not be told when it was parked, so a newer record may have replaced it; produce it again, or rewind with `cursor set`")

// Retry applies the dead letters that can be applied now, each in a transaction
// that also removes it. It tells failed why each of the others stays. The sink
// may be running meanwhile.
func (s *Sink) Retry(ctx context.Context, failed func(letter dest.Letter, reason string)) (Retried, error) {
	return s.retryLetters(ctx, s.newMapper(func(string) {}), func(dest.Letter) bool { return true }, failed)
}

func (s *Sink) retryLetters(ctx context.Context, m *mapper, wanted func(dest.Letter) bool, failed func(dest.Letter, string)) (Retried, error) {
	var outcome Retried
	if exists, err := s.isSetUp(ctx); !exists {
		return outcome, err
	}
	stored, err := s.places(ctx)
	if err != nil {
		return outcome, err
	}
	m.keyFormats = storedKeyFormats(stored)
	l, b := s.newLoader(stored, nil), newBatch()
	l.places = stored
	retry, restaged := l.retry, &restager{s, l, map[kafka.Partition]dest.Name{}}
	if s.merges() {
		retry = restaged.retry
	}
	err = s.Letters(ctx, func(letter dest.Letter) error {
		if !wanted(letter) {
			return nil
		}
		b.reset()
		switch err := retry(ctx, m, b, letter); {
		case errors.Is(err, dest.ErrMoved): // another retry has taken it, or the next one will drop it
		case err != nil && health.KindOf(err) == health.Park:
			outcome.Failed++
			failed(letter, reason(err))
		case err != nil:
			return err
		case letter.Superseded:
			outcome.Superseded++
		default:
			outcome.Applied++
		}
		return nil
	})
	return outcome, cmp.Or(err, restaged.merge(ctx))
}

func (l *loader) retry(ctx context.Context, m *mapper, b *batch, letter dest.Letter) error {
	if !letter.Superseded {
		if err := mapLetter(ctx, m, b, letter); err != nil {
			return err
		}
		if err := l.checkOrder(ctx, letter, b.earlierKeys(&b.entries[0])); err != nil {
			return err
		}
	}
	changes := l.changes(b, b.entries)
	noted := l.noteRetriedColumns(letter.Topic, changes)
	err := l.writeTx(ctx, func(tx dest.Tx) error {
		if err := tx.Unpark(ctx, letter); err != nil {
			return err
		}
		if len(noted) > 0 {
			if err := tx.Advance(ctx, l.movesTo(noted)); err != nil {
				return err
			}
		}
		if err := l.checkTypes(ctx, tx, b.entries); err != nil {
			return err
		}
		refused, err := l.change(ctx, tx, changes)
		if len(refused) > 0 {
			return health.Parkf("%s", refused[0].Reason)
		}
		return err
	})
	if err == nil {
		maps.Copy(l.places, noted)
		l.own(noted)
	}
	return err
}

// checkOrder returns a Park error unless a mirror's letter is the next that its row should get.
func (l *loader) checkOrder(ctx context.Context, letter dest.Letter, rowKeys [][]byte) error {
	if l.mirrors() && !slices.ContainsFunc(rowKeys, func(key []byte) bool { return bytes.Equal(key, letter.RowKey) }) {
		return errNoRowKey
	}
	if !l.mirrors() || !l.cfg.Debezium { // any other record supersedes the letters before it
		return nil
	}
	oldest, err := l.database.RowLetters(ctx, rowKeys, 0, 1)
	if len(oldest) > 0 && oldest[0].ID < letter.ID {
		return errBehind(oldest[0])
	}
	return err
}

// retriesPartition numbers a place that is in no partition. It holds the columns that
// retries have filled, which a running copy would overwrite in a place of its own.
const retriesPartition = -1

// noteRetriedColumns returns the place to store if a retry is the first to fill a column
// of a mirror, so that a later record which lacks the field clears it.
func (l *loader) noteRetriedColumns(topic string, changes []*change) map[kafka.Partition]place {
	if !l.mirrors() || l.tap != nil || len(changes) == 0 {
		return nil
	}
	table := changes[0].layout.Name.String()
	if slices.Equal(changes[0].owned, l.owned[table]) {
		return nil
	}
	p := kafka.Partition{Topic: topic, Number: retriesPartition}
	at := newPlace("", l.places[p].Next+1) // the offset counts changes, so that one of two rivals fails
	at.Table, at.Columns = table, changes[0].owned
	return map[kafka.Partition]place{p: at}
}

// mapLetter makes a letter the one entry of a batch.
func mapLetter(ctx context.Context, m *mapper, b *batch, letter dest.Letter) error {
	record := &kgo.Record{Topic: letter.Topic, Partition: letter.Partition, Offset: letter.Offset, Key: letter.Key, Value: letter.Value}
	if err := m.dater.date(ctx, record); err != nil {
		return err
	}
	if _, err := m.target(ctx, record.Topic); err != nil {
		return err
	}
	switch err := m.add(ctx, b, record); {
	case err == nil:
		return b.entries[0].bad
	case health.Halts(err): // a sink stops so as not to lose a record, and this one is kept anyway
		return health.Parkf("%s", strings.TrimSuffix(err.Error()+"; "+health.FixOf(err), "; "))
	default:
		return err
	}
}
