package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/pipeline"
)

// Change is a field that differs. Its values are JSON, cut short if they are
// long, and "" where there is no such field.
type Change struct {
	Path     string `json:"path"`
	Topic    string `json:"topic"`
	Database string `json:"database"`
}

const (
	maxChanges     = 100
	maxChangeBytes = 300
)

// absent stands for a field or an element that one side lacks.
type absent struct{}

// diff lists the first fields in which two documents differ. If either is null,
// there are no fields to compare.
func diff(topic, database json.RawMessage) []Change {
	a, b := parse(topic), parse(database)
	if a == nil || b == nil {
		return []Change{}
	}
	return appendChanges([]Change{}, "", a, b)
}

func parse(document json.RawMessage) (v any) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()    // a float would hide a difference in the 17th digit
	_ = decoder.Decode(&v) // we wrote it; if it nests too deeply, it goes without a diff
	return v
}

func appendChanges(changes []Change, path string, a, b any) []Change {
	if len(changes) == maxChanges {
		return changes
	}
	switch a := a.(type) {
	case map[string]any:
		if b, ok := b.(map[string]any); ok {
			names := maps.Clone(a)
			maps.Copy(names, b)
			for _, name := range slices.Sorted(maps.Keys(names)) {
				changes = appendChanges(changes, path+"."+name, member(a, name), member(b, name))
			}
			return changes
		}
	case []any:
		if b, ok := b.([]any); ok {
			for i := range max(len(a), len(b)) {
				changes = appendChanges(changes, fmt.Sprintf("%s[%d]", path, i), element(a, i), element(b, i))
			}
			return changes
		}
	default:
		if a == b { // a is a scalar, so this cannot panic
			return changes
		}
	}
	return append(changes, Change{strings.TrimPrefix(path, "."), shown(a), shown(b)})
}

func member(object map[string]any, name string) any {
	if v, ok := object[name]; ok {
		return v
	}
	return absent{}
}

func element(array []any, i int) any {
	if i < len(array) {
		return array[i]
	}
	return absent{}
}

func shown(v any) string {
	if v == (absent{}) {
		return ""
	}
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v) // it was decoded from JSON
	return pipeline.Clip(strings.TrimSpace(b.String()), maxChangeBytes)
}
