package redis

import (
	"context"
	"encoding/json"
	"strconv"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	formatVersion = 1
	versionField  = "version" // of the hash of offsets, whose other fields all have a slash
)

// storedOffset is dest.Offset with the names that it is stored by.
type storedOffset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Next      int64  `json:"next"`
	State     string `json:"state"`
}

// Offsets implements dest.Replica.
func (c *Cache) Offsets(ctx context.Context) (offsets []dest.Offset, err error) {
	err = c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		fields, err := client.HGetAll(ctx, c.keys.offsets()).Result()
		if err != nil {
			return err
		}
		if err := checkVersion(fields[versionField]); err != nil {
			return err
		}
		delete(fields, versionField)
		for _, text := range fields {
			var stored storedOffset
			if err := c.keys.decode(text, &stored); err != nil {
				return err
			}
			offsets = append(offsets, dest.Offset(stored))
		}
		return nil
	})
	return offsets, err
}

// checkVersion takes "" for a sink that has stored nothing.
func checkVersion(version string) error {
	if version == "" || version == strconv.Itoa(formatVersion) {
		return nil
	}
	return health.Stopf("the sink's own keys are of format %q, which a newer auditrelay wrote", version).WithFix("upgrade auditrelay")
}

// follows returns dest.ErrMoved unless a move starts from an offset, which is "" if none is stored.
func (k keys) follows(m dest.Move, offset string) error {
	if (offset == "") != (m.From == dest.Nowhere) {
		return dest.ErrMoved
	}
	if m.From < 0 {
		return nil
	}
	var stored storedOffset
	if err := k.decode(offset, &stored); err != nil {
		return err
	}
	if stored.Next != m.From {
		return dest.ErrMoved
	}
	return nil
}

func (k keys) decode(text string, into any) error {
	if err := json.Unmarshal([]byte(text), into); err != nil {
		return k.errDamaged(err)
	}
	return nil
}

func (k keys) errDamaged(cause error) error {
	return health.Stopf("something else has written to the sink's own keys: %w", cause).
		WithFix("delete the keys that match %s, and the sink fills the cache again", under(k.own))
}

func encode(stored any) []byte {
	text, _ := json.Marshal(stored) // The stored types hold nothing that JSON cannot.
	return text
}

// textOf returns an element of the reply to MGET or HMGET, or "" for one that is missing.
func textOf(reply any) string {
	text, _ := reply.(string)
	return text
}
