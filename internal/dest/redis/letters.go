package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// lettersPage bounds how many letters are in memory with their records.
const lettersPage = 50

// storedLetter is dest.Letter with the names that it is stored by.
type storedLetter struct {
	ID         int64     `json:"id"`
	At         time.Time `json:"at"`
	Topic      string    `json:"topic"`
	Partition  int32     `json:"partition"`
	Offset     int64     `json:"offset"`
	Key        []byte    `json:"key"`
	Value      []byte    `json:"value"`
	Reason     string    `json:"reason"`
	RowKey     []byte    `json:"rowKey"`
	Superseded bool      `json:"superseded"`
}

func positionOf(l dest.Letter) string {
	return fmt.Sprintf("%s/%d", partitionName(l.Topic, l.Partition), l.Offset)
}

// Parked implements dest.LetterStore.
func (c *Cache) Parked(ctx context.Context) (n int64, err error) {
	err = c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		n, err = client.ZCard(ctx, c.keys.letters()).Result()
		return err
	})
	return n, err
}

// Letters implements dest.LetterStore.
func (c *Cache) Letters(ctx context.Context, after int64, limit int) (letters []dest.Letter, err error) {
	err = c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		// A letter may go between the two reads, and a short page would be taken for the last.
		for len(letters) < limit {
			next := &goredis.ZRangeBy{Min: fmt.Sprintf("(%d", after), Max: "+inf", Count: int64(limit - len(letters))}
			listed, err := client.ZRangeByScoreWithScores(ctx, c.keys.letters(), next).Result()
			if err != nil || len(listed) == 0 {
				return err
			}
			var names []string
			for _, entry := range listed {
				names = append(names, c.keys.letter(textOf(entry.Member)))
			}
			found, err := c.keys.readLetters(ctx, client, names)
			if err != nil {
				return err
			}
			after = int64(listed[len(listed)-1].Score)
			isParkedAgain := func(l dest.Letter) bool { return l.ID > after }
			letters = append(letters, slices.DeleteFunc(found, isParkedAgain)...)
		}
		return nil
	})
	return letters, err
}

// readLetters returns the letters that some keys hold.
func (k keys) readLetters(ctx context.Context, conn goredis.Cmdable, names []string) (letters []dest.Letter, _ error) {
	replies, err := conn.MGet(ctx, names...).Result()
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		if reply == nil {
			continue
		}
		var stored storedLetter
		if err := k.decode(textOf(reply), &stored); err != nil {
			return nil, err
		}
		letters = append(letters, dest.Letter(stored))
	}
	return letters, nil
}

// Discard implements dest.Replica.
func (c *Cache) Discard(ctx context.Context, letters []dest.Letter) error {
	for some := range slices.Chunk(letters, lettersPage) {
		err := c.transact(ctx, func(ctx context.Context, t *transaction) error {
			_, err := t.remove(ctx, some)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// watchLetters hands over the letters at some positions. The transaction fails if anyone else changes one of them.
func (t *transaction) watchLetters(ctx context.Context, positions []string, each func(dest.Letter)) error {
	for page := range slices.Chunk(positions, lettersPage) {
		var names []string
		for _, position := range page {
			names = append(names, t.keys.letter(position))
		}
		if err := t.conn.Watch(ctx, names...).Err(); err != nil {
			return err
		}
		letters, err := t.keys.readLetters(ctx, t.conn, names)
		if err != nil {
			return err
		}
		for _, l := range letters {
			each(l)
		}
	}
	return nil
}

func (t *transaction) supersede(ctx context.Context, rowKeys [][]byte) error {
	if len(rowKeys) == 0 {
		return nil
	}
	rows := make([]string, len(rowKeys))
	for i, rowKey := range rowKeys {
		rows[i] = t.keys.row(rowKey)
	}
	positions, err := t.conn.SUnion(ctx, rows...).Result()
	if err != nil {
		return err
	}
	return t.watchLetters(ctx, positions, func(l dest.Letter) {
		t.leaveRow(ctx, l)
		t.growth.remove(l)
		t.growth.add(l.Erased())
		t.queue.MSet(ctx, t.keys.letter(positionOf(l)), encode(storedLetter(l.Erased())))
	})
}

func (t *transaction) park(ctx context.Context, letters []dest.Letter, ref health.Plain) error {
	if len(letters) == 0 {
		return nil
	}
	var positions []string
	for _, l := range letters {
		positions = append(positions, positionOf(l))
	}
	err := t.watchLetters(ctx, positions, func(replaced dest.Letter) {
		t.leaveRow(ctx, replaced)
		t.growth.remove(replaced)
	})
	if err != nil {
		return err
	}
	if err := t.reserve(ctx, letters, ref); err != nil {
		return err
	}
	// The IDs are drawn outside the transaction, as from a sequence, so that instances need not watch the counter.
	last, err := t.conn.IncrBy(ctx, t.keys.lastID(), int64(len(letters))).Result()
	if err != nil {
		return err
	}
	for i, l := range letters {
		l.ID = last - int64(len(letters)-1-i)
		l.At = time.Now().UTC()
		t.queue.MSet(ctx, t.keys.letter(positions[i]), encode(storedLetter(l)))
		t.queue.ZAdd(ctx, t.keys.letters(), goredis.Z{Score: float64(l.ID), Member: positions[i]})
		if l.RowKey != nil {
			t.queue.SAdd(ctx, t.keys.row(l.RowKey), positions[i])
			t.queue.SAdd(ctx, t.keys.rows(), positions[i])
		}
	}
	return nil
}

// remove takes out those of some letters that are as they were read, and counts them. It goes by their ID and Superseded.
func (t *transaction) remove(ctx context.Context, letters []dest.Letter) (removed int, _ error) {
	lookups := t.conn.Pipeline()
	var found []*goredis.StringSliceCmd
	for _, l := range letters {
		id := strconv.FormatInt(l.ID, 10)
		found = append(found, lookups.ZRangeByScore(ctx, t.keys.letters(), &goredis.ZRangeBy{Min: id, Max: id}))
	}
	if _, err := lookups.Exec(ctx); err != nil {
		return 0, err
	}
	var positions []string
	for _, lookup := range found {
		positions = append(positions, lookup.Val()...)
	}
	err := t.watchLetters(ctx, positions, func(stored dest.Letter) {
		if slices.ContainsFunc(letters, func(l dest.Letter) bool { return l.ID == stored.ID && l.Superseded == stored.Superseded }) {
			t.leaveRow(ctx, stored)
			t.growth.remove(stored)
			t.queue.ZRem(ctx, t.keys.letters(), positionOf(stored))
			t.queue.Unlink(ctx, t.keys.letter(positionOf(stored)))
			removed++
		}
	})
	return removed, err
}

// leaveRow takes a letter out of those that a later record supersedes.
func (t *transaction) leaveRow(ctx context.Context, l dest.Letter) {
	if l.RowKey != nil {
		t.queue.SRem(ctx, t.keys.row(l.RowKey), positionOf(l))
		t.queue.SRem(ctx, t.keys.rows(), positionOf(l))
	}
}
