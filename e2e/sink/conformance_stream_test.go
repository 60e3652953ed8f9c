package sink_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// itemKey is the key of a stream's records. Its id picks the partition.
type itemKey struct {
	id  int64
	tag string
}

// String is the ID that the manual promises.
func (k itemKey) String() string {
	return fmt.Sprintf("id=%d,tag=%s", k.id, strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(k.tag))
}

func plainKey(id int64) itemKey { return itemKey{id, "x"} }

// plainKeys returns the keys from first up to end.
func plainKeys(first, end int64) (keys []itemKey) {
	for id := first; id < end; id++ {
		keys = append(keys, plainKey(id))
	}
	return keys
}

// change gives a key the value {"n": n}, or deletes it.
type change struct {
	itemKey
	n int64
}

const tombstone = -1

func valueOf(n int64) string { return fmt.Sprintf(`{"n":%d}`, n) }

// contents is the JSON of each key, by its ID.
type contents map[string]string

func (c contents) differsFrom(want contents) error {
	for id, value := range want {
		if c[id] != value {
			return fmt.Errorf("%q is %q, want %q (%d keys, want %d)", id, c[id], value, len(c), len(want))
		}
	}
	for id := range c {
		if want[id] == "" {
			return fmt.Errorf("%q is extra, with %s", id, c[id])
		}
	}
	return nil
}

const streamPartitions = 4

// stream produces in transactions, and keeps what a destination should hold.
type stream struct {
	*lab
	client     *kgo.Client
	random     *rand.Rand
	key, value func(any) []byte

	mu      sync.Mutex
	n       int64              // the last that flow has sent
	history map[[2]int64]int64 // the n of each committed record, by partition and offset
	latest  contents
}

func newStream(l *lab) *stream {
	return &stream{
		lab: l, client: l.transactional("stream"), random: rand.New(rand.NewPCG(*seed, 2)),
		key:     l.avro("key", recordOf("Key", "id", `"long"`, "tag", `"string"`)),
		value:   l.avro("value", recordOf("Value", "n", `"long"`)),
		history: map[[2]int64]int64{}, latest: contents{},
	}
}

// recordFor takes a value as record does.
func (s *stream) recordFor(k itemKey, value any) *kgo.Record {
	return to(s.topic, in(int32(k.id%streamPartitions), record(s.key(fields{"id": k.id, "tag": k.tag}), value)))
}

// transact produces changes in one transaction, and returns their records.
func (s *stream) transact(end kgo.TransactionEndTry, changes ...change) ([]*kgo.Record, error) {
	records := make([]*kgo.Record, len(changes))
	for i, c := range changes {
		records[i] = s.recordFor(c.itemKey, nil)
		if c.n != tombstone {
			records[i].Value = s.value(fields{"n": c.n})
		}
	}
	ctx := context.Background()
	err := errors.Join(s.client.BeginTransaction(), s.client.ProduceSync(ctx, records...).FirstErr(), s.client.EndTransaction(ctx, end))
	if err != nil || end == kgo.TryAbort {
		return records, err
	}
	for i, c := range changes {
		s.expect(c, records[i])
	}
	return records, nil
}

// commit returns once readers can see the records, since the broker writes a transaction's markers after it has answered.
func (s *stream) commit(changes ...change) []*kgo.Record {
	s.T.Helper()
	records, err := s.transact(kgo.TryCommit, changes...)
	s.must(err)
	testenv.Eventually(s.T, "the transaction is visible", func() error {
		stable, err := kadm.NewClient(s.client).ListCommittedOffsets(s.T.Context(), s.topic)
		if slices.ContainsFunc(records, func(r *kgo.Record) bool { return r.Offset >= stable[s.topic][r.Partition].Offset }) {
			return errors.Join(err, errors.New("not yet"))
		}
		return nil
	})
	return records
}

// fill gives some keys the value 1.
func (s *stream) fill(keys ...itemKey) {
	s.T.Helper()
	var changes []change
	for _, k := range keys {
		changes = append(changes, change{k, 1})
	}
	s.commit(changes...)
}

// expect notes that the destination is to get a change.
func (s *stream) expect(c change, from *kgo.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history[[2]int64{int64(from.Partition), from.Offset}] = c.n
	s.latest[c.String()] = valueOf(c.n)
	if c.n == tombstone {
		delete(s.latest, c.String())
	}
}

func (s *stream) wanted() contents {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.latest)
}

func (s *stream) sent() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.n
}

// flow commits or aborts transactions of a size until it is stopped. A tenth of them are aborted, and a
// tenth of their records are tombstones. The values count up, and keyFor picks the key of each.
func (s *stream) flow(size int, pause time.Duration, keyFor func(n int64) itemKey) (stop func()) {
	return s.repeat(pause, func() error {
		n, changes := s.sent(), make([]change, size)
		for i := range changes {
			n++
			changes[i] = change{keyFor(n), n}
			if s.random.IntN(10) == 0 {
				changes[i].n = tombstone
			}
		}
		_, err := s.transact(s.random.IntN(10) > 0, changes...)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.n = n
		return err
	})
}

// repeat calls step in the background, once at least, until it fails or is stopped.
func (l *lab) repeat(pause time.Duration, step func() error) (stop func()) {
	ctx, cancel := context.WithCancel(l.T.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for stopped := false; !stopped; stopped = ctx.Err() != nil {
			if err := step(); err != nil {
				l.T.Error(err)
				return
			}
			time.Sleep(pause)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	l.T.Cleanup(stop)
	return stop
}
