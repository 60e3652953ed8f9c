package sink_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/e2e/rig"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// destination is a server that belongs to one test.
type destination struct {
	url            string
	db             *sql.DB
	crash, restart func() error
}

const chaosPartitions = 4

var (
	seed   = flag.Uint64("seed", 1, "gives the records and the order of the faults")
	rounds = flag.Int("rounds", 1, "how many times to run every fault")
)

// chaos runs two sinks on one topic through every fault in a seeded order, while
// records flow. A table with no key must then hold each committed record exactly
// once, and a mirror the last of each key.
func chaos(t *testing.T, d destination) {
	l := labOn(&rig.Rig{
		T: t, Name: testenv.Name(t), Dir: t.TempDir(), DatabaseURL: d.url, Brokers: testenv.Brokers(t), RegistryURL: testenv.Registry(t),
	}, chaosPartitions)
	_, err := d.db.Exec("CREATE TABLE history (id bigint, n bigint CHECK (n % 1000 <> 999), _partition int, _offset bigint)")
	l.must(err)
	l.sinks(
		fmt.Sprintf(`history: {topics: %s, url: "${DATABASE_URL}", table: history}`, l.topic),
		fmt.Sprintf(`latest: {topics: %s, url: "${DATABASE_URL}", table: latest, mode: mirror}`, l.topic))

	s := &stream{lab: l, random: rand.New(rand.NewPCG(*seed, 2)), history: map[[2]int64]int64{}, latest: map[[2]int64]int64{}}
	flowing, stop := context.WithCancel(t.Context())
	var producer sync.WaitGroup
	defer producer.Wait()
	defer stop()
	s.start(flowing, &producer)

	copies := []*rig.Process{l.Start("run"), l.Start("run")}
	// advance waits until some more of every partition has been stored.
	advance := func() {
		t.Helper()
		goal := s.sent()
		testenv.Eventually(t, "the sink moves on", func() error {
			var n int
			err := d.db.QueryRow(fmt.Sprintf("SELECT count(DISTINCT _partition) FROM history WHERE n > %d", goal)).Scan(&n)
			if err == nil && n < chaosPartitions {
				err = fmt.Errorf("only %d partitions have", n)
			}
			return err
		})
	}
	l.torment(d, copies, advance)
	stop()
	producer.Wait()

	testenv.Eventually(t, "the tables equal the topic", func() error {
		return errors.Join(
			compare(d.db, "SELECT _partition, _offset, coalesce(n, -1) FROM history", s.history),
			compare(d.db, "SELECT id, 0, n FROM latest", s.latest))
	})
	for _, p := range copies {
		p.Stop()
	}
	if parked := len(l.letters("history")); parked != s.refused || parked == 0 {
		t.Errorf("%d are parked, want %d", parked, s.refused)
	}
	t.Logf("%d rows, %d keys, %d parked", len(s.history), len(s.latest), s.refused)
}

// torment runs every fault in a seeded order, and calls advance after each.
func (l *lab) torment(d destination, copies []*rig.Process, advance func()) {
	random := rand.New(rand.NewPCG(*seed, 1))
	// A killed copy holds up its group for a whole session timeout, so most kills
	// are of copies that compete outside the group.
	rival := func() *rig.Process {
		p := l.Start("run", "--once")
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		return p
	}
	faults := []func(victim int){
		func(victim int) { copies[victim].Kill(); copies[victim] = l.Start("run") },
		func(victim int) { // until the group has given its partitions away
			copies[victim].Signal(syscall.SIGSTOP)
			advance()
			copies[victim].Signal(syscall.SIGCONT)
		},
		func(victim int) { copies[victim].Stop(); copies[victim] = l.Start("run") },
		func(int) { l.must(d.crash()); l.must(d.restart()) },
		func(int) {
			for range 5 {
				rival().Kill()
			}
		},
	}
	advance()
	for range *rounds {
		for _, i := range random.Perm(len(faults)) {
			faults[i](random.IntN(len(copies)))
			advance()
		}
	}
}

// stream produces in transactions, and keeps what the tables should hold.
type stream struct {
	*lab
	random *rand.Rand

	mu      sync.Mutex
	n       int64
	history map[[2]int64]int64 // by partition and offset; -1 for a tombstone
	latest  map[[2]int64]int64 // by id
	refused int
}

func (s *stream) sent() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.n
}

func (s *stream) start(ctx context.Context, running *sync.WaitGroup) {
	key := s.avro("key", recordOf("Key", "id", `"long"`))
	value := s.avro("value", recordOf("Value", "n", `"long"`))
	client := s.transactional("stream")
	running.Go(func() {
		for ctx.Err() == nil {
			if err := s.transact(client, key, value); err != nil {
				s.T.Errorf("producing: %v", err)
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
}

func (s *stream) transact(client *kgo.Client, key, value func(any) []byte) error {
	const size = 50
	records, ids, numbers := make([]*kgo.Record, size), make([]int64, size), make([]int64, size)
	s.mu.Lock()
	for i := range records {
		s.n++
		ids[i], numbers[i] = s.random.Int64N(300), s.n
		records[i] = &kgo.Record{Topic: s.topic, Partition: int32(ids[i] % chaosPartitions), Key: key(fields{"id": ids[i]}), Value: value(fields{"n": s.n})}
		if s.random.IntN(10) == 0 {
			records[i].Value, numbers[i] = nil, -1
		}
	}
	s.mu.Unlock()
	commit := s.random.IntN(10) > 0
	err := errors.Join(client.BeginTransaction(), client.ProduceSync(context.Background(), records...).FirstErr(),
		client.EndTransaction(context.Background(), kgo.TransactionEndTry(commit)))
	if err != nil || !commit {
		return err
	}
	for i, r := range records {
		if numbers[i]%1000 == 999 {
			s.refused++
		} else {
			s.history[[2]int64{int64(r.Partition), r.Offset}] = numbers[i]
		}
		if s.latest[[2]int64{ids[i]}] = numbers[i]; r.Value == nil {
			delete(s.latest, [2]int64{ids[i]})
		}
	}
	return nil
}

// compare reads rows of three numbers, of which the first two identify a row.
func compare(db *sql.DB, query string, want map[[2]int64]int64) error {
	rows, err := db.Query(query)
	if err != nil {
		return err
	}
	defer rows.Close()
	missing := maps.Clone(want)
	for rows.Next() {
		var id [2]int64
		var got int64
		if err := rows.Scan(&id[0], &id[1], &got); err != nil {
			return err
		}
		if n, ok := missing[id]; !ok || n != got {
			return fmt.Errorf("%s: row %v with %d is repeated, stale or unknown", query, id, got)
		}
		delete(missing, id)
	}
	if len(missing) > 0 {
		return errors.Join(rows.Err(), fmt.Errorf("%s: %d of %d rows are missing", query, len(missing), len(want)))
	}
	return rows.Err()
}
