package processor

import (
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	// The stream is not read while the outbox holds either of these. Its records wait in Kafka instead.
	outboxRows  = 100_000
	outboxBytes = 256 << 20
	// outboxStall is how long a full outbox may stand still before the stream shows as waiting.
	// One that is full but moves is only a backlog being worked off.
	outboxStall = 2 * time.Second
)

// fullness says whether the outbox has room for another batch.
type fullness struct {
	full   bool
	oldest int64 // the id of the oldest result, which changes as long as any instance publishes
}

func (j *Job) measureOutbox(ctx context.Context) (f fullness, _ error) {
	query := fmt.Sprintf(`SELECT count(*) >= %d OR coalesce(sum(size), 0) >= %d, coalesce(min(id), 0)
		FROM (SELECT id, %s AS size FROM %s ORDER BY id LIMIT %[1]d) waiting`, outboxRows, outboxBytes, j.resultSize(), j.Table("outbox"))
	err := j.Scan(ctx, query, &f.full, &f.oldest)
	return f, err
}

// errFull says why the stream waits, with this instance's last failure to publish if it has one.
func (j *Job) errFull() error {
	full := fmt.Sprintf("the outbox is full, at %d results or %d MiB, so the stream waits", outboxRows, outboxBytes>>20)
	const fix = "reading goes on by itself once results are published"
	if failure := j.publishFailure.Load(); failure != nil {
		err := health.Waitf("%s: publishing to topic %s last failed with: %w", full, j.Output.Name, *failure)
		if health.FixOf(*failure) == "" {
			err.Fix = "check the brokers and the topic's settings; " + fix
		}
		return err
	}
	return health.Waitf("%s: no results are being published to topic %s", full, j.Output.Name).
		WithFix("see the stage processor:%s:results of the instance that publishes; %s", j.cfg.Name, fix)
}

// awaitRoom holds the stream back while the outbox is full. It is called before a transaction
// begins, so it holds no lock that the publisher needs. With once, no publisher runs beside the stream, so it publishes.
func (j *Job) awaitRoom(ctx context.Context, stages *Stages, once bool) (err error) {
	defer func() {
		if health.KindOf(err) == health.Park { // The sink would blame a record for it.
			err = health.Stopf("making room in the outbox: %w", err)
		}
	}()
	var oldest int64
	var movedAt time.Time
	for {
		outbox, err := j.measureOutbox(ctx)
		if err != nil || !outbox.full {
			return err
		}
		if once {
			return j.publish(ctx, &stages.Results, once)
		}
		pause := pollInterval
		if outbox.oldest != oldest {
			oldest = outbox.oldest
			movedAt = time.Now()
		} else if time.Since(movedAt) >= outboxStall {
			stages.Stream.Status.Fail(j.errFull())
			pause = outboxStall
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
