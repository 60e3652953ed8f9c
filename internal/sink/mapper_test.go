package sink

import (
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/config"
)

// Customer 42 is deleted, and order 42 is someone else's.
func TestAKeyThatOnlyPicksAPartitionNamesNoRow(t *testing.T) {
	records := []*kgo.Record{
		{Topic: "t", Offset: 0, Key: []byte("7"), Value: []byte(`{"k": "42", "v": 1}`)},
		{Topic: "t", Offset: 1, Key: []byte("42"), Value: []byte(`{"v": 2}`)},
		{Topic: "t", Offset: 2, Key: []byte("42")},
	}
	s, db := inMemory(config.ModeMirror)
	s.cfg.Key = []string{"k"}
	if err := resume(s, records, 1); err != nil || !maps.Equal(db.latest, map[string]string{"42": "1"}) || len(db.letters) != 2 {
		t.Fatalf("got %v and %d letters, %v", db.latest, len(db.letters), err)
	}
	if got := db.letters[1].Reason; !strings.Contains(got, "rename: {_key: k}") {
		t.Errorf("the reason is %q", got)
	}

	s, db = inMemory(config.ModeMirror)
	s.cfg.Key, s.cfg.Rename = []string{"k"}, []config.Pair{{From: "_key", To: "k"}}
	if err := resume(s, records, 1); err != nil || len(db.latest)+len(db.letters) != 0 {
		t.Errorf("with the rename: got %v and %d letters, %v", db.latest, len(db.letters), err)
	}
}
