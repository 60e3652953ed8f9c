package redis

import (
	"errors"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/auth"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// commandGrants is all that a sink sends, as the rules of an ACL.
const commandGrants = "+select +info +watch +unwatch +multi +exec +mset +mget +unlink +scan +incrby " +
	"+hset +hmget +hgetall +hdel +sadd +srem +scard +sunion +zadd +zrem +zcard +zrangebyscore"

const fixSentinel = "put an address in the url that leads to the current primary, and not to a Sentinel"

var errReplica = errors.New("the server is a replica")

// isReply reports whether an error is the server's answer, and not a failure to reach it.
func isReply(err error) bool {
	_, ok := errors.AsType[goredis.Error](err)
	return ok
}

// hasCode reports whether the server's answer begins in one of some ways. Its errors have nothing else to go by.
func hasCode(err error, codes ...string) bool {
	return slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(replyOf(err), code) })
}

// replyOf returns the server's answer, without the arguments that it may repeat, since one could be the password.
func replyOf(err error) string {
	reply, ok := errors.AsType[goredis.Error](err)
	if !ok {
		return ""
	}
	text, _, _ := strings.Cut(reply.Error(), ", with args")
	return strings.TrimPrefix(text, "EXECABORT Transaction discarded because of: ")
}

// isUnknown reports whether the server lacks a command, or keeps it from this user.
func isUnknown(err error) bool { return hasCode(err, "NOPERM", "ERR unknown command") }

func isReplica(err error) bool {
	return errors.Is(err, errReplica) || hasCode(err, "READONLY", "MASTERDOWN")
}

// explain gives an error its kind and its fix. Redis takes any key and any value, so none is a Park error.
func (c *Cache) explain(err error) error {
	at := c.server.address()
	if _, explained := errors.AsType[*health.Error](err); explained || errors.Is(err, dest.ErrMoved) {
		return err
	}
	if explained := auth.ExplainTLS(err, "Redis at "+at, "sinks."+c.sink.Name+".tls", c.server.tls); explained != nil {
		return explained
	}
	switch reply := replyOf(err); {
	case isReplica(err):
		return health.Waitf("Redis at %s is a replica, which takes no writes", at).
			WithFix("wait for the failover to end, or put the primary's address in the url")
	case reply == "":
		return health.Waitf("cannot reach Redis at %s: %w", at, err).
			WithFix("check that it is running, and that the url has rediss:// if it speaks TLS and redis:// if it does not")
	case hasCode(err, "WRONGPASS", "NOAUTH", "ERR AUTH", "ERR invalid password"):
		code, _, _ := strings.Cut(reply, " ")
		return health.Stopf("Redis at %s refused the login (%s)", at, health.Plain(code)).
			WithFix("put the login in the url, as USER:PASSWORD@HOST or :PASSWORD@HOST, and check that the user is on")
	case hasCode(err, "NOPERM"):
		return health.Stopf("Redis at %s refused: %s", at, reply).
			WithFix("grant the user what the sink needs: ACL SETUSER USER %s %s", c.keyGrants(), health.Plain(commandGrants))
	case hasCode(err, "DENIED"):
		return health.Stopf("Redis at %s is in protected mode", at).WithFix("give it a password, and put that in the url")
	case hasCode(err, "MOVED", "ASK", "CROSSSLOT", "CLUSTERDOWN", "ERR SELECT is not allowed in cluster mode"):
		return c.errCluster()
	case hasCode(err, "ERR unknown command"):
		return health.Stopf("%s lacks a command that the sink needs: %s", at, reply).
			WithFix("use Valkey, or Redis 6 or later, and " + fixSentinel)
	case hasCode(err, "ERR DB index"):
		return health.Stopf("Redis at %s has no database %d", at, c.server.database).WithFix("correct the number at the end of the url")
	case hasCode(err, "WRONGTYPE"):
		return c.keys.errDamaged(err)
	case hasCode(err, "OOM"):
		return health.Waitf("Redis at %s is out of memory", at).WithFix("raise its maxmemory, or delete keys that are not needed")
	case hasCode(err, "LOADING"):
		return health.Waitf("Redis at %s is loading its data", at).WithFix("wait until it has started")
	case hasCode(err, "MISCONF"):
		return health.Waitf("Redis at %s takes no writes, because it cannot save its data", at).
			WithFix("see its log, and check the space and the permissions of its directory")
	default:
		return health.Waitf("Redis at %s refused: %s", at, reply)
	}
}

func (c *Cache) errCluster() error {
	return health.Stopf("Redis at %s is in cluster mode, where one transaction cannot hold both values and offsets", c.server.address()).
		WithFix("use a server with cluster mode off; it may have replicas")
}

// keyGrants returns the keys that the sink touches, as the rules of an ACL.
func (c *Cache) keyGrants() string {
	rules := "~" + under(c.keys.own)
	for _, topic := range c.sink.Topics {
		rules += " ~" + under(c.Place(topic))
	}
	if len(c.sink.Topics) == 0 {
		rules += " ~TOPIC:*"
	}
	return rules
}
