package desttest

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func replicaOffsetsAreConditional(f *ReplicaFixture) {
	f.Must(f.Replica.Check(f.Context()).Err())
	f.wantOffsets(f.Replica)
	f.write(dest.Batch{})
	first := []dest.Move{move(f.A, 0, dest.Nowhere, 7), move(f.A, 11, dest.Nowhere, 0), move(f.B, 0, dest.Nowhere, 5)}
	f.write(moving(first...))
	for what, moves := range map[string][]dest.Move{
		"starting twice":             {move(f.A, 0, dest.Nowhere, 9)},
		"starting twice at 0":        {move(f.A, 11, dest.Nowhere, 9)},
		"one stale offset of two":    {move(f.A, 0, 7, 9), move(f.B, 0, 4, 9)},
		"an offset that is gone":     {move(f.A, 0, 7, 9), move(f.A, 1, 0, 9)},
		"anywhere, with none stored": {move(f.A, 0, 7, 9), move(f.A, 1, dest.Anywhere, 9)},
	} {
		f.wantMoved(what, dest.Batch{Records: []dest.Record{Put(f.A, 8, "x", 1)}, Park: []dest.Letter{letterAt(f.A, 7)}, Moves: moves})
	}
	f.wantOffsets(f.Replica, first...)
	f.WantValues(f.A, nil)
	f.wantLetters(f.Replica)

	noted, far, back := move(f.A, 0, 7, 7), move(f.A, 11, 0, 1<<60+1), move(f.B, 0, dest.Anywhere, 3)
	noted.State = `{"note":"` + strings.Repeat("ż", 1000) + `"}`
	f.write(moving(noted, far, back))
	f.wantOffsets(f.Open("orders"), noted, far, back)
}

func instancesSharePartitions(f *ReplicaFixture) {
	const rounds = 5
	var instances sync.WaitGroup
	var ends []dest.Move
	want := map[string]int{}
	for partition := range int32(3) {
		replica, id := f.Open("orders"), strconv.Itoa(int(partition))
		f.Must(replica.Write(f.Context(), moving(move(f.A, partition, dest.Nowhere, 0))))
		ends = append(ends, move(f.A, partition, 0, rounds))
		want[id] = rounds - 1
		instances.Go(func() {
			for n := range rounds {
				r := Put(f.A, int64(n), id, n)
				r.Partition = partition
				if err := replica.Write(f.Context(), BatchOf(int64(n), r)); err != nil {
					f.Errorf("partition %d, offset %d: %v", partition, n, err)
					return
				}
			}
		})
	}
	instances.Wait()
	f.wantOffsets(f.Replica, ends...)
	f.wantMoved("a former owner", BatchOf(1, Put(f.A, 1, "0", 1)))
	f.WantValues(f.A, want)
}

func sinksAreApart(f *ReplicaFixture) {
	ours, theirs := move(f.A, 0, dest.Nowhere, 5), move(f.A, 0, dest.Nowhere, 9)
	letter := letterAt(f.A, 1)
	f.write(dest.Batch{Park: []dest.Letter{letter}, Moves: []dest.Move{ours}})
	for _, name := range []string{"Orders", "orders-2"} {
		other := f.Open(name)
		f.wantOffsets(other)
		f.wantLetters(other)
		f.Must(other.Write(f.Context(), dest.Batch{Supersede: rowKeys(1), Park: []dest.Letter{letter}, Moves: []dest.Move{theirs}}))
		f.wantOffsets(other, theirs)
		f.Must(other.Discard(f.Context(), f.wantLetters(other, letter)))
	}
	f.wantOffsets(f.Replica, ours)
	f.wantLetters(f.Replica, letter)
}

func recordsAreAppliedInOrder(f *ReplicaFixture) {
	f.claim(f.A)
	f.claim(f.B)
	f.write(BatchOf(0, Put(f.A, 0, "old", 1), Put(f.A, 1, "kept", 1)))
	f.write(dest.Batch{
		Records: []dest.Record{
			Put(f.A, 2, "twice", 1), Put(f.A, 3, "twice", 2),
			Put(f.A, 4, "brief", 1), Tombstone(f.A, 5, "brief"),
			Tombstone(f.A, 6, "old"), Tombstone(f.A, 7, "never"),
			Put(f.A, 8, "back", 1), Tombstone(f.A, 9, "back"), Put(f.A, 10, "back", 3),
			Put(f.B, 0, "twice", 7), Tombstone(f.B, 1, "kept"),
		},
		Moves: []dest.Move{move(f.A, 0, 2, 11), move(f.B, 0, 0, 2)},
	})
	f.WantValues(f.A, map[string]int{"kept": 1, "twice": 2, "back": 3})
	f.WantValues(f.B, map[string]int{"twice": 7})
}

// repeatIsHarmless writes what a write that failed before its offsets would leave, and then the whole batch.
func repeatIsHarmless(f *ReplicaFixture) {
	f.claim(f.A)
	b := BatchOf(0, Put(f.A, 0, "x", 1), Put(f.A, 1, "x", 2), Put(f.A, 2, "y", 1), Tombstone(f.A, 3, "y"))
	b.Park = []dest.Letter{letterAt(f.A, 4)}
	b.Moves[0].Next = 5
	f.write(dest.Batch{Records: b.Records, Park: b.Park, Moves: []dest.Move{move(f.A, 0, 0, 0)}})
	f.write(b)
	f.wantMoved("a batch that is stored", b)
	f.WantValues(f.A, map[string]int{"x": 2})
	f.wantLetters(f.Replica, b.Park...)
	f.wantOffsets(f.Replica, b.Moves...)
}

func rewindWritesOlderValues(f *ReplicaFixture) {
	f.claim(f.A)
	older := BatchOf(0, Put(f.A, 0, "x", 1), Put(f.A, 1, "y", 1))
	newer := BatchOf(2, Put(f.A, 2, "x", 2), Tombstone(f.A, 3, "y"))
	f.write(older)
	f.write(newer)
	f.Must(f.Open("orders").Write(f.Context(), moving(move(f.A, 0, dest.Anywhere, 0))))
	f.wantOffsets(f.Replica, move(f.A, 0, 0, 0))
	f.write(older)
	f.WantValues(f.A, map[string]int{"x": 1, "y": 1})
	f.write(newer)
	f.WantValues(f.A, map[string]int{"x": 2})
}

var awkwardIDs = []string{
	"a b", " a", "a", "A", `"quoted"`, "it's", "a/b", "../..", `back\slash`, "line\r\nbreak", "*", "?", "[a]", "{a}", "%", "%2F", "a+b",
	"a#b&c=d", "a:b", "a,b", "_search", "żółć 🙂", strings.Repeat("long", 100),
}

func idsStayText(f *ReplicaFixture) {
	f.claim(f.A)
	want := map[string]int{}
	var puts, deletes []dest.Record
	for n, id := range awkwardIDs {
		want[id] = n
		puts = append(puts, Put(f.A, int64(n), id, n))
		deletes = append(deletes, Tombstone(f.A, int64(len(awkwardIDs)+n), id))
	}
	f.write(BatchOf(0, puts...))
	f.WantValues(f.A, want)
	f.wantReadBack(f.A, want)
	f.write(BatchOf(int64(len(puts)), deletes...))
	f.WantValues(f.A, nil)
}

func refusalLeavesOffsets(f *ReplicaFixture) {
	f.claim(f.A)
	f.write(BatchOf(0, Put(f.A, 0, "x", 1)))
	b := BatchOf(1, Put(f.A, 1, "x", 2), Put(f.A, 2, "bad", 1), Put(f.A, 3, "y", 3))
	if f.to.Refused != "" {
		b.Records[1].Value = []byte(f.to.Refused)
		err := f.Replica.Write(f.Context(), b)
		if err == nil || health.KindOf(err) != health.Park {
			f.Fatalf("got %v, want a Park error", err)
		}
		if refusals, ok := errors.AsType[dest.Refusals](err); ok && (len(refusals) != 1 || refusals[1] == nil) {
			f.Errorf("refused %v, want only record 1", slices.Collect(maps.Keys(refusals)))
		}
		f.wantOffsets(f.Replica, move(f.A, 0, 0, 1))
	}
	b.Records = slices.Delete(b.Records, 1, 2)
	b.Park = []dest.Letter{letterAt(f.A, 2)}
	f.write(b)
	f.WantValues(f.A, map[string]int{"x": 2, "y": 3})
	f.wantLetters(f.Replica, b.Park...)
}

// wantReadBack checks what a dest.Readable says of a topic. It asks nothing of any other replica.
func (f *ReplicaFixture) wantReadBack(topic string, want map[string]int) {
	f.Helper()
	readable, ok := f.Replica.(dest.Readable)
	if !ok {
		return
	}
	ids := slices.Sorted(maps.Keys(want))
	var listed []string
	f.Must(readable.IDs(f.Context(), topic, func(id string) error {
		listed = append(listed, id)
		return nil
	}))
	slices.Sort(listed)
	if listed = slices.Compact(listed); !slices.Equal(listed, ids) {
		f.Errorf("IDs gave %d, want %d: %q", len(listed), len(ids), listed[:min(len(listed), 30)])
	}
	values, err := readable.Values(f.Context(), topic, append([]string{"absent"}, ids...))
	f.Must(err)
	if len(values) != len(ids)+1 || values[0] != nil {
		f.Fatalf("got %d values for %d IDs, or one for an ID that is absent", len(values), len(ids)+1)
	}
	for i, id := range ids {
		if got := string(values[i+1]); got != numbered(want[id]) {
			f.Fatalf("the value of %q is %q, want %s", id, got, numbered(want[id]))
		}
	}
}

func valuesAreReadBack(f *ReplicaFixture) {
	f.claim(f.A)
	f.claim(f.B)
	want := map[string]int{}
	var records []dest.Record
	for n := range 2500 { // This is several pages of IDs.
		want[strconv.Itoa(n)] = n
		records = append(records, Put(f.A, int64(n), strconv.Itoa(n), n))
	}
	for some := range slices.Chunk(records, 500) {
		f.write(BatchOf(some[0].Offset, some...))
	}
	f.write(BatchOf(0, Put(f.B, 0, "other", 1)))
	f.WantValues(f.A, want)
	f.wantReadBack(f.A, want)

	readable, ok := f.Replica.(dest.Readable)
	if !ok {
		return
	}
	enough := errors.New("enough")
	if err := readable.IDs(f.Context(), f.A, func(string) error { return enough }); !errors.Is(err, enough) {
		f.Errorf("IDs returned %v, and not the error of its callback", err)
	}
	if values, err := readable.Values(f.Context(), f.A, nil); len(values) > 0 || err != nil {
		f.Errorf("with no IDs, Values = %q, %v", values, err)
	}

	before, absent := slices.Sorted(slices.Values(f.to.Places())), f.A+"bsent"
	f.Replica = f.connect("reader", absent)
	_, err := f.Replica.IsSetUp(f.Context())
	f.Must(err)
	f.Must(f.Replica.Check(f.Context()).Err())
	f.wantReadBack(absent, nil)
	if after := slices.Sorted(slices.Values(f.to.Places())); !slices.Equal(after, before) {
		f.Errorf("reading has changed the destination, from %d places to %d", len(before), len(after))
	}
}

func repairReplacesValues(f *ReplicaFixture) {
	f.claim(f.A)
	f.write(BatchOf(0, Put(f.A, 0, "lost", 1), Put(f.A, 5, "stale", 9), Put(f.A, 6, "extra", 9)))
	f.write(BatchOf(7, Put(f.A, 7, "gone", 9), Tombstone(f.A, 8, "lost")))
	want := map[string]int{"stale": 9, "extra": 9, "gone": 9}
	if _, ok := f.Replica.(dest.Readable); ok { // Nothing else is repaired.
		repair := dest.Batch{
			Records: []dest.Record{Put(f.A, 0, "lost", 1), Put(f.A, 1, "stale", 2), Tombstone(f.A, 2, "gone"), {Topic: f.A, ID: "extra"}},
			Moves:   []dest.Move{move(f.A, 0, 8, 8)},
			Repair:  true,
		}
		f.wantMoved("a repair that the sink has overtaken", repair)
		f.WantValues(f.A, want)
		repair.Moves = []dest.Move{move(f.A, 0, 9, 9)}
		f.Must(f.Open("orders").Write(f.Context(), repair))
		want = map[string]int{"lost": 1, "stale": 2}
	}
	f.WantValues(f.A, want)
	f.write(BatchOf(9, Put(f.A, 9, "stale", 3), Put(f.A, 10, "extra", 4)))
	want["stale"], want["extra"] = 3, 4
	f.WantValues(f.A, want)
}
