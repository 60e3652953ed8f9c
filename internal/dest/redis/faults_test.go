package redis

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func wantFinding(t *testing.T, found health.Findings, check string, level health.Level) {
	t.Helper()
	if !slices.ContainsFunc(found, func(f health.Finding) bool { return f.Check == check && f.Level == level }) {
		t.Errorf("want %s at the level %s, in %+v", check, level, found)
	}
}

func TestRestartFromSnapshot(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a, c := adminOf(t, s, 0), open(t, s.URL(), config.Replica{})
	must(t, c.Write(t.Context(), put(dest.Nowhere, "7")))
	a.do("save")
	must(t, c.Write(t.Context(), put(1, "8")))
	must(t, s.Crash())
	wantKind(t, c.Write(t.Context(), put(2, "9")), health.Wait, "cannot reach Redis")
	must(t, s.Restart(t.Context()))
	if err := c.Write(t.Context(), put(2, "9")); !errors.Is(err, dest.ErrMoved) {
		t.Errorf("got %v, want ErrMoved", err)
	}
	wantNext(t, c, 1)
}

func TestEviction(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t, "--maxmemory-policy", "allkeys-lru")
	a, c := adminOf(t, s, 0), open(t, s.URL(), config.Replica{})
	wantKind(t, c.Prepare(t.Context(), "ad"), health.Stop, "auditrelay verify sink:cache --repair")
	wantFinding(t, c.Check(t.Context()), "eviction", health.Problem)

	a.do("config set maxmemory-policy volatile-lru")
	must(t, c.Prepare(t.Context(), "ad"))
	wantFinding(t, c.Check(t.Context()), "eviction", health.OK)

	a.do("acl setuser default -info")
	must(t, c.Prepare(t.Context(), "ad"))
	wantFinding(t, c.Check(t.Context()), "eviction", health.Skipped)
}

func TestOtherKindsOfServer(t *testing.T) {
	t.Parallel()
	cluster := testenv.Redis(t, "--cluster-enabled", "yes")
	adminOf(t, cluster, 0).do("acl setuser default -info")
	wantKind(t, open(t, cluster.URL(), config.Replica{}).SetUp(t.Context()), health.Stop, "cluster mode")
	wantKind(t, open(t, cluster.URL(), config.Replica{}).Write(t.Context(), put(dest.Nowhere, "7")), health.Stop, "cluster mode")

	// This server has lost its AUTH, and repeats the arguments of a command that it does not know.
	bare := testenv.Redis(t, "--rename-command", "auth", "", "--rename-command", "hello", "")
	must(t, open(t, bare.URL(), config.Replica{}).SetUp(t.Context()))
	c := open(t, "redis://:"+password+"@"+bare.Addr(), config.Replica{})
	wantKind(t, c.Write(t.Context(), put(0, "7")), health.Stop, "lacks a command")
}

func TestServerTakesNoWrites(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a, c := adminOf(t, s, 0), open(t, s.URL(), config.Replica{})
	a.do("config set maxmemory 1")
	wantKind(t, c.Write(t.Context(), put(dest.Nowhere, "7")), health.Wait, "raise its maxmemory")
	wantFinding(t, c.Check(t.Context()), "destination", health.Problem)
	a.do("config set maxmemory 0")
	must(t, c.Write(t.Context(), put(dest.Nowhere, "7")))

	must(t, os.Mkdir(a.ConfigGet(t.Context(), "dir").Val()["dir"]+"/dump.rdb", 0o700)) // No snapshot can take this name now.
	must(t, a.ConfigSet(t.Context(), "save", "3600 1").Err())
	a.do("bgsave")
	testenv.Eventually(t, "a failed snapshot", func() error {
		if !strings.Contains(a.Info(t.Context(), "persistence").Val(), "rdb_last_bgsave_status:err") {
			return errors.New("it has not failed")
		}
		return nil
	})
	wantKind(t, c.Write(t.Context(), put(1, "8")), health.Wait, "cannot save its data")
	wantNext(t, c, 1)
}

func TestFailover(t *testing.T) {
	t.Parallel()
	old, promoted := testenv.Redis(t), testenv.Redis(t, "--repl-diskless-sync-delay", "3600")
	link := testenv.Proxy(t, old.Addr())
	c := open(t, "redis://"+link.Addr(), config.Replica{})
	must(t, c.Prepare(t.Context(), "ad"))
	adminOf(t, old, 0).do("replicaof " + strings.Replace(promoted.Addr(), ":", " ", 1))
	wantKind(t, c.Write(t.Context(), put(dest.Nowhere, "7")), health.Wait, "is a replica")
	wantKind(t, c.Prepare(t.Context(), "ad"), health.Wait, "is a replica")
	if n := link.Accepted(); n != 2 {
		t.Errorf("made %d connections, want a new one after the refusal", n)
	}
	link.Move(promoted.Addr())
	must(t, c.Write(t.Context(), put(dest.Nowhere, "7")))
}

func TestCancellationEndsACallThatHangs(t *testing.T) {
	t.Parallel()
	link := testenv.Proxy(t, testenv.Redis(t).Addr())
	c := open(t, "redis://"+link.Addr(), config.Replica{})
	must(t, c.SetUp(t.Context()))
	link.Hang()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	if err := c.Write(ctx, put(dest.Nowhere, "7")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	link.Restore()
	must(t, c.SetUp(t.Context()))
}

func TestCancellationLeavesOtherCallsAlone(t *testing.T) {
	t.Parallel()
	c := open(t, testenv.Redis(t).URL(), config.Replica{})
	must(t, c.transact(t.Context(), func(ctx context.Context, writer *transaction) error {
		if err := writer.begin(ctx, put(dest.Nowhere, "7").Moves); err != nil {
			return err
		}
		monitor, cancel := context.WithCancel(ctx)
		err := c.call(monitor, func(ctx context.Context, client *goredis.Client) error {
			cancel()
			return client.Do(context.WithoutCancel(ctx), "blpop", "nothing", 0).Err()
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("the cancelled call got %v", err)
		}
		writer.advance(ctx, put(dest.Nowhere, "7").Moves)
		return nil
	}))
	wantNext(t, c, 1)
}

func TestLettersAreLimited(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a, c := adminOf(t, s, 0), open(t, s.URL(), config.Replica{})
	const full = "dead-letters drop sink:cache"
	park := func(offset int64, size int, supersede ...[]byte) error {
		letter := dest.Letter{Topic: "ad", Offset: offset, Value: make([]byte, size), RowKey: []byte{byte(offset)}}
		return c.Write(t.Context(), dest.Batch{Park: []dest.Letter{letter}, Supersede: func() [][]byte { return supersede }})
	}
	wantKind(t, park(1, maxLetterBytes+1), health.Stop, "--offset 2")

	a.do(fmt.Sprint("set ", c.keys.letterBytes(), " ", maxParkedBytes)) // With no letters, this is wrong.
	must(t, park(1, 10))
	a.do(fmt.Sprint("incrby ", c.keys.letterBytes(), " ", maxParkedBytes-10))
	must(t, park(1, 10, []byte{1})) // It is erased and replaced, which frees its bytes once.
	wantKind(t, park(2, 1), health.Stop, full)
	must(t, park(2, 10, []byte{1}))

	var many dest.Batch
	for offset := range int64(maxLetters - 2) {
		many.Park = append(many.Park, dest.Letter{Topic: "ad", Partition: 1, Offset: offset})
	}
	must(t, c.Write(t.Context(), many))
	wantKind(t, park(3, 0), health.Stop, full)
	must(t, c.Write(t.Context(), put(dest.Nowhere, "7")))

	oldest, err := c.Letters(t.Context(), 0, 2)
	if err != nil || !oldest[0].Superseded {
		t.Fatalf("Letters = %v, %v", oldest, err)
	}
	must(t, c.Write(t.Context(), dest.Batch{Unpark: oldest[:1]})) // A retry does this with a superseded letter.
	must(t, park(3, 0))
	must(t, c.Discard(t.Context(), oldest[1:]))
	must(t, park(4, 10))
}

func TestLogins(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a := adminOf(t, s, 0)
	as := func(login string) *Cache { return open(t, "valkey://"+login+s.Addr(), config.Replica{}) }
	a.do("acl setuser open on nopass ~* +@all")
	a.do("acl setuser default >p/" + password)
	must(t, as(":p%2F"+password+"@").SetUp(t.Context()))
	must(t, as("open:@").SetUp(t.Context()))
	wantKind(t, as("").SetUp(t.Context()), health.Stop, "NOAUTH")
	wantKind(t, as(":"+password+"@").SetUp(t.Context()), health.Stop, "WRONGPASS")
	wantKind(t, open(t, "redis://open:@"+s.Addr()+"/16", config.Replica{}).SetUp(t.Context()), health.Stop, "no database 16")

	const grants = "~auditrelay/shop/cache//* ~ad:* " + commandGrants
	for _, less := range []string{"resetkeys ~auditrelay/*", "-mset", "-multi", "-watch"} {
		a.do("acl setuser sink reset on >" + password + " " + grants + " " + less)
		c := as("sink:" + password + "@")
		wantKind(t, c.Check(t.Context()).Err(), health.Stop, grants)
		if made := a.keys("*"); len(made) > 0 {
			t.Errorf("with %s, Check made %q", less, made)
		}
		err := c.Prepare(t.Context(), "ad")
		if err == nil {
			err = c.Write(t.Context(), put(dest.Nowhere, "7"))
		}
		wantKind(t, err, health.Stop, grants)
		if offsets, err := c.Offsets(t.Context()); len(offsets) > 0 || err != nil {
			t.Errorf("with %s, Offsets = %v, %v", less, offsets, err)
		}
		a.do("flushall")
	}
}
