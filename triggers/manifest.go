package triggers

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
)

// version is that of the installed objects. Migrations and binaries are
// deployed apart, so a binary accepts every older version.
const version = 2

// manifest is the first line of a function's body. It says what the function
// logs, so that a binary can judge a function whose text it would not write.
type manifest struct {
	Version int           `json:"version"`
	Logs    []manifestLog `json:"logs"`
	Digest  string        `json:"digest"` // of the code below it
}

type manifestLog struct {
	Columns []string `json:"columns"`
	To      string   `json:"to"`
	Ignore  []string `json:"ignore,omitempty"`
	// Types are those of the audit table's key columns, if the function insists on them.
	Types []string `json:"types,omitempty"`
	// Virtual holds the expressions by which it computes virtual columns.
	Virtual []string `json:"virtual,omitempty"`
	// AsJSON is set if rows are compared as JSON, which an opaque column defeats.
	AsJSON bool `json:"asJSON,omitempty"`
}

func manifestOf(e *entity.Entity, r entity.Route) manifestLog {
	to := e.Audit.Table.String() + "(" + strings.Join(e.Audit.Key, ",") + ")"
	if r.Queue != "" {
		to = e.Audit.Queue.String() + ":" + r.Queue
	}
	return manifestLog{Columns: entity.Names(r.Columns), To: to, Ignore: entity.Names(r.Ignore)}
}

func (l log) manifest() manifestLog {
	m := manifestOf(l.function.Entity, l.route)
	for _, k := range l.Keys {
		if k.target != nil {
			m.Types = append(m.Types, k.target.SizedType)
		}
		if k.column.Virtual != "" {
			m.Virtual = append(m.Virtual, k.column.Virtual)
		}
	}
	return m
}

// destination leaves out the columns' names, with which the label of a queued route ends.
func (m manifestLog) destination() string {
	return strings.TrimSuffix(m.To, "("+strings.Join(m.Columns, ",")+")")
}

// marker starts the manifest, and tells our functions from those of another
// pipeline in the same database.
func marker(name string) string { return "-- auditrelay:" + name + " " }

// withoutSpace drops the white space from code, since editors and version control change it.
func withoutSpace(code string) string { return strings.Join(strings.Fields(code), "") }

func digest(code string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(withoutSpace(code))))[:12]
}

func (f Function) sign(code string) (string, error) {
	m := f.manifest
	m.Version, m.Digest = version, digest(code)
	line, err := json.Marshal(m)
	return "\n" + f.marker + string(line) + "\n" + code, err
}

// ErrNewer means that a function was installed by a later release.
var ErrNewer = errors.New("was installed by a newer auditrelay")

// Outdated reports whether an installed function, given its body, is of an earlier version.
func (f Function) Outdated(installed string) bool {
	m, _, _ := f.read(installed)
	return m.Version < version
}

func (f Function) read(installed string) (m manifest, code string, err error) {
	_, rest, _ := strings.Cut(installed, f.marker)
	line, code, _ := strings.Cut(rest, "\n")
	err = json.Unmarshal([]byte(line), &m)
	return m, code, err
}

// Accepts checks that an installed function, given its body, logs at least the
// changes that f would. The error completes the sentence "The function …".
func (f Function) Accepts(installed string) error {
	m, code, err := f.read(installed)
	// Other fields may change type in a later version, so the version comes first.
	if m.Version > version {
		return ErrNewer
	}
	if err != nil || m.Digest != digest(code) {
		return errors.New("has been edited")
	}
	for _, want := range f.manifest.Logs {
		if !slices.ContainsFunc(m.Logs, func(has manifestLog) bool { return f.covers(has, want) }) {
			return errors.New("does not log everything that the config needs")
		}
	}
	return nil
}

func (f Function) covers(has, want manifestLog) bool {
	present := func(name string) string { return cmp.Or(f.Moved[name], name) }
	sameColumns := slices.Equal(has.Columns, want.Columns) ||
		slices.EqualFunc(has.Columns, want.Columns, func(was, is string) bool { return present(was) == is })
	sameTypes := has.Types == nil || slices.Equal(has.Types, want.Types)
	hidesChanges := slices.ContainsFunc(has.Ignore, func(c string) bool {
		return slices.Contains(entity.Names(f.Table.Columns), present(c)) && !slices.Contains(want.Ignore, present(c))
	})
	blind := has.AsJSON && slices.ContainsFunc(f.Table.Columns, func(c *entity.Column) bool { return c.Opaque })
	return (has.To == want.To || has.destination() == want.destination()) && sameColumns && sameTypes && !hidesChanges &&
		slices.Equal(has.Virtual, want.Virtual) && !blind
}
