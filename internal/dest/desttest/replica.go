package desttest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

// KeyValue is a dest.JSONReplica in memory, with no SQL and no transactions: what a
// failed Write has done so far stays done. It also shows what such a back end has to do.
type KeyValue struct {
	// Refuse, if it is set, may fail a Write when that has come to some record.
	Refuse func(dest.Record) error

	mu      sync.Mutex
	values  map[string]map[string]string // by topic, and then by the key as JSON
	applied []dest.Record
	offsets map[dest.Partition]dest.Offset
	letters []dest.Letter
	lastID  int64
}

// NewKeyValue returns an empty replica.
func NewKeyValue() *KeyValue {
	return &KeyValue{values: map[string]map[string]string{}, offsets: map[dest.Partition]dest.Offset{}}
}

// Contents returns the value of each key, without the quotes of strings, and the place of every record that was applied, in order.
func (kv *KeyValue) Contents() (values map[string]string, applied []dest.Record) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	values = map[string]string{}
	for _, ofTopic := range kv.values {
		for key, value := range ofTopic {
			values[strings.Trim(key, `"`)] = strings.Trim(value, `"`)
		}
	}
	return values, slices.Clone(kv.applied)
}

// IsSetUp implements dest.JSONReplica, as do the methods that follow.
func (kv *KeyValue) IsSetUp(context.Context) (bool, error) { return true, nil }
func (kv *KeyValue) SetUp(context.Context) error           { return nil }
func (kv *KeyValue) Place(topic string) string             { return topic }
func (kv *KeyValue) Prepare(context.Context, string) error { return nil }
func (kv *KeyValue) Close()                                {}

func (kv *KeyValue) Check(context.Context) (found health.Findings) {
	found.Pass("destination", "in memory")
	return found
}

func (kv *KeyValue) Offsets(context.Context) ([]dest.Offset, error) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	return slices.Collect(maps.Values(kv.offsets)), nil
}

func (kv *KeyValue) Write(_ context.Context, b dest.Batch) error {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	if !kv.follows(b) {
		return dest.ErrMoved
	}
	if b.Supersede != nil {
		kv.supersede(b.Supersede())
	}
	for _, r := range b.Records {
		if err := kv.apply(r); err != nil {
			return err
		}
	}
	for _, l := range b.Park {
		kv.park(l)
	}
	kv.remove(b.Unpark)
	for _, m := range b.Moves {
		kv.offsets[dest.Partition{Topic: m.Topic, Number: m.Partition}] = m.Offset
	}
	return nil
}

// follows reports whether a batch was made for what is stored.
func (kv *KeyValue) follows(b dest.Batch) bool {
	for _, m := range b.Moves {
		at, stored := kv.offsets[dest.Partition{Topic: m.Topic, Number: m.Partition}]
		if stored == (m.From == dest.Nowhere) || m.From >= 0 && m.From != at.Next {
			return false
		}
	}
	return !slices.ContainsFunc(b.Unpark, func(l dest.Letter) bool { return !holds(kv.letters, l) })
}

func holds(letters []dest.Letter, l dest.Letter) bool {
	return slices.ContainsFunc(letters, func(other dest.Letter) bool { return other.ID == l.ID && other.Superseded == l.Superseded })
}

func (kv *KeyValue) supersede(rowKeys [][]byte) {
	for i, l := range kv.letters {
		if slices.ContainsFunc(rowKeys, func(key []byte) bool { return bytes.Equal(key, l.RowKey) }) {
			kv.letters[i] = l.Erased()
		}
	}
}

func (kv *KeyValue) apply(r dest.Record) error {
	if kv.Refuse != nil {
		if err := kv.Refuse(r); err != nil {
			return err
		}
	}
	kv.applied = append(kv.applied, dest.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset})
	if kv.values[r.Topic] == nil {
		kv.values[r.Topic] = map[string]string{}
	}
	kv.values[r.Topic][string(r.Key)] = string(r.Value)
	if r.Value == nil {
		delete(kv.values[r.Topic], string(r.Key))
	}
	return nil
}

func (kv *KeyValue) park(l dest.Letter) {
	kv.letters = slices.DeleteFunc(kv.letters, func(old dest.Letter) bool {
		return old.Topic == l.Topic && old.Partition == l.Partition && old.Offset == l.Offset
	})
	kv.lastID++
	l.ID = kv.lastID
	l.At = time.Now()
	kv.letters = append(kv.letters, l)
}

func (kv *KeyValue) remove(letters []dest.Letter) {
	kv.letters = slices.DeleteFunc(kv.letters, func(l dest.Letter) bool { return holds(letters, l) })
}

func (kv *KeyValue) Discard(_ context.Context, letters []dest.Letter) error {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	kv.remove(letters)
	return nil
}

func (kv *KeyValue) Letters(_ context.Context, after int64, limit int) ([]dest.Letter, error) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	later := slices.DeleteFunc(slices.Clone(kv.letters), func(l dest.Letter) bool { return l.ID <= after })
	return later[:min(len(later), limit)], nil
}

func (kv *KeyValue) Parked(context.Context) (int64, error) {
	kv.mu.Lock()
	defer kv.mu.Unlock()
	return int64(len(kv.letters)), nil
}
