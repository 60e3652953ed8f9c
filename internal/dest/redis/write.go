package redis

import (
	"cmp"
	"context"
	"errors"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// transaction reads and watches all that a write depends on, and queues the write's commands meanwhile.
type transaction struct {
	keys  keys
	conn  *goredis.Tx
	queue goredis.Pipeliner // is sent at the end, between MULTI and EXEC

	before        map[string]string // the offsets that it replaces, by partition; "" where there is none
	hasRowLetters bool
	growth        growth
}

// transact commits what plan queues. It plans again if a watched key changes, since the write may still hold.
func (c *Cache) transact(ctx context.Context, plan func(context.Context, *transaction) error) error {
	const attempts = 10
	return c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		for range attempts {
			err := client.Watch(ctx, func(conn *goredis.Tx) error {
				t := &transaction{keys: c.keys, conn: conn, queue: conn.TxPipeline(), before: map[string]string{}}
				if err := plan(ctx, t); err != nil {
					return err
				}
				return t.commit(ctx, client)
			})
			if !errors.Is(err, goredis.TxFailedErr) {
				return err
			}
		}
		return dest.ErrMoved
	})
}

// Write implements dest.Replica.
func (c *Cache) Write(ctx context.Context, b dest.Batch) error {
	return c.transact(ctx, func(ctx context.Context, t *transaction) error {
		if err := t.begin(ctx, b.Moves); err != nil {
			return err
		}
		if t.hasRowLetters && b.Supersede != nil {
			if err := t.supersede(ctx, b.Supersede()); err != nil {
				return err
			}
		}
		t.store(ctx, b.Records)
		if err := t.park(ctx, b.Park, health.Plain("sink:"+c.sink.Name)); err != nil {
			return err
		}
		if removed, err := t.remove(ctx, b.Unpark); err != nil || removed < len(b.Unpark) {
			return cmp.Or(err, dest.ErrMoved)
		}
		if !b.Repair {
			t.advance(ctx, b.Moves)
		}
		return nil
	})
}

// begin watches the partitions of some moves, and checks that the moves start from what is stored.
func (t *transaction) begin(ctx context.Context, moves []dest.Move) error {
	var partitions, guards []string
	for _, m := range moves {
		name := partitionName(m.Topic, m.Partition)
		partitions = append(partitions, name)
		guards = append(guards, t.keys.guard(name))
	}
	if len(guards) > 0 {
		if err := t.conn.Watch(ctx, guards...).Err(); err != nil {
			return err
		}
	}
	reads := t.conn.Pipeline()
	fields := reads.HMGet(ctx, t.keys.offsets(), append(partitions, versionField)...)
	rows := reads.SCard(ctx, t.keys.rows())
	if _, err := reads.Exec(ctx); err != nil {
		return err
	}
	if err := checkVersion(textOf(fields.Val()[len(moves)])); err != nil {
		return err
	}
	for i, m := range moves {
		offset := textOf(fields.Val()[i])
		if err := t.keys.follows(m, offset); err != nil {
			return err
		}
		t.before[partitions[i]] = offset
	}
	t.hasRowLetters = rows.Val() > 0
	return nil
}

// store queues one command for each run of values or of tombstones, which keeps their order.
func (t *transaction) store(ctx context.Context, records []dest.Record) {
	args := make([]any, 0, 2*len(records)+1)
	for i, r := range records {
		deletes := r.Value == nil
		switch {
		case len(args) > 0:
		case deletes:
			args = append(args, "unlink")
		default:
			args = append(args, "mset")
		}
		args = append(args, t.keys.value(r.Topic, r.ID))
		if !deletes {
			args = append(args, r.Value)
		}
		if i+1 == len(records) || deletes != (records[i+1].Value == nil) {
			t.queue.Do(ctx, args...)
			args = args[len(args):]
		}
	}
}

func (t *transaction) advance(ctx context.Context, moves []dest.Move) {
	for _, m := range moves {
		name := partitionName(m.Topic, m.Partition)
		t.queue.MSet(ctx, t.keys.guard(name), "")
		t.queue.HSet(ctx, t.keys.offsets(), versionField, formatVersion, name, encode(storedOffset(m.Offset)))
	}
}

func (t *transaction) commit(ctx context.Context, client *goredis.Client) error {
	if t.growth.bytes != 0 {
		t.queue.IncrBy(ctx, t.keys.letterBytes(), t.growth.bytes)
	}
	commands, err := t.queue.Exec(ctx)
	if goredis.IsExecAbortError(err) { // Nothing was done. The cause is with the command that could not be queued.
		for _, command := range commands {
			if cause := command.Err(); cause != nil && !goredis.IsExecAbortError(cause) {
				return cause
			}
		}
		return err
	}
	if isReply(err) && !errors.Is(err, goredis.TxFailedErr) {
		t.restoreOffsets(ctx, client.Pipeline()) // The library may have given up the transaction's connection.
	}
	return err
}

// restoreOffsets follows a command that failed inside EXEC, as one does whose grant has just been taken
// away. Redis has carried out the others, so the offsets would be ahead of what is stored.
func (t *transaction) restoreOffsets(ctx context.Context, undo goredis.Pipeliner) {
	for partition, offset := range t.before {
		if offset == "" {
			undo.HDel(ctx, t.keys.offsets(), partition)
		} else {
			undo.HSet(ctx, t.keys.offsets(), partition, offset)
		}
		undo.MSet(ctx, t.keys.guard(partition), "")
	}
	_, _ = undo.Exec(ctx) // The caller reports the first failure, which is the cause of any other.
}
