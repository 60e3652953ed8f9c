package service

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	outboxPoll = 200 * time.Millisecond
	// outboxStall is how long a full outbox may stand still before the stream shows as waiting.
	// One that is full but moves is only a backlog being worked off.
	outboxStall = 2 * time.Second
)

// heldBack makes the stream's sink wait for room in the outbox. It waits before the transaction
// begins, where it holds no lock that the publisher needs.
type heldBack struct {
	dest.Database
	feed *feed
}

func (h heldBack) Write(ctx context.Context, do func(dest.Tx) error) error {
	switch err := h.feed.awaitRoom(ctx); {
	case err == nil:
		return h.Database.Write(ctx, do)
	case health.KindOf(err) == health.Park: // for which the sink would blame a record
		return health.Stopf("making room in the outbox: %w", err)
	default:
		return err
	}
}

func (f *feed) awaitRoom(ctx context.Context) error {
	var oldest int64
	var movedAt time.Time
	for {
		outbox, err := f.job.Fullness(ctx)
		if err != nil || !outbox.Full {
			return err
		}
		if f.once { // in which no publisher runs beside the stream
			return f.publish(ctx)
		}
		pause := outboxPoll
		if outbox.Oldest != oldest {
			oldest, movedAt = outbox.Oldest, time.Now()
		} else if time.Since(movedAt) >= outboxStall {
			f.stream.status.Fail(f.job.ErrFull())
			pause = outboxStall
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
