package processor

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// The stream is not read while the outbox holds either of these. Its records wait in Kafka instead.
const (
	outboxRows  = 100_000
	outboxBytes = 256 << 20
)

// Fullness says whether the outbox has room for another batch.
type Fullness struct {
	Full bool
	// Oldest identifies the oldest result, so it changes as long as any instance publishes.
	Oldest int64
}

// Fullness measures the outbox.
func (j *Job) Fullness(ctx context.Context) (f Fullness, _ error) {
	query := sqlf(`SELECT count(*) >= %s OR coalesce(sum(size), 0) >= %s, coalesce(min(id), 0)
		FROM (SELECT id, %s AS size FROM %s ORDER BY id LIMIT %s) waiting`,
		outboxRows, outboxBytes, j.resultSize(), j.table("outbox"), outboxRows).String()
	err := j.transact(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, query).Scan(&f.Full, &f.Oldest) })
	return f, err
}

// ErrFull says why the stream waits, with this instance's last failure to publish if it has one.
func (j *Job) ErrFull() error {
	full := fmt.Sprintf("the outbox is full, at %d results or %d MiB, so the stream waits", outboxRows, outboxBytes>>20)
	const fix = "reading goes on by itself once results are published"
	if failure := j.publishFailure.Load(); failure != nil {
		err := health.Waitf("%s: publishing to topic %s last failed with: %w", full, j.Output().Name, *failure)
		if health.FixOf(*failure) == "" {
			err.Fix = "check the brokers and the topic's settings; " + fix
		}
		return err
	}
	return health.Waitf("%s: no results are being published to topic %s", full, j.Output().Name).
		WithFix("see the stage processor:%s:results of the instance that publishes; %s", j.cfg.Name, fix)
}

const (
	outboxPoll = 200 * time.Millisecond
	// outboxStall is how long a full outbox may stand still before the stream shows as waiting.
	// One that is full but moves is only a backlog being worked off.
	outboxStall = 2 * time.Second
)

// awaitRoom holds the stream back while the outbox is full. It is called before a transaction
// begins, so it holds no lock that the publisher needs. With once, no publisher runs beside the stream, so it publishes.
func (j *Job) awaitRoom(ctx context.Context, stream *health.Status, once bool, publish func(context.Context) error) (err error) {
	defer func() {
		if err != nil && health.KindOf(err) == health.Park { // The sink would blame a record for it.
			err = health.Stopf("making room in the outbox: %w", err)
		}
	}()
	var oldest int64
	var movedAt time.Time
	for {
		outbox, err := j.Fullness(ctx)
		if err != nil || !outbox.Full {
			return err
		}
		if once {
			return publish(ctx)
		}
		pause := outboxPoll
		if outbox.Oldest != oldest {
			oldest, movedAt = outbox.Oldest, time.Now()
		} else if time.Since(movedAt) >= outboxStall {
			stream.Fail(j.ErrFull())
			pause = outboxStall
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
