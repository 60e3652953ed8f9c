package desttest

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func move(topic string, partition int32, from, next int64) dest.Move {
	return dest.Move{Offset: dest.Offset{Topic: topic, Partition: partition, Next: next, State: "{}"}, From: from}
}

// load moves offsets and appends one number to table t.
func (f *Fixture) load(db dest.Database, table *dest.Table, n int64, moves ...dest.Move) error {
	return db.Write(f.Context(), func(tx dest.Tx) error {
		if err := tx.Advance(f.Context(), moves); err != nil {
			return err
		}
		return tx.Append(f.Context(), table, Rows(table.Columns, []string{strconv.FormatInt(n, 10)}))
	})
}

func (f *Fixture) numbers() *dest.Table {
	f.Exec("CREATE TABLE t (n int CHECK (n >= 0))")
	return f.Table("t")
}

func offsetsAreConditional(f *Fixture) {
	table := f.numbers()
	f.Must(f.load(f.DB, table, 1, move("A", 0, dest.Nowhere, 7), move("a", 0, dest.Nowhere, 5)))
	f.wantErr("starting twice", f.load(f.DB, table, 2, move("a", 0, dest.Nowhere, 5)), dest.ErrMoved)
	f.wantErr("one stale offset of two", f.load(f.DB, table, 3, move("A", 0, 7, 9), move("a", 0, 4, 9)), dest.ErrMoved)
	f.wantErr("an offset that is gone", f.load(f.DB, table, 4, move("a", 1, 4, 9)), dest.ErrMoved)
	f.WantPark("a bad row", f.load(f.DB, table, -5, move("a", 0, 5, 9)))
	f.Must(f.load(f.DB, table, 6, move("A", 0, 7, 7)))
	f.Must(f.load(f.DB, table, 6, move("A", 0, dest.Anywhere, 3)))
	far := move("a", 0, 5, 1<<40)
	far.State = `"` + strings.Repeat("ż", 40_000) + `"`
	f.Must(f.load(f.DB, table, 7, far))
	f.Must(f.load(f.Open("Orders"), table, 8, move("a", 0, dest.Nowhere, 1)))

	f.Want("SELECT n FROM t", "1", "6", "6", "7", "8")
	got, err := f.DB.Offsets(f.Context())
	f.Must(err)
	if len(got) != 2 || !slices.Contains(got, far.Offset) || !slices.Contains(got, move("A", 0, 7, 3).Offset) {
		f.Errorf("stored %.40v", got)
	}
}

func oneOfSeveralWritersWins(f *Fixture) {
	const rounds = 20
	table := f.numbers()
	var writers sync.WaitGroup
	for range 3 {
		db := f.Open("orders")
		writers.Go(func() {
			for from := dest.Nowhere; from < rounds-1 && f.Context().Err() == nil; {
				switch err := f.load(db, table, from+1, move("a", 0, from, from+1)); {
				case err == nil || errors.Is(err, dest.ErrMoved):
					from++
				case health.KindOf(err) != health.Wait:
					f.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	f.Want("SELECT count(*), count(DISTINCT n) FROM t", "20|20")
}

// frozenWriterLosesItsLocks stops a writer in the middle of sending its rows.
func frozenWriterLosesItsLocks(f *Fixture) {
	table := f.numbers()
	f.Must(f.load(f.DB, table, 0, move("a", 0, dest.Nowhere, 1)))
	frozen, thawed, outcome := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	freeze, thaw := sync.OnceFunc(func() { close(frozen); <-thawed }), sync.OnceFunc(func() { close(thawed) })
	defer thaw()
	stale := f.Open("orders")
	go func() {
		outcome <- stale.Write(f.Context(), func(tx dest.Tx) error {
			if err := tx.Advance(f.Context(), []dest.Move{move("a", 0, 1, 2)}); err != nil {
				return err
			}
			return tx.Append(f.Context(), table, dest.Rows{Columns: table.Columns, Len: 50_000, Row: func(i int) [][]byte {
				if i == 49_999 {
					freeze()
				}
				return [][]byte{[]byte("1")}
			}})
		})
	}()
	select {
	case <-frozen:
	case err := <-outcome:
		f.Fatalf("the writer ended before it froze: %v", err)
	}
	testenv.Eventually(f, "the successor's write", func() error { return f.load(f.DB, table, 2, move("a", 0, 1, 2)) })
	if len(outcome) > 0 {
		f.Error("Write returned while its rows were still being read")
	}
	thaw()
	if err := <-outcome; err == nil || health.KindOf(err) != health.Wait {
		f.Errorf("the writer that woke got %v, want a Wait error", err)
	}
	f.Want("SELECT n FROM t", "0", "2")
}

func rowKey(n int) []byte {
	return append(bytes.Repeat([]byte{0}, dest.RowKeySize-2), byte(n>>8), byte(n))
}

func (f *Fixture) park(db dest.Database, letters ...dest.Letter) []dest.Letter {
	f.Helper()
	f.Must(db.Write(f.Context(), func(tx dest.Tx) error { return tx.Park(f.Context(), letters) }))
	stored, err := db.Letters(f.Context(), 0, 100)
	f.Must(err)
	return stored
}

func lettersAreKept(f *Fixture) {
	f.park(f.Open("other"), dest.Letter{Topic: "a", Reason: "not ours"})
	want := []dest.Letter{
		{Topic: "a", Partition: 2, Offset: 1 << 40, Key: []byte{}, Reason: "żółć 🙂 '", RowKey: rowKey(1), Superseded: true},
		{Topic: "a", Key: []byte{0, 255}, Value: bytes.Repeat([]byte{0, '\\', 255}, 400_000), Reason: strings.Repeat("x", 2000)},
		{Topic: "a", Value: []byte{}, Reason: "at the same position"},
	}
	got := f.park(f.DB, want...)
	if len(got) != len(want) {
		f.Fatalf("got %d letters", len(got))
	}
	for i, letter := range got {
		if want[i].ID, want[i].At = letter.ID, letter.At; !reflect.DeepEqual(letter, want[i]) || time.Since(letter.At).Abs() > 20*time.Minute {
			f.Errorf("letter %d came back as %.60v", i, letter)
		}
	}
	page, err := f.DB.Letters(f.Context(), got[0].ID, 1)
	if f.Must(err); len(page) != 1 || page[0].ID != got[1].ID {
		f.Errorf("the second page has %d letters, or the wrong one", len(page))
	}
	if n, err := f.DB.Parked(f.Context()); n != 3 || err != nil {
		f.Errorf("Parked = %d, %v", n, err)
	}
}

func supersededLetterIsNotUnparked(f *Fixture) {
	supersede := func(keys func() [][]byte) {
		f.Must(f.DB.Write(f.Context(), func(tx dest.Tx) error { return tx.Supersede(f.Context(), keys) }))
	}
	unpark := func(db dest.Database, letter dest.Letter) error {
		return db.Write(f.Context(), func(tx dest.Tx) error { return tx.Unpark(f.Context(), letter) })
	}
	other := f.Open("other")
	theirs := f.park(other, dest.Letter{Topic: "a", RowKey: rowKey(9_999)})
	supersede(func() [][]byte { f.Error("row keys were asked for, with nothing parked"); return nil })

	secret := dest.Letter{Topic: "a", Key: []byte("ann"), Value: []byte("ill"), Reason: "is ill", RowKey: rowKey(9_999)}
	before := f.park(f.DB, secret, dest.Letter{Topic: "a", RowKey: rowKey(10_000)})
	supersede(func() (keys [][]byte) {
		for n := range 10_000 {
			keys = append(keys, rowKey(n))
		}
		return keys
	})
	f.wantErr("a superseded letter", unpark(f.DB, before[0]), dest.ErrMoved)
	f.Must(unpark(f.DB, before[1]))
	f.wantErr("a letter that is gone", unpark(f.DB, before[1]), dest.ErrMoved)
	f.Must(unpark(other, theirs[0]))
	after, err := f.DB.Letters(f.Context(), 0, 100)
	if f.Must(err); len(after) != 1 || !reflect.DeepEqual(after[0], before[0].Erased()) {
		f.Fatalf("left %+v", after)
	}
	f.Must(unpark(f.DB, after[0]))
}

func lettersAreFoundByTheirRows(f *Fixture) {
	of := func(row int) dest.Letter { return dest.Letter{Topic: "a", Value: []byte("v"), RowKey: rowKey(row)} }
	f.park(f.Open("other"), of(1))
	f.park(f.DB, dest.Letter{Topic: "a"}, dest.Letter{Topic: "a", RowKey: rowKey(1), Superseded: true})
	if some, err := f.DB.HasRowLetters(f.Context()); some || err != nil {
		f.Errorf("with none, HasRowLetters = %v, %v", some, err)
	}
	stored := f.park(f.DB, of(dest.MaxRowKeys), of(2), of(1), of(2))[3:]
	if some, err := f.DB.HasRowLetters(f.Context()); !some || err != nil {
		f.Errorf("with some, HasRowLetters = %v, %v", some, err)
	}
	var keys [][]byte
	for n := range dest.MaxRowKeys {
		keys = append(keys, rowKey(n))
	}
	var after int64
	for want := range slices.Chunk(stored, 2) {
		got, err := f.DB.RowLetters(f.Context(), keys, after, 2)
		if f.Must(err); !reflect.DeepEqual(got, want) {
			f.Fatalf("got %+v, want %+v", got, want)
		}
		after = got[len(got)-1].ID
	}
}
