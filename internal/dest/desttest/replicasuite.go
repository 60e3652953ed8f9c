package desttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Destination is an empty destination without SQL, which lasts until its test ends.
type Destination struct {
	// Open connects as another instance would. The sink has the two topics of the case, and no index or prefix of its own.
	Open func(sink string, topics []string) (dest.JSONReplica, error)
	// Values returns a topic's values by ID, and finds them without the replica.
	// The Key of each record is its ID as a JSON string, and each Value is like {"n":1}.
	Values func(topic string) map[string]string
	// Places, which a dest.Readable needs, lists all that the case has made in the destination, such as keys or indexes.
	Places func() []string
	// Refused is a value that the destination refuses once it has taken {"n":1}, or "" if it takes all.
	Refused string
}

// RunReplica runs the suite that every dest.JSONReplica passes. Each case has topics
// of its own, so cases may share a server if each gives the config another name.
func RunReplica(t *testing.T, fresh func(t *testing.T) Destination) {
	for name, test := range map[string]func(*ReplicaFixture){
		"offsets are conditional":              replicaOffsetsAreConditional,
		"instances share the partitions":       instancesSharePartitions,
		"sinks do not see each other":          sinksAreApart,
		"records are applied in order":         recordsAreAppliedInOrder,
		"a repeat is harmless":                 repeatIsHarmless,
		"a rewind writes older values":         rewindWritesOlderValues,
		"IDs stay text":                        idsStayText,
		"a refusal leaves the offsets":         refusalLeavesOffsets,
		"letters are kept":                     replicaKeepsLetters,
		"a letter replaces one of its offset":  letterReplacesItsOffset,
		"letters are superseded":               lettersAreSuperseded,
		"a letter is unparked once":            letterIsUnparkedOnce,
		"letters are discarded":                lettersAreDiscarded,
		"values are read back":                 valuesAreReadBack,
		"a repair replaces whatever is stored": repairReplacesValues,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(NewReplica(t, fresh(t)))
		})
	}
}

// ReplicaFixture is a destination with one sink that is ready to write.
type ReplicaFixture struct {
	*testing.T
	Replica dest.JSONReplica
	A, B    string // the topics
	to      Destination
}

// NewReplica returns a fixture, for the suite and for a back end's own tests.
func NewReplica(t *testing.T, to Destination) *ReplicaFixture {
	name := testenv.Name(t)
	f := &ReplicaFixture{T: t, A: name + ".a", B: name + ".b", to: to}
	f.Replica = f.Open("orders")
	return f
}

// Open starts an instance of a sink.
func (f *ReplicaFixture) Open(sink string) dest.JSONReplica {
	f.Helper()
	replica := f.connect(sink, f.A, f.B)
	f.Must(replica.SetUp(f.Context()))
	f.Must(replica.Prepare(f.Context(), f.A))
	f.Must(replica.Prepare(f.Context(), f.B))
	if isSetUp, err := replica.IsSetUp(f.Context()); !isSetUp || err != nil {
		f.Fatalf("after SetUp, IsSetUp = %v, %v", isSetUp, err)
	}
	return replica
}

func (f *ReplicaFixture) connect(sink string, topics ...string) dest.JSONReplica {
	f.Helper()
	replica, err := f.to.Open(sink, topics)
	f.Must(err)
	f.Cleanup(replica.Close)
	return replica
}

// Must ends the test on an error.
func (f *ReplicaFixture) Must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// Put returns a record of partition 0 whose value is {"n":n}.
func Put(topic string, offset int64, id string, n int) dest.Record {
	r := Tombstone(topic, offset, id)
	r.Value = []byte(numbered(n))
	return r
}

// Tombstone returns a record of partition 0 that has no value.
func Tombstone(topic string, offset int64, id string) dest.Record {
	key, _ := json.Marshal(id) // Every string can be written.
	return dest.Record{Topic: topic, Offset: offset, Key: key, ID: id}
}

// BatchOf returns some records of one partition, with the move that follows them.
func BatchOf(from int64, records ...dest.Record) dest.Batch {
	last := records[len(records)-1]
	return dest.Batch{Records: records, Moves: []dest.Move{move(last.Topic, last.Partition, from, last.Offset+1)}}
}

func numbered(n int) string { return fmt.Sprintf(`{"n":%d}`, n) }

func moving(moves ...dest.Move) dest.Batch { return dest.Batch{Moves: moves} }

// claim stores the offset 0 for a topic's first partition, as a sink does before it reads.
func (f *ReplicaFixture) claim(topic string) {
	f.Helper()
	f.write(moving(move(topic, 0, dest.Nowhere, 0)))
}

func (f *ReplicaFixture) write(b dest.Batch) {
	f.Helper()
	f.Must(f.Replica.Write(f.Context(), b))
}

func (f *ReplicaFixture) wantMoved(what string, b dest.Batch) {
	f.Helper()
	if err := f.Replica.Write(f.Context(), b); !errors.Is(err, dest.ErrMoved) || health.KindOf(err) != health.Wait {
		f.Errorf("%s: got %v, want ErrMoved", what, err)
	}
}

// WantValues checks all of a topic's values, each given by its n.
func (f *ReplicaFixture) WantValues(topic string, numbers map[string]int) {
	f.Helper()
	want := map[string]string{}
	for id, n := range numbers {
		want[id] = numbered(n)
	}
	if got := f.to.Values(topic); !maps.Equal(got, want) {
		f.Errorf("values of %s:\n got %.1000s\nwant %.1000s", topic, fmt.Sprintf("%q", got), fmt.Sprintf("%q", want))
	}
}

// wantOffsets checks that what is stored is where some moves lead.
func (f *ReplicaFixture) wantOffsets(replica dest.Replica, want ...dest.Move) {
	f.Helper()
	got, err := replica.Offsets(f.Context())
	f.Must(err)
	if len(got) != len(want) || slices.ContainsFunc(want, func(m dest.Move) bool { return !slices.Contains(got, m.Offset) }) {
		f.Errorf("offsets:\n got %+.80v\nwant %+.80v", got, want)
	}
}
