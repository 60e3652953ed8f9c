package webhook

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/desttest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestContract(t *testing.T) {
	t.Parallel()
	desttest.RunReplica(t, func(t *testing.T) desttest.Destination { return newService(t).destination() })
}

func move(from, next int64) []dest.Move {
	return []dest.Move{{Offset: dest.Offset{Topic: "ad", Next: next, State: "{}"}, From: from}}
}

func adminOf(t *testing.T) *kadm.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.Brokers(t)...))
	must(t, err)
	t.Cleanup(client.Close)
	return kadm.NewClient(client)
}

func TestRetryAfterHoldsBackEveryRequestForAtMostAnHour(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	s := newService(t)
	s.opts.Sink.URL = serve(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Retry-After", "86400")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	w := desttest.NewReplica(t, s.destination()).Replica
	wantError(t, w.Write(t.Context(), dest.Batch{Records: some(1)}), health.Wait, "429")
	err := w.Write(t.Context(), dest.Batch{Records: some(1)})
	_, due, _ := strings.Cut(fmt.Sprint(err), "is due in ")
	if left, _ := time.ParseDuration(due); left < time.Minute || left > time.Hour || requests.Load() != 1 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
	must(t, w.Write(t.Context(), dest.Batch{Moves: move(dest.Nowhere, 0)}))
}

func TestASeekDuringARequestWins(t *testing.T) {
	t.Parallel()
	s := newService(t)
	f := desttest.NewReplica(t, s.destination())
	command := f.Open("orders")
	must(t, f.Replica.Write(t.Context(), dest.Batch{Moves: move(dest.Nowhere, 5)}))
	s.during = func() { _ = command.Write(t.Context(), dest.Batch{Moves: move(dest.Anywhere, 5)}) }
	if err := f.Replica.Write(t.Context(), desttest.BatchOf(5, desttest.Put("ad", 5, "k", 1))); !errors.Is(err, dest.ErrMoved) {
		t.Errorf("got %v", err)
	}
}

// replay returns the ledger of a journal, or of what compaction leaves of it.
func replay(t *testing.T, journal []*kgo.Record, compacted bool) *ledger {
	t.Helper()
	last := map[string]int{}
	for i, r := range journal {
		last[string(r.Key)] = i
	}
	l := newLedger("journal")
	for i, r := range journal {
		if r.Offset = int64(i); !compacted || last[string(r.Key)] == i && r.Value != nil {
			must(t, l.apply(r))
		}
	}
	return l
}

func TestASeekOutlivesALateWriteAndCompaction(t *testing.T) {
	journal := newLedger("").moves(move(dest.Nowhere, 5))
	late := replay(t, journal, false).moves(move(5, 9))
	journal = append(journal, replay(t, journal, false).moves(move(dest.Anywhere, 1))...)
	journal = append(journal, replay(t, journal, false).moves(move(1, 2))...)
	for _, compacted := range []bool{false, true} {
		if got, err := replay(t, append(journal, late...), compacted).offsets(); err != nil || len(got) != 1 || got[0].Next != 2 {
			t.Errorf("compacted %v: got %+v, %v", compacted, got, err)
		}
	}
}

func TestALargeLetterIsKeptWholeAndErasedWhole(t *testing.T) {
	t.Parallel()
	f := desttest.NewReplica(t, newService(t).destination())
	letter := dest.Letter{Topic: "ad", Key: []byte("k"), Value: make([]byte, maxLetterBytes), RowKey: []byte("row")}
	_, _ = rand.Read(letter.Value)
	wantError(t, f.Replica.Write(t.Context(), dest.Batch{Park: []dest.Letter{letter}}), health.Stop, "--partition 0 --offset 1`")
	letter.Value = letter.Value[1:]
	must(t, f.Replica.Write(t.Context(), dest.Batch{Park: []dest.Letter{letter}}))
	other := f.Open("orders")
	if got, err := other.Letters(t.Context(), 0, 9); err != nil || len(got) != 1 || !bytes.Equal(got[0].Value, letter.Value) {
		t.Fatalf("got %d letters, or another value; %v", len(got), err)
	}
	must(t, other.Write(t.Context(), dest.Batch{Supersede: func() [][]byte { return [][]byte{letter.RowKey} }}))
	if n, err := other.Parked(t.Context()); n != 1 || err != nil || len(other.(*webhook).ledger.raw) > 0 {
		t.Errorf("%d are parked, with %d parts; %v", n, len(other.(*webhook).ledger.raw), err)
	}
}

func TestALetterThatLacksAPartDoesNotCount(t *testing.T) {
	journal := newLedger("").parkings([]dest.Letter{{Value: make([]byte, partBytes+1)}}, time.Now())
	if l := replay(t, journal[:2], false); len(l.whole()) > 0 || len(l.page(0, 9)) > 0 {
		t.Error("it counts")
	}
}

func TestParkingIsBounded(t *testing.T) {
	for count, size := range map[int]int{maxLetters: 0, 4: maxLetterBytes} {
		letters, value := make([]dest.Letter, count+1), make([]byte, size)
		l := newLedger("")
		for i := range letters {
			letters[i] = dest.Letter{Offset: int64(i), Value: value}
			if s := storedOf(letters[i]); i < count {
				l.letters[s.key()] = s
			}
		}
		must(t, l.checkRoom(letters[:count], "sink:s")) // These replace what is there.
		wantError(t, l.checkRoom(letters[count:], "sink:s"), health.Stop, "dead-letters drop sink:s")
	}
}

func TestATopicThatIsDeletedOrMadeAgainIsFollowed(t *testing.T) {
	t.Parallel()
	s, admin := newService(t), adminOf(t)
	f := desttest.NewReplica(t, s.destination())
	idle, topic := f.Open("orders"), s.opts.Service.Name+".sink.orders"
	must(t, idle.Write(t.Context(), dest.Batch{Moves: move(dest.Nowhere, 5)}))
	_, err := admin.DeleteTopic(t.Context(), topic)
	must(t, err)
	testenv.Eventually(t, "the sink can start afresh", func() error {
		if offsets, err := f.Replica.Offsets(t.Context()); err != nil || len(offsets) > 0 {
			return fmt.Errorf("it has %v: %w", offsets, err)
		}
		return f.Replica.Write(t.Context(), dest.Batch{Moves: move(dest.Nowhere, 0)})
	})
	must(t, idle.Write(t.Context(), dest.Batch{Moves: move(0, 1)}))
}

func TestATopicThatIsNotCompactedOrMayNotBeMadeStops(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.opts.Service.Kafka.Topics.Create = false
	w, err := open(s.opts)
	must(t, err)
	defer w.Close()
	wantError(t, w.SetUp(t.Context()), health.Stop, "kafka print")
	wantError(t, w.Check(t.Context()).Err(), health.Stop, "kafka print")
	testenv.CreateTopics(t, adminOf(t), 1, nil, s.opts.Service.Name+".sink.s")
	wantError(t, w.SetUp(t.Context()), health.Stop, "cleanup.policy=compact")
}

// The fixture has a record on each line, as its key and its value. It may never change.
func TestFormat1(t *testing.T) {
	text, err := os.ReadFile("testdata/format1.txt")
	must(t, err)
	var journal []*kgo.Record
	for line := range bytes.Lines(text) {
		key, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		journal = append(journal, &kgo.Record{Key: key, Value: value})
	}
	l, at := replay(t, journal, false), time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := []dest.Letter{
		{ID: 2, At: at, Topic: "ad", Offset: 3, Reason: dest.ErasedReason, Superseded: true},
		{ID: 5, At: at, Topic: "ad", Offset: 4, Key: []byte("7"), Value: []byte(`{"n":1}`), Reason: "no", RowKey: []byte("0123456789abcdef")},
	}
	if got := l.page(0, 9); !reflect.DeepEqual(got, want) {
		t.Errorf("the letters are %+v", got)
	}
	if got, err := l.offsets(); err != nil || len(got) != 1 || got[0] != move(0, 5)[0].Offset {
		t.Errorf("the offsets are %+v, %v", got, err)
	}
	for i, r := range append(l.parkings(want[1:], at), l.moves(move(5, 5))...) {
		if frozen := journal[4+i]; !bytes.Equal(r.Key, frozen.Key) || !bytes.Equal(r.Value, frozen.Value) {
			t.Errorf("it now writes %s %s", r.Key, r.Value)
		}
	}
	for _, key := range []string{"letter/ad/0/1", "seek/ad/0", "novel/ad", "offset/ad/0/"} {
		l := newLedger("")
		err := l.apply(&kgo.Record{Key: []byte(key), Value: []byte(`{"version":2,"data":[]}`)})
		if err == nil {
			_, err = l.offsets()
		}
		wantError(t, err, health.Stop, "newer auditrelay")
	}
}
