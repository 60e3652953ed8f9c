package desttest

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
)

// letterAt returns a letter whose row key is that of its offset.
func letterAt(topic string, offset int) dest.Letter {
	return dest.Letter{
		Topic: topic, Offset: int64(offset), Key: []byte("ann"), Value: []byte("ill"), Reason: "is ill", RowKey: rowKey(offset),
	}
}

func rowKeys(rows ...int) func() [][]byte {
	return func() (keys [][]byte) {
		for _, n := range rows {
			keys = append(keys, rowKey(n))
		}
		return keys
	}
}

// park writes letters as a sink does, with a move, and returns all that are stored.
func (f *ReplicaFixture) park(from int64, letters ...dest.Letter) []dest.Letter {
	f.Helper()
	f.write(dest.Batch{Park: slices.Clone(letters), Moves: []dest.Move{move(f.A, 0, from, 100)}})
	stored, err := f.Replica.Letters(f.Context(), 0, 100)
	f.Must(err)
	return stored
}

// wantLetters checks all of a sink's letters, and returns them with their IDs.
func (f *ReplicaFixture) wantLetters(replica dest.Replica, want ...dest.Letter) []dest.Letter {
	f.Helper()
	got, err := replica.Letters(f.Context(), 0, 100)
	f.Must(err)
	if len(got) != len(want) {
		f.Fatalf("got %d letters, want %d: %+.60v", len(got), len(want), got)
	}
	var lastID int64
	for i, letter := range want {
		letter.ID, letter.At = got[i].ID, got[i].At
		if !reflect.DeepEqual(got[i], letter) || letter.ID <= lastID || time.Since(letter.At).Abs() > 20*time.Minute {
			f.Errorf("letter %d:\n got %.300s\nwant %.300s", i, describe(got[i]), describe(letter))
		}
		lastID = letter.ID
	}
	if n, err := replica.Parked(f.Context()); n != int64(len(want)) || err != nil {
		f.Errorf("Parked = %d, %v, want %d", n, err, len(want))
	}
	return got
}

func describe(l dest.Letter) string {
	return fmt.Sprintf("%d at %v: %s/%d/%d superseded %v, row %x, key %#v, reason %.40q, value %#v",
		l.ID, l.At, l.Topic, l.Partition, l.Offset, l.Superseded, l.RowKey, l.Key, l.Reason, l.Value)
}

func replicaKeepsLetters(f *ReplicaFixture) {
	want := []dest.Letter{
		{Topic: f.A, Partition: 2, Offset: 1<<60 + 1, Key: []byte{}, Reason: "żółć 🙂 '\"\n", RowKey: rowKey(1)},
		{Topic: f.A, Key: []byte{0, 255}, Value: bytes.Repeat([]byte{0, '\\', 255}, 100_000), Reason: strings.Repeat("x", 2000)},
		{Topic: f.B, Value: []byte{}, Reason: "at the same offset of another topic"},
		letterAt(f.A, 1).Erased(),
	}
	for n := range 8 { // IDs of two digits sort otherwise as text.
		want = append(want, letterAt(f.A, 2+n))
	}
	f.park(dest.Nowhere, want[:3]...)
	f.park(100, want[3:]...)
	other := f.Open("orders")
	var after int64
	for page := range slices.Chunk(f.wantLetters(other, want...), 5) {
		got, err := other.Letters(f.Context(), after, 5)
		f.Must(err)
		if !slices.EqualFunc(got, page, func(a, b dest.Letter) bool { return a.ID == b.ID }) {
			f.Fatalf("the page after %d has %d letters, or the wrong ones", after, len(got))
		}
		after = got[len(got)-1].ID
	}
	if got, err := other.Letters(f.Context(), after, 5); len(got) > 0 || err != nil {
		f.Errorf("after the last letter come %d more, and %v", len(got), err)
	}
}

func letterReplacesItsOffset(f *ReplicaFixture) {
	before := f.park(dest.Nowhere, letterAt(f.A, 1), letterAt(f.A, 2))
	again := letterAt(f.A, 1)
	again.Reason, again.RowKey = "is still ill", rowKey(7)
	f.park(100, again)
	f.wantMoved("a letter that was replaced", dest.Batch{Unpark: before[:1]})
	f.write(dest.Batch{Supersede: rowKeys(1), Moves: []dest.Move{move(f.A, 0, 100, 101)}})
	f.wantLetters(f.Replica, before[1], again)

	// A batch that is read again supersedes the letter that it parks anew.
	f.write(dest.Batch{Supersede: rowKeys(7), Park: []dest.Letter{again}, Moves: []dest.Move{move(f.A, 0, 101, 102)}})
	f.wantLetters(f.Replica, before[1], again)
}

func lettersAreSuperseded(f *ReplicaFixture) {
	// The instance that supersedes has written before, and has not seen the letters being parked.
	other := f.Open("orders")
	f.Must(other.Write(f.Context(), dest.Batch{Supersede: rowKeys(1), Moves: []dest.Move{move(f.A, 0, dest.Nowhere, 1)}}))
	sameRow, noRow := letterAt(f.A, 3), letterAt(f.A, 4)
	sameRow.RowKey, noRow.RowKey = rowKey(1), nil
	before := f.park(1, letterAt(f.A, 1), letterAt(f.A, 2), sameRow, noRow)
	f.wantMoved("a stale offset", dest.Batch{Supersede: rowKeys(2), Moves: []dest.Move{move(f.A, 0, 99, 101)}})

	rows := []int{1, 1}
	for n := range 2000 {
		rows = append(rows, 10+n)
	}
	b := BatchOf(100, Put(f.A, 100, "x", 2))
	b.Supersede = rowKeys(rows...)
	f.Must(other.Write(f.Context(), b))
	after := f.wantLetters(f.Replica, before[0].Erased(), before[1], before[2].Erased(), before[3])
	if after[0].ID != before[0].ID || !after[0].At.Equal(before[0].At) {
		f.Errorf("erasing has changed a letter's ID or time: %s", describe(after[0]))
	}
	f.wantMoved("a superseded letter", dest.Batch{Records: []dest.Record{Put(f.A, 1, "x", 1)}, Unpark: before[:1]})
	f.WantValues(f.A, map[string]int{"x": 2})
	f.write(dest.Batch{Unpark: after[:1]})
	f.wantLetters(f.Replica, after[1:]...)
}

func letterIsUnparkedOnce(f *ReplicaFixture) {
	letters := f.park(dest.Nowhere, letterAt(f.A, 1), letterAt(f.A, 2))
	f.write(dest.Batch{Records: []dest.Record{Put(f.A, 2, "x", 1)}, Unpark: letters[1:]})
	f.wantMoved("a letter that is gone", dest.Batch{Records: []dest.Record{Put(f.A, 2, "x", 2)}, Unpark: letters[1:]})
	f.wantMoved("one letter of two that is gone", dest.Batch{Unpark: letters})
	f.WantValues(f.A, map[string]int{"x": 1})
	f.wantOffsets(f.Replica, move(f.A, 0, 0, 100))

	f.write(dest.Batch{Supersede: rowKeys(2), Park: []dest.Letter{letterAt(f.A, 3)}, Moves: []dest.Move{move(f.A, 0, 100, 101)}})
	if now := f.wantLetters(f.Replica, letters[0], letterAt(f.A, 3)); now[1].ID <= letters[1].ID {
		f.Errorf("the ID %d has come after %d", now[1].ID, letters[1].ID)
	}
}

func lettersAreDiscarded(f *ReplicaFixture) {
	read := f.park(dest.Nowhere, letterAt(f.A, 1), letterAt(f.A, 2), letterAt(f.A, 3), letterAt(f.A, 4).Erased(), letterAt(f.A, 5))
	f.write(dest.Batch{Unpark: read[:1]})
	f.write(dest.Batch{Supersede: rowKeys(2), Moves: []dest.Move{move(f.A, 0, 100, 101)}})
	var bare []dest.Letter
	for _, l := range read[:4] {
		bare = append(bare, dest.Letter{ID: l.ID, Superseded: l.Superseded})
	}
	other := f.Open("orders")
	f.Must(other.Discard(f.Context(), nil))
	f.Must(other.Discard(f.Context(), bare))
	f.write(dest.Batch{Supersede: rowKeys(3), Moves: []dest.Move{move(f.A, 0, 101, 102)}})
	f.wantLetters(f.Replica, read[1].Erased(), read[4])
}
