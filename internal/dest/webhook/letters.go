package webhook

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

const (
	// Every instance and command holds all the letters in memory. The bytes are those of keys and values.
	maxLetters     = 10_000
	maxParkedBytes = 32 << 20
	maxLetterBytes = 8 << 20
	// partBytes lets a letter of any size into a topic with Kafka's default limit. It is part of the stored format.
	partBytes = 512 << 10
	// absent is the size of a key or value that is nil.
	absent = -1
)

// storedLetter is a dest.Letter in the journal, where its key and value follow in parts. It is written before
// them and removed after them, so that no part is left that nothing would erase. It counts only while it has them all.
type storedLetter struct {
	ID         int64     `json:"id,omitempty"` // if it is left out, the record's offset in the journal plus one
	At         time.Time `json:"at"`
	Topic      string    `json:"topic"`
	Partition  int32     `json:"partition"`
	Offset     int64     `json:"offset"`
	KeySize    int       `json:"keySize"`
	ValueSize  int       `json:"valueSize"`
	Reason     string    `json:"reason"`
	RowKey     []byte    `json:"rowKey,omitempty"`
	Superseded bool      `json:"superseded,omitempty"`
}

func storedOf(l dest.Letter) *storedLetter {
	sizeOf := func(b []byte) int {
		if b == nil {
			return absent
		}
		return len(b)
	}
	return &storedLetter{l.ID, l.At, l.Topic, l.Partition, l.Offset, sizeOf(l.Key), sizeOf(l.Value), l.Reason, l.RowKey, l.Superseded}
}

// letter takes the key followed by the value. With nil, it leaves both out.
func (s *storedLetter) letter(content []byte) dest.Letter {
	l := dest.Letter{
		ID: s.ID, At: s.At, Topic: s.Topic, Partition: s.Partition, Offset: s.Offset,
		Reason: s.Reason, RowKey: s.RowKey, Superseded: s.Superseded,
	}
	if content != nil && s.KeySize >= 0 {
		l.Key, content = slices.Clip(content[:s.KeySize]), content[s.KeySize:]
	}
	if s.ValueSize >= 0 {
		l.Value = content
	}
	return l
}

func (s *storedLetter) size() int  { return max(s.KeySize, 0) + max(s.ValueSize, 0) }
func (s *storedLetter) parts() int { return (s.size() + partBytes - 1) / partBytes }

func (s *storedLetter) key() string {
	return fmt.Sprintf("letter/%s/%d/%d", s.Topic, s.Partition, s.Offset)
}

func (s *storedLetter) partKey(n int) string {
	return fmt.Sprintf("part/%s/%d/%d/%d", s.Topic, s.Partition, s.Offset, n)
}

// partRemovals returns the records that remove the letter's parts from the nth on.
func (s *storedLetter) partRemovals(n int) (records []*kgo.Record) {
	for ; n < s.parts(); n++ {
		records = append(records, tombstone(s.partKey(n)))
	}
	return records
}

func (l *ledger) isWhole(s *storedLetter) bool {
	size := 0
	for n := range s.parts() {
		size += len(l.raw[s.partKey(n)])
	}
	return size == s.size()
}

// whole returns the letters that count, in no order.
func (l *ledger) whole() (letters []*storedLetter) {
	for _, s := range l.letters {
		if l.isWhole(s) {
			letters = append(letters, s)
		}
	}
	return letters
}

func (l *ledger) page(after int64, limit int) (page []dest.Letter) {
	var later []*storedLetter
	for _, s := range l.letters {
		if s.ID > after {
			later = append(later, s)
		}
	}
	slices.SortFunc(later, func(a, b *storedLetter) int { return cmp.Compare(a.ID, b.ID) })
	for _, s := range later {
		if len(page) < limit && l.isWhole(s) {
			content := make([]byte, 0, s.size())
			for n := range s.parts() {
				content = append(content, l.raw[s.partKey(n)]...)
			}
			page = append(page, s.letter(content))
		}
	}
	return page
}

// find returns those of some letters that are still as they were read.
func (l *ledger) find(letters []dest.Letter) (found []*storedLetter) {
	if len(letters) == 0 {
		return nil
	}
	superseded := map[int64]bool{}
	for _, letter := range letters {
		superseded[letter.ID] = letter.Superseded
	}
	for _, s := range l.letters {
		if was, wanted := superseded[s.ID]; wanted && was == s.Superseded {
			found = append(found, s)
		}
	}
	return found
}

// checkRoom stops the sink if parking some letters would pass a limit. Ref is what commands call the sink.
func (l *ledger) checkRoom(letters []dest.Letter, ref health.Plain) error {
	if len(letters) == 0 {
		return nil
	}
	count, size := len(l.letters), 0
	for _, s := range l.letters {
		size += s.size()
	}
	for _, letter := range letters {
		s := storedOf(letter)
		if s.size() > maxLetterBytes {
			return health.Stopf("topic %s partition %d offset %d cannot be delivered, and at over %d MiB is too large to park: %s",
				s.Topic, s.Partition, s.Offset, maxLetterBytes>>20, s.Reason).
				WithFix("fix the cause, or skip it with `auditrelay cursor set %s --topic %s --partition %d --offset %d`",
					ref, s.Topic, s.Partition, s.Offset+1)
		}
		count, size = count+1, size+s.size()
		if old := l.letters[s.key()]; old != nil {
			count, size = count-1, size-old.size()
		}
	}
	if count <= maxLetters && size <= maxParkedBytes {
		return nil
	}
	return health.Stopf("the receiver seems to refuse everything, and a webhook parks at most %d records or %d MiB; the last reason: %s",
		maxLetters, maxParkedBytes>>20, letters[len(letters)-1].Reason).
		WithFix("fix the cause and run `auditrelay dead-letters retry %[1]s`, or give up with `auditrelay dead-letters drop %[1]s`", ref)
}

// parkings returns the records that store some letters, each in place of any at the same position.
func (l *ledger) parkings(letters []dest.Letter, now time.Time) (records []*kgo.Record) {
	for _, letter := range letters {
		letter.ID, letter.At = 0, now.UTC()
		s := storedOf(letter)
		if old := l.letters[s.key()]; old != nil {
			records = append(records, old.partRemovals(s.parts())...)
		}
		records = append(records, record(s.key(), s))
		content := slices.Concat(letter.Key, letter.Value)
		for n, part := range slices.Collect(slices.Chunk(content, partBytes)) {
			records = append(records, &kgo.Record{Key: []byte(s.partKey(n)), Value: part})
		}
	}
	return records
}

// erasures returns the records that supersede the letters with one of some row keys.
func (l *ledger) erasures(rowKeys func() [][]byte) (records []*kgo.Record) {
	var later map[string]bool
	for _, s := range l.letters {
		if rowKeys == nil || s.RowKey == nil || s.Superseded {
			continue
		}
		if later == nil {
			later = map[string]bool{}
			for _, key := range rowKeys() {
				later[string(key)] = true
			}
		}
		if later[string(s.RowKey)] {
			records = append(records, s.partRemovals(0)...)
			records = append(records, record(s.key(), storedOf(s.letter(nil).Erased())))
		}
	}
	return records
}

func removals(letters []*storedLetter) (records []*kgo.Record) {
	for _, s := range letters {
		records = append(records, s.partRemovals(0)...)
		records = append(records, tombstone(s.key()))
	}
	return records
}
