package redis

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

// password is in the URLs of these tests, and must be in no error.
const password = "hunter2"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantKind(t *testing.T, err error, kind health.Kind, text string) {
	t.Helper()
	all := fmt.Sprintf("%v; fix: %s", err, health.FixOf(err))
	if err == nil || health.KindOf(err) != kind || !strings.Contains(all, text) || strings.Contains(all, password) {
		t.Errorf("got %s, of kind %v; want kind %v with %q", all, health.KindOf(err), kind, text)
	}
}

func options(url string, settings config.Replica) dest.ReplicaOptions {
	sink := config.Sink{Name: "cache", URL: url, Topics: []string{"ad"}, Replica: settings}
	return dest.ReplicaOptions{Service: &config.Config{Name: "shop"}, Sink: sink}
}

func open(t testing.TB, url string, settings config.Replica) *Cache {
	t.Helper()
	c, err := New(options(url, settings))
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// admin is a client of the default user, who may do anything.
type admin struct {
	*goredis.Client
	t testing.TB
}

func adminOf(t testing.TB, s *testenv.RedisServer, database int) admin {
	client := goredis.NewClient(&goredis.Options{Addr: s.Addr(), DB: database})
	t.Cleanup(func() { client.Close() })
	return admin{client, t}
}

func (a admin) do(command string) {
	a.t.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	must(a.t, a.Do(a.t.Context(), args...).Err())
}

func (a admin) keys(pattern string) []string {
	names, err := a.Keys(a.t.Context(), pattern).Result()
	must(a.t, err)
	return slices.Sorted(slices.Values(names))
}

func put(from int64, id string) dest.Batch {
	return desttest.BatchOf(from, desttest.Put("ad", max(from, 0), id, 1))
}

func wantNext(t *testing.T, c *Cache, next int64) {
	t.Helper()
	if offsets, err := c.Offsets(t.Context()); err != nil || len(offsets) != 1 || offsets[0].Next != next {
		t.Errorf("the offsets are %v, %v; want %d", offsets, err, next)
	}
}

// TestSuite runs as a user who has only the grants of the manual, in a database for each case.
func TestSuite(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t, "--databases", "100")
	adminOf(t, s, 0).do("acl setuser sink on >" + password + " ~auditrelay/* ~t*:* " + commandGrants)
	databases := make(chan int, 99)
	for n := range cap(databases) {
		databases <- n + 1
	}
	desttest.RunReplica(t, func(t *testing.T) desttest.Destination {
		database := <-databases
		a := adminOf(t, s, database)
		return desttest.Destination{
			Open: func(sink string, topics []string) (dest.JSONReplica, error) {
				opts := options(fmt.Sprintf("redis://sink:%s@%s/%d", password, s.Addr(), database), config.Replica{})
				opts.Sink.Name, opts.Sink.Topics = sink, topics
				return New(opts)
			},
			Values: func(topic string) map[string]string {
				values := map[string]string{}
				for _, name := range a.keys(topic + ":*") {
					values[strings.TrimPrefix(name, topic+":")] = a.Get(t.Context(), name).Val()
				}
				return values
			},
			Places: func() []string { return a.keys("*") },
		}
	})
}

func TestManualListsTheGrants(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/cache.md")
	must(t, err)
	if words := strings.Fields(strings.ReplaceAll(string(manual), `\`, "")); !strings.Contains(strings.Join(words, " "), commandGrants) {
		t.Errorf("docs/cache.md lacks %s", commandGrants)
	}
}

func TestStoredFormat(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a, c := adminOf(t, s, 0), open(t, s.URL(), config.Replica{Prefix: "ad:"})
	text, err := os.ReadFile("testdata/v1.json")
	must(t, err)
	var commands [][]any
	must(t, json.Unmarshal(text, &commands))
	for _, command := range commands {
		must(t, a.Do(t.Context(), command...).Err())
	}
	offset := dest.Offset{Topic: "ad", Partition: 2, Next: 12, State: `{"version":1}`}
	letter := dest.Letter{
		ID: 5, At: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Topic: "ad", Partition: 2, Offset: 11,
		Key: []byte("8"), Value: []byte{}, Reason: "is empty", RowKey: []byte("0123456789abcdef"),
	}
	if got, err := c.Offsets(t.Context()); err != nil || !slices.Equal(got, []dest.Offset{offset}) {
		t.Errorf("Offsets = %v, %v", got, err)
	}
	if got, err := c.Letters(t.Context(), 0, 10); err != nil || !reflect.DeepEqual(got, []dest.Letter{letter}) {
		t.Errorf("Letters = %v, %v", got, err)
	}

	a.do("set " + c.keys.letterBytes() + " 1") // The fixture shows that this key may be missing.
	frozen := a.keys("*")
	a.do("flushall")
	b := dest.Batch{Records: put(0, "7").Records, Park: []dest.Letter{letter}, Moves: []dest.Move{{Offset: offset, From: dest.Nowhere}}}
	must(t, c.Write(t.Context(), b))
	if written := a.keys("*"); !slices.Equal(written, frozen) {
		t.Errorf("wrote the keys %q, want %q", written, frozen)
	}

	a.do("hincrby auditrelay/shop/cache/ad:/offsets version 1")
	_, err = c.Offsets(t.Context())
	for _, err := range []error{err, c.SetUp(t.Context()), c.Write(t.Context(), put(dest.Nowhere, "8"))} {
		wantKind(t, err, health.Stop, "upgrade auditrelay")
	}
}

func TestPrefixes(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a := adminOf(t, s, 0)
	a.do("mset ab:other 1 a?:stray x")
	a.do("hset a?:hash field 1")
	a.do("hset a?:7 field 1")
	for prefix, want := range map[string][]string{"a?:": {"7", "stray"}, "a*": {"7"}, "a[b]:": {"7"}, `a\`: {"7"}} {
		c := open(t, s.URL(), config.Replica{Prefix: prefix})
		must(t, c.Write(t.Context(), put(dest.Nowhere, "7"))) // Each prefix has offsets of its own.
		var ids []string
		must(t, c.IDs(t.Context(), "ad", func(id string) error {
			ids = append(ids, id)
			return nil
		}))
		values, err := c.Values(t.Context(), "ad", []string{"7", "hash"})
		must(t, err)
		if slices.Sort(ids); !slices.Equal(ids, want) || string(values[0]) != `{"n":1}` || values[1] != nil {
			t.Errorf("under %s are the IDs %q and the values %q", prefix, ids, values)
		}
	}
	for _, prefix := range []string{"a", "auditrelay", "auditrelay/", "auditrelay/other/"} {
		_, err := New(options(s.URL(), config.Replica{Prefix: prefix}))
		wantKind(t, err, health.Usage, "choose another prefix")
	}
}

// TestInterleaving changes the server between a transaction's checks and its EXEC, from inside Supersede.
func TestInterleaving(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	a, c, other := adminOf(t, s, 0), open(t, s.URL(), config.Replica{}), open(t, s.URL(), config.Replica{})
	elsewhere := put(dest.Nowhere, "9")
	elsewhere.Moves[0].Partition = 1
	elsewhere.Park = []dest.Letter{{Topic: "ad", Partition: 1, RowKey: []byte("another")}}
	for name, test := range map[string]struct {
		meanwhile func()
		want      error
	}{
		"a flush":            {func() { a.do("flushall") }, dest.ErrMoved},
		"the same partition": {func() { must(t, other.Write(t.Context(), put(1, "9"))) }, dest.ErrMoved},
		"another partition":  {func() { must(t, other.Write(t.Context(), elsewhere)) }, nil},
	} {
		a.do("flushall")
		first := put(dest.Nowhere, "7")
		first.Park = []dest.Letter{{Topic: "ad", RowKey: []byte("row")}}
		first.Supersede = func() [][]byte {
			t.Error("row keys were asked for, with nothing parked")
			return nil
		}
		must(t, c.Write(t.Context(), first))
		b, attempts := put(1, "8"), 0
		b.Supersede = func() [][]byte {
			if attempts++; attempts == 1 {
				test.meanwhile()
			}
			return nil
		}
		err := c.Write(t.Context(), b)
		if written := len(a.keys("ad:8")) == 1; !errors.Is(err, test.want) || attempts != 1 || written != (err == nil) {
			t.Errorf("after %s: got %v in %d attempts, and written is %v", name, err, attempts, written)
		}
	}
}

func TestErrorInsideExecLeavesTheOffsets(t *testing.T) {
	t.Parallel()
	s := testenv.Redis(t)
	c := open(t, s.URL(), config.Replica{})
	must(t, c.Write(t.Context(), put(dest.Nowhere, "7")))
	adminOf(t, s, 0).do("set " + c.keys.row([]byte("row")) + " text")
	b := put(1, "8")
	b.Park = []dest.Letter{{Topic: "ad", RowKey: []byte("row")}}
	b.Moves = append(b.Moves, dest.Move{Offset: dest.Offset{Topic: "ad", Partition: 1, Next: 1}, From: dest.Nowhere})
	wantKind(t, c.Write(t.Context(), b), health.Stop, "auditrelay/shop/cache//*")
	wantNext(t, c, 1)
}

// BenchmarkWrite compares batches of values of 500 bytes with a bare pipeline of the same.
func BenchmarkWrite(b *testing.B) {
	s := testenv.Redis(b)
	records := make([]dest.Record, Driver().BatchRecords)
	for i := range records {
		records[i] = dest.Record{Topic: "ad", ID: strconv.Itoa(i), Value: make([]byte, 500)}
	}
	c, a := open(b, s.URL(), config.Replica{}), adminOf(b, s, 0)
	must(b, c.Write(b.Context(), put(dest.Nowhere, "0")))
	b.Run("sink", func(b *testing.B) {
		for b.Loop() {
			must(b, c.Write(b.Context(), desttest.BatchOf(1, records...)))
		}
	})
	b.Run("pipeline", func(b *testing.B) {
		for b.Loop() {
			pipeline := a.Pipeline()
			for _, r := range records {
				pipeline.Set(b.Context(), "ad:"+r.ID, r.Value, 0)
			}
			_, err := pipeline.Exec(b.Context())
			must(b, err)
		}
	})
}
