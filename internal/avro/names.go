package avro

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/row"
)

// EscapeName maps any name to one that Avro allows, in the manner of SQL/XML: a
// forbidden character becomes _xHHHH_. The mapping can be reversed, so no two
// names collide, whatever other columns come and go.
func EscapeName(name string) string {
	if isPlain(name) {
		return name
	}
	// Java's generator drops underscores from accessors, which would leave nothing.
	blank := strings.Trim(name, "_") == ""
	var b strings.Builder
	for i, r := range name {
		if r == utf8.RuneError && !strings.HasPrefix(name[i:], "\ufffd") {
			r = 0xDC00 + rune(name[i]) // not UTF-8: no character has these numbers
		}
		if isLetter(r) || isDigit(r) && i > 0 || r == '_' && !blank && !startsEscape(name[i:]) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "_x%04X_", r)
		}
	}
	return b.String()
}

var escape = regexp.MustCompile(`_x[0-9A-F]{4,6}_`)

// UnescapeName undoes EscapeName.
func UnescapeName(field string) string {
	return escape.ReplaceAllStringFunc(field, func(escaped string) string {
		r, _ := strconv.ParseInt(escaped[2:len(escaped)-1], 16, 32) // the pattern has only hex digits there
		if r>>8 == 0xDC {
			return string([]byte{byte(r)})
		}
		return string(rune(r))
	})
}

func startsEscape(s string) bool {
	return len(s) >= 6 && s[1] == 'x' && strings.Trim(s[2:6], "0123456789ABCDEF") == ""
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

// MatchField returns the position among names of the one that fills f: by f's name
// exactly, else ignoring case, else by an alias. It returns -1 if none does.
func MatchField(f *Field, names []string) (int, error) {
	for _, want := range slices.Concat([]string{f.Name}, f.Aliases) {
		// The mapped name first: the field a_x0020_b is generated for "a b", even
		// beside a column that is spelt a_x0020_b.
		if i := slices.IndexFunc(names, func(name string) bool { return EscapeName(name) == want }); i >= 0 {
			return i, nil
		}
		found := -1
		for i, name := range names {
			if !strings.EqualFold(name, want) {
				continue
			}
			if found >= 0 {
				return -1, fmt.Errorf("could be filled from both %q and %q", names[found], name)
			}
			found = i
		}
		if found >= 0 {
			return found, nil
		}
	}
	return -1, nil
}

// isPlain is a quick test for most of the names that EscapeName leaves alone.
func isPlain(name string) bool {
	return name != "" && isLetter(rune(name[0])) && !strings.Contains(name, "_x") &&
		!strings.ContainsFunc(name, func(r rune) bool { return !isLetter(r) && !isDigit(r) && r != '_' })
}

// FieldNames returns the name of each field.
func FieldNames(fields []row.Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}
