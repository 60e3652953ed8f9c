package inspect

import (
	"context"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/internal/source/rest"
	"github.com/auditrelay/auditrelay/schemas"
)

// Trace is one key's way through every stage.
type Trace struct {
	Entity      string    `json:"entity"`
	Key         string    `json:"key"`
	At          time.Time `json:"at"` // when the database was read
	Verdict     Verdict   `json:"verdict"`
	Explanation string    `json:"explanation"`
	Fix         string    `json:"fix,omitempty"`

	Queued        bool                 `json:"queued"`       // a queued change may lead to it
	AuditRows     []AuditRow           `json:"auditRows"`    // the last traceEntries
	AuditRecords  []AuditRecord        `json:"auditRecords"` // likewise
	Published     *Record              `json:"published"`    // its last public record
	DeadLetter    *pipeline.DeadLetter `json:"deadLetter"`
	Database      json.RawMessage      `json:"database"`                // as it would be published now; null if it is gone
	DatabaseError string               `json:"databaseError,omitempty"` // why it cannot be read or encoded now
	Diff          []Change             `json:"diff"`
}

// AuditRow is a row of the audit table.
type AuditRow struct {
	AuditID int64     `json:"auditId"`
	Date    time.Time `json:"date"`
	Relayed bool      `json:"relayed"` // the cursor covers it
}

// AuditRecord is a record of the audit topic.
type AuditRecord struct {
	AuditID   int64     `json:"auditId"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"`
	Time      time.Time `json:"time"`
	Reason    string    `json:"reason,omitempty"` // if it was sent by hand
	Enriched  bool      `json:"enriched"`         // the enricher has committed past it
}

// maxKeyText is well above what a database index holds.
const maxKeyText = 16 << 10

// TraceKey follows a key through an entity's stages. Unlike the commands that
// publish, it creates no topic and registers no schema.
func TraceKey(ctx context.Context, env *flow.Env, e *source.Entity, keyText string) (Trace, error) {
	if len(keyText) > maxKeyText {
		return Trace{}, health.Usagef("the key is longer than %d KiB", maxKeyText>>10)
	}
	key, err := ReadKey(ctx, e, keyText)
	if err != nil {
		return Trace{}, err
	}
	p, err := Connect(ctx, env, e.Config)
	if err != nil {
		return Trace{}, err
	}
	defer p.Close()
	p.Entity, p.Budget = e, env.Budget
	if p.Codec, err = schemas.Prepare(ctx, env.Registry, e.Entity); err != nil {
		return Trace{}, err
	}
	if !p.Codec.Registered() {
		return Trace{}, health.Stopf("the registry lacks the schemas for the entity's tables as they are now, " +
			"so nothing has been published with them").WithFix("start `auditrelay run`, or see its log")
	}
	if e.Config.Fetch.HTTP != nil {
		if e.Fetcher, err = rest.New(e.Entity, e.Fetcher); err != nil {
			return Trace{}, err
		}
	}
	return (&tracer{Pipeline: p, registry: env.Registry, key: key}).run(ctx)
}

// ReadKey reads a key as an operator types or pastes it. That may name a column where the field has
// another name, and may hold \u000a, which is how the commands and the console show a line break.
// A key of type text could be those very characters, so a row with exactly that key comes first.
func ReadKey(ctx context.Context, e *source.Entity, text string) (row.Key, error) {
	typed := unescape(text)
	// A lone field of type text would take all of "column=value" for its value.
	if name, value, ok := strings.Cut(typed, "="); ok && len(e.Key) == 1 && strings.EqualFold(name, e.KeyColumns[0].Name) {
		typed = e.Key[0].Name + "=" + value
	}
	meant, err := e.ParseKey(typed)
	if err != nil {
		return nil, err
	}
	literal, err := row.ParseKey(e.Key, text)
	if err != nil || row.FormatKey(e.Key, literal) == row.FormatKey(e.Key, meant) {
		return meant, nil
	}
	results, err := e.Fetcher.Fetch(ctx, []row.Key{literal})
	if err != nil {
		return nil, err
	}
	if results[0].Value != nil || results[0].Err != nil {
		return literal, nil
	}
	return meant, nil
}

// escapes matches what is printed in place of a control character, or of one that reorders text.
var escapes = regexp.MustCompile(`\\u(?i:00[0189][0-9a-f]|007f|061c|200[ef]|202[a-e]|206[6-9])`)

func unescape(text string) string {
	return escapes.ReplaceAllStringFunc(text, func(escape string) string {
		code, _ := strconv.ParseInt(escape[2:], 16, 32) // the pattern admits only hexadecimal digits
		return string(rune(code))
	})
}
