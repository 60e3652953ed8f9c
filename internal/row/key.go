package row

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Key identifies an entity: one value, never nil, for each key field.
type Key []any

// FormatKey writes a key as people type it, and as ParseKey reads it: 4711, or
// shop=3,sku=A7 for a composite key. In a composite key a backslash escapes
// the next character.
func FormatKey(fields []Field, key Key) string {
	if len(fields) == 1 {
		text := Format(fields[0].Type, key[0])
		if _, ok := cutName(text, fields[0].Name); ok { // ParseKey would take it for name=value
			return fields[0].Name + "=" + text
		}
		return text
	}
	escape := strings.NewReplacer(`\`, `\\`, `,`, `\,`)
	parts := make([]string, len(fields))
	for i, f := range fields {
		parts[i] = escape.Replace(f.Name + "=" + Format(f.Type, key[i]))
	}
	return strings.Join(parts, ",")
}

// ParseKey reads a key. A single-column key may also be given as name=value.
func ParseKey(fields []Field, text string) (Key, error) {
	parts := []string{text}
	if len(fields) > 1 {
		parts = splitEscaped(text)
	} else if _, ok := cutName(text, fields[0].Name); !ok {
		parts[0] = fields[0].Name + "=" + text
	}
	if len(parts) != len(fields) {
		return nil, keyShapeError(fields, text)
	}
	key := make(Key, len(fields))
	for i, f := range fields {
		// The exact spelling first, since two names may differ only in case.
		at := slices.IndexFunc(parts, func(part string) bool { return strings.HasPrefix(part, f.Name+"=") })
		if at < 0 {
			at = slices.IndexFunc(parts, func(part string) bool {
				_, ok := cutName(part, f.Name)
				return ok
			})
		}
		if at < 0 {
			return nil, keyShapeError(fields, text)
		}
		value, _ := cutName(parts[at], f.Name)
		parts = slices.Delete(parts, at, at+1)
		var err error
		if key[i], err = Parse(f.Type, value); err != nil {
			return nil, fmt.Errorf("key %s: %w", f.Name, err)
		}
	}
	return key, nil
}

func keyShapeError(fields []Field, text string) error {
	want := make([]string, len(fields))
	for i, f := range fields {
		want[i] = f.Name + "=VALUE"
	}
	return fmt.Errorf("key %q is not of the form %s", text, strings.Join(want, ","))
}

func cutName(part, name string) (value string, ok bool) {
	part, name = strings.TrimLeft(part, " "), strings.TrimLeft(name, " ")
	n := len(name) + 1
	if len(part) < n || !strings.EqualFold(part[:n], name+"=") {
		return "", false
	}
	return part[n:], true
}

var (
	keyPart = regexp.MustCompile(`(?s),((?:\\.|[^,])*)`)
	escaped = regexp.MustCompile(`(?s)\\(.)`)
)

func splitEscaped(text string) (parts []string) {
	for _, match := range keyPart.FindAllStringSubmatch(","+text, -1) {
		parts = append(parts, escaped.ReplaceAllString(match[1], "$1"))
	}
	return parts
}
