package rest

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// template makes the URL of a key. Only origin may be shown in an error: the
// user-info, path and query can all hold secrets.
type template struct {
	origin   string // scheme://host
	user     *url.Userinfo
	segments [][]term // of the path
	query    []term   // with its question mark
	fields   []row.Field
}

// term is some text, or else a placeholder for the key's field at an index.
type term struct {
	text  string
	field int
}

const noField = -1

var (
	urlParts    = regexp.MustCompile(`(?s)^((?i:https?)://[^/?#]+)([^?]*)(.*)$`)
	placeholder = regexp.MustCompile(`\{([^{}]*)\}`)
	mustEscape  = regexp.MustCompile(`%[[:xdigit:]]{2}|[^\w.~!$&'()*+,;=:@/?\[\]-]`)
	// Anything else in braces is not shown, since it may be a token such as a GUID.
	plainName = regexp.MustCompile(`^[\pL\pN_ .]{0,63}$`)
)

// CheckURL says what is wrong with an entity's fetch.http.url, without a request.
func CheckURL(e *entity.Entity) error {
	_, err := parseTemplate(e.Config.Fetch.HTTP.URL, e)
	return err
}

func parseTemplate(text string, e *entity.Entity) (*template, error) {
	refuse := func(problem string) error {
		return health.Usagef("fetch.http.url %s", problem).
			WithFix("write it like https://backend/path/{%s}", strings.Join(fieldNames(e.Key), "}/{"))
	}
	parts := urlParts.FindStringSubmatch(strings.TrimSpace(text))
	switch {
	case parts == nil:
		return nil, refuse("is not an http:// or https:// URL")
	case strings.ContainsAny(parts[1], "{}"):
		return nil, refuse("has a placeholder before its path, so a key could choose where the credentials go")
	case strings.Contains(text, "#"):
		return nil, refuse("holds a #, and what follows it would never be sent")
	}
	base, err := url.Parse(parts[1])
	if err != nil || base.Hostname() == "" {
		return nil, refuse("has no valid host and port")
	}
	t := &template{user: base.User, fields: e.Key}
	base.User = nil
	t.origin = base.String()

	// A placeholder's name may hold a slash, so the path is split afterwards.
	path, inPath := parseTerms(parts[2], e)
	query, inQuery := parseTerms(parts[3], e)
	if problem := cmp.Or(inPath, inQuery); problem != "" {
		return nil, refuse(problem)
	}
	for i, f := range e.Key {
		if !slices.Contains(slices.Concat(path, query), term{field: i}) {
			return nil, refuse(fmt.Sprintf("has no {%s}, so different entities would get the same reply", f.Name))
		}
	}
	t.segments, t.query = splitPath(path), query
	return t, nil
}

func parseTerms(text string, e *entity.Entity) (terms []term, problem string) {
	names := placeholder.FindAllStringSubmatch(text, -1)
	for i, literal := range placeholder.Split(text, -1) {
		if strings.ContainsAny(literal, "{}") {
			return nil, "has a stray brace"
		}
		// Given a path with one unescaped character, net/url escapes all of it
		// afresh, and a key's %2F becomes a slash.
		literal = mustEscape.ReplaceAllStringFunc(literal, func(s string) string {
			if len(s) == 3 && s[0] == '%' {
				return s
			}
			return escape(s)
		})
		terms = append(terms, term{text: literal, field: noField})
		if i < len(names) {
			field := keyField(names[i][1], e)
			if field == noField && plainName.MatchString(names[i][1]) {
				return nil, fmt.Sprintf("has %s, which is not a key column", names[i][0])
			}
			if field == noField {
				return nil, "has something in braces that is not a key column"
			}
			terms = append(terms, term{field: field})
		}
	}
	return terms, ""
}

// keyField finds a part of the key by its name on the public topic, in the
// table or on the audit topic: exactly, or else ignoring case.
func keyField(name string, e *entity.Entity) int {
	for _, matches := range []func(string) bool{
		func(s string) bool { return s == name },
		func(s string) bool { return strings.EqualFold(s, name) },
	} {
		for _, names := range [][]string{fieldNames(e.Key), entity.Names(e.KeyColumns), fieldNames(e.Audit.Fields)} {
			if i := slices.IndexFunc(names, matches); i >= 0 {
				return i
			}
		}
	}
	return noField
}

func fieldNames(fields []row.Field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return names
}

func splitPath(path []term) [][]term {
	segments := [][]term{nil}
	for _, t := range path {
		for i, text := range strings.Split(t.text, "/") {
			if i > 0 {
				segments = append(segments, nil)
			}
			last := len(segments) - 1
			segments[last] = append(segments[last], term{text: text, field: t.field})
		}
	}
	return segments
}

// escape leaves only unreserved characters, which mean the same in a path and
// in a query, and to every server.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func (t *template) fill(key row.Key) (string, error) {
	segments := make([]string, len(t.segments))
	for i, terms := range t.segments {
		segments[i] = t.join(terms, key)
		if slices.ContainsFunc(terms, func(t term) bool { return t.field != noField }) && leavesPath(segments[i]) {
			return "", health.Parkf("the key %.80q cannot stand in a URL's path, where it would name another resource",
				row.FormatKey(t.fields, key)).
				WithFix("move its placeholder to the query of fetch.http.url")
		}
	}
	return t.origin + strings.Join(segments, "/") + t.join(t.query, key), nil
}

func (t *template) join(terms []term, key row.Key) string {
	var out strings.Builder
	for _, term := range terms {
		out.WriteString(term.text)
		if term.field != noField {
			out.WriteString(escape(row.Format(t.fields[term.field].Type, key[term.field])))
		}
	}
	return out.String()
}

// leavesPath also looks between escaped slashes, since some proxies decode a
// path before they resolve its dots.
func leavesPath(segment string) bool {
	parts := strings.Split(strings.ReplaceAll(segment, "%5C", "%2F"), "%2F")
	return strings.Join(parts, "") == "" || slices.Contains(parts, ".") || slices.Contains(parts, "..")
}
