package redis

import (
	"context"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/health"
)

// IsSetUp is true of any server that a sink can use, since keys are made as they are written.
func (c *Cache) IsSetUp(ctx context.Context) (bool, error) {
	err := c.SetUp(ctx)
	return err == nil, err
}

// SetUp has nothing to make. It refuses a kind of server, or a format of keys, that the sink cannot use.
func (c *Cache) SetUp(ctx context.Context) error {
	return c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		switch about, err := hello(ctx, client); {
		case err != nil:
			return err
		case about["mode"] == "cluster":
			return c.errCluster()
		case about["mode"] == "sentinel":
			return health.Stopf("%s is a Sentinel, which holds no data", c.server.address()).WithFix(fixSentinel)
		}
		version, err := client.HMGet(ctx, c.keys.offsets(), versionField).Result()
		if err != nil {
			return err
		}
		return checkVersion(textOf(version[0]))
	})
}

// hello returns what the server says of itself, for which a user needs no grant. A proxy may say nothing.
func hello(ctx context.Context, client *goredis.Client) (map[string]string, error) {
	pairs, err := client.Do(ctx, "hello", 2).Slice()
	if isUnknown(err) {
		return nil, nil
	}
	about := map[string]string{}
	for i := 0; i+1 < len(pairs); i += 2 {
		about[textOf(pairs[i])] = textOf(pairs[i+1])
	}
	return about, err
}

// Prepare refuses a replica, a user without transactions, and a server that may evict values.
func (c *Cache) Prepare(ctx context.Context, _ string) error {
	err := c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		about, err := hello(ctx, client)
		if err != nil {
			return err
		}
		if about["role"] == "replica" {
			return errReplica
		}
		// Redis would carry out a write's commands one by one if it refused only their MULTI.
		empty := client.Pipeline()
		empty.Do(ctx, "multi")
		empty.Do(ctx, "exec")
		_, err = empty.Exec(ctx)
		return err
	})
	if err != nil {
		return err
	}
	_, err = c.evictionPolicy(ctx)
	return err
}

// evictionPolicy returns "" if the server does not tell. It asks INFO, since managed services take CONFIG away.
func (c *Cache) evictionPolicy(ctx context.Context) (policy string, err error) {
	err = c.call(ctx, func(ctx context.Context, client *goredis.Client) error {
		info, err := client.Info(ctx, "memory").Result()
		if isUnknown(err) {
			return nil
		}
		for line := range strings.Lines(info) {
			if value, found := strings.CutPrefix(line, "maxmemory_policy:"); found {
				policy = strings.TrimSpace(value)
			}
		}
		return err
	})
	if strings.HasPrefix(policy, "allkeys-") {
		return policy, health.Stopf("the maxmemory-policy of Redis is %s, so it may drop values and keep the offsets",
			health.Plain(policy)).
			WithFix("set it to noeviction or a volatile-* policy, then run: auditrelay verify sink:%s --repair", health.Plain(c.sink.Name))
	}
	return policy, err
}

// Check implements dest.Replica.
func (c *Cache) Check(ctx context.Context) (found health.Findings) {
	if c.server.tls.InsecureSkipVerify {
		found.Warn("encryption", "remove tls.insecure_skip_verify, and set tls.ca_file for a private authority",
			"nothing verifies that %s is your Redis server", c.server.host)
	}
	if !found.Add("destination", c.SetUp(ctx)) {
		return found
	}
	found.Add("destination", c.call(ctx, c.rehearse))
	switch policy, err := c.evictionPolicy(ctx); {
	case !found.Add("eviction", err):
	case policy == "":
		found.Skip("eviction", "grant +info, or see for yourself that maxmemory-policy is noeviction or a volatile-* policy",
			"INFO does not tell this user whether Redis may drop values")
	default:
		found.Pass("eviction", "the policy %s drops no values", policy)
	}
	return found
}

// rehearse queues the sink's commands in a transaction that it never commits. Redis refuses
// a command as it is queued if a grant is missing, or if the server takes no writes.
func (c *Cache) rehearse(ctx context.Context, _ *goredis.Client) error {
	client := c.server.newClient() // Closing it drops the transaction, which no other call must find open.
	defer client.Close()
	conn := client.Conn()
	defer conn.Close()
	own := c.keys.own
	for _, command := range [][]any{{"watch", own}, {"unwatch"}, {"multi"}, {"exec"}, {"multi"}} {
		if err := conn.Do(ctx, command...).Err(); err != nil {
			return err
		}
	}
	commands := [][]any{
		{"mset", own, ""}, {"mget", own}, {"unlink", own}, {"incrby", own, 0}, {"scan", 0},
		{"hset", own, "", ""}, {"hgetall", own}, {"hdel", own, ""},
		{"sadd", own, ""}, {"srem", own, ""}, {"scard", own}, {"sunion", own},
		{"zadd", own, 0, ""}, {"zrem", own, ""}, {"zcard", own}, {"zrangebyscore", own, 0, 0},
	}
	for _, topic := range c.sink.Topics {
		commands = append(commands, []any{"mset", c.Place(topic), ""}, []any{"mget", c.Place(topic)})
	}
	for _, command := range commands {
		if err := conn.Do(ctx, command...).Err(); err != nil {
			return err
		}
	}
	return nil
}
