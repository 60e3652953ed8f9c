package redis

import (
	"context"
	"slices"

	goredis "github.com/redis/go-redis/v9"
)

// readPage is how many keys one command reads, which keeps other clients from waiting long.
const readPage = 1000

// Values implements dest.Readable. A key that is not a string holds no value.
func (c *Cache) Values(ctx context.Context, topic string, ids []string) ([][]byte, error) {
	values := make([][]byte, 0, len(ids))
	for page := range slices.Chunk(ids, readPage) {
		names := make([]string, len(page))
		for i, id := range page {
			names[i] = c.keys.value(topic, id)
		}
		var replies []any
		err := c.call(ctx, func(ctx context.Context, client *goredis.Client) (err error) {
			replies, err = client.MGet(ctx, names...).Result()
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, reply := range replies {
			var value []byte
			if text, isString := reply.(string); isString {
				value = []byte(text)
			}
			values = append(values, value)
		}
	}
	return values, nil
}

// IDs implements dest.Readable. It passes over keys that are not strings, which no sink can have written.
func (c *Cache) IDs(ctx context.Context, topic string, each func(id string) error) error {
	prefix := c.Place(topic)
	for cursor := uint64(0); ; {
		var names []string
		err := c.call(ctx, func(ctx context.Context, client *goredis.Client) (err error) {
			names, cursor, err = client.ScanType(ctx, cursor, under(prefix), readPage, "string").Result()
			return err
		})
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := each(name[len(prefix):]); err != nil {
				return err
			}
		}
		if cursor == 0 {
			return nil
		}
	}
}
