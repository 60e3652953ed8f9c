package redis

import (
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"

	"github.com/auditrelay/auditrelay/internal/health"
)

// root begins every key that a sink keeps for itself. No topic's name has a slash, so no default prefix reaches it.
const root = "auditrelay/"

// keys names all that one sink stores. The names and what they hold are a stored format, of formatVersion.
type keys struct {
	prefix string // of the values; "" for the topic's name and a colon
	own    string // of all the others
}

// newKeys puts the prefix into the names of the sink's own keys, so that a new prefix has no offsets and is filled afresh.
func newKeys(service, sink, prefix string) (keys, error) {
	if prefix != "" && (strings.HasPrefix(prefix, root) || strings.HasPrefix(root, prefix)) {
		return keys{}, health.Usagef("the prefix %q could reach the sinks' own keys, under %s", prefix, health.Plain(root)).
			WithFix("choose another prefix, such as a word and a colon")
	}
	own := root + url.PathEscape(service) + "/" + url.PathEscape(sink) + "/" + url.PathEscape(prefix) + "/"
	return keys{prefix, own}, nil
}

// value is a string of JSON.
func (k keys) value(topic, id string) string {
	if k.prefix == "" {
		return topic + ":" + id
	}
	return k.prefix + id
}

// offsets is a hash of the format's version, and of a storedOffset for each partition.
func (k keys) offsets() string { return k.own + "offsets" }

// guard is written whenever a partition's offset is. A transaction watches it and
// not the hash, so that instances which read other partitions do not disturb it.
func (k keys) guard(partition string) string { return k.own + "guard/" + partition }

// letter is a storedLetter.
func (k keys) letter(position string) string { return k.own + "letter/" + position }

// letters is a sorted set of the positions of all letters, scored by their IDs.
func (k keys) letters() string { return k.own + "letters" }

// letterBytes counts the bytes of the keys and values of all letters. If it is missing, the count begins at 0.
func (k keys) letterBytes() string { return k.own + "letter-bytes" }

// lastID is the counter that letters get their IDs from.
func (k keys) lastID() string { return k.own + "last-letter-id" }

// row is a set of the positions of the letters that a later record with this row key supersedes.
func (k keys) row(rowKey []byte) string { return k.own + "row/" + hex.EncodeToString(rowKey) }

// rows is the union of those sets. While it is empty, a write has no letters to look for.
func (k keys) rows() string { return k.own + "rows" }

func partitionName(topic string, partition int32) string {
	return fmt.Sprintf("%s/%d", topic, partition)
}

// under returns the pattern, for SCAN or an ACL, of the keys that begin with a prefix.
func under(prefix string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(prefix) + "*"
}
