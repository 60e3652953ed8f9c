package webhook

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// store keeps a sink's offsets and dead letters in its journal. A journal that does not exist is empty.
type store struct {
	service *config.Config
	sink    string

	turn    *semaphore.Weighted // guards what follows; it is never held during a request to the receiver
	journal *kafka.Journal      // nil until the topic has been found, and after an error
	ledger  *ledger             // what has been read of it
}

func newStore(service *config.Config, sink string) *store {
	return &store{service: service, sink: sink, turn: semaphore.NewWeighted(1)}
}

func (s *store) Close() {
	_ = s.turn.Acquire(context.Background(), 1) // Only a context can make this fail.
	defer s.turn.Release(1)
	s.disconnect()
}

func (s *store) disconnect() {
	if s.journal != nil {
		s.journal.Close()
		s.journal = nil
	}
}

// with calls use on all that the journal now holds. With create, it first makes the topic if that is missing.
func (s *store) with(ctx context.Context, create bool, use func(*ledger) error) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	if err := s.catchUp(ctx, create); err != nil {
		return err
	}
	return use(s.ledger)
}

// catchUp brings the ledger up to the journal's end.
func (s *store) catchUp(ctx context.Context, create bool) (err error) {
	if s.journal != nil {
		err = s.journal.Read(ctx, s.ledger.apply)
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.disconnect() // The topic may have been deleted or made again, which only new clients can follow.
		if health.Halts(err) {
			return err
		}
	}
	s.ledger = newLedger(kafka.JournalSpec(s.service, s.sink).Name)
	s.journal, err = kafka.OpenJournal(ctx, s.service, s.sink, create)
	if s.journal == nil {
		return err
	}
	err = s.journal.Read(ctx, s.ledger.apply)
	if err != nil && ctx.Err() == nil {
		s.disconnect()
	}
	return err
}

func (s *store) append(ctx context.Context, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	err := s.journal.Append(ctx, records)
	if err != nil {
		s.disconnect()
	}
	return err
}

func (s *store) IsSetUp(ctx context.Context) (exists bool, _ error) {
	err := s.with(ctx, false, func(*ledger) error {
		exists = s.journal != nil
		return nil
	})
	return exists, err
}

func (s *store) SetUp(ctx context.Context) error {
	return s.with(ctx, true, func(*ledger) error { return nil })
}

func (s *store) Offsets(ctx context.Context) (offsets []dest.Offset, _ error) {
	err := s.with(ctx, false, func(l *ledger) (err error) {
		offsets, err = l.offsets()
		return err
	})
	return offsets, err
}

func (s *store) Letters(ctx context.Context, after int64, limit int) (page []dest.Letter, _ error) {
	err := s.with(ctx, false, func(l *ledger) error {
		page = l.page(after, limit)
		return nil
	})
	return page, err
}

func (s *store) Parked(ctx context.Context) (count int64, _ error) {
	err := s.with(ctx, false, func(l *ledger) error {
		count = int64(len(l.whole()))
		return nil
	})
	return count, err
}

func (s *store) Discard(ctx context.Context, letters []dest.Letter) error {
	return s.with(ctx, false, func(l *ledger) error { return s.append(ctx, removals(l.find(letters))) })
}

// begin does what must precede a batch's request. It returns the seek that each of its moves follows.
func (s *store) begin(ctx context.Context, b dest.Batch) (seeks []string, _ error) {
	err := s.with(ctx, true, func(l *ledger) error {
		seeks = l.seeksOf(b.Moves)
		return s.admit(ctx, l, b)
	})
	return seeks, err
}

// admit checks a batch against what is stored, and erases the letters that it supersedes.
func (s *store) admit(ctx context.Context, l *ledger, b dest.Batch) error {
	if err := l.follows(b); err != nil {
		return err
	}
	if err := l.checkRoom(b.Park, health.Plain("sink:"+s.sink)); err != nil {
		return err
	}
	return s.append(ctx, l.erasures(b.Supersede))
}

// commit stores a batch's letters and then its offsets. Seeks is what begin has returned, if the batch has records.
func (s *store) commit(ctx context.Context, b dest.Batch, seeks []string) error {
	return s.with(ctx, true, func(l *ledger) (err error) {
		switch {
		case len(b.Records) == 0:
			err = s.admit(ctx, l, b)
		case slices.Equal(seeks, l.seeksOf(b.Moves)):
			err = l.follows(b)
		default:
			err = dest.ErrMoved
		}
		if err != nil {
			return err
		}
		if err := s.append(ctx, append(l.parkings(b.Park, time.Now()), removals(l.find(b.Unpark))...)); err != nil {
			return err
		}
		return s.append(ctx, l.moves(b.Moves))
	})
}
