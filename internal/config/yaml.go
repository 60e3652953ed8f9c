package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// These limits hold with every alias written out, so that a small file cannot
// stand for a huge one.
const (
	maxYAMLDepth = 32
	maxYAMLNodes = 200_000
	maxYAMLBytes = 4 * maxFileSize
)

// decodeText turns a file as any editor saves it into UTF-8 with plain newlines.
func decodeText(raw []byte) (string, *Error) {
	if len(raw) > maxFileSize {
		return "", &Error{Message: "the file is larger than 1 MiB", Fix: "check that it is the right file"}
	}
	const fix = "save the file as UTF-8 text"
	// UTF-16 without a byte order mark is known by the zero byte in its first character.
	var unmarked transform.Transformer = transform.Nop // not a UTF-8 decoder, which would hide invalid bytes
	switch {
	case len(raw) < 2:
	case raw[0] != 0 && raw[1] == 0:
		unmarked = xunicode.UTF16(xunicode.LittleEndian, xunicode.IgnoreBOM).NewDecoder()
	case raw[0] == 0 && raw[1] != 0:
		unmarked = xunicode.UTF16(xunicode.BigEndian, xunicode.IgnoreBOM).NewDecoder()
	}
	isUTF16 := unmarked != transform.Nop || bytes.HasPrefix(raw, []byte("\xFF\xFE")) || bytes.HasPrefix(raw, []byte("\xFE\xFF"))
	text, _, err := transform.String(xunicode.BOMOverride(unmarked), string(raw))
	if err != nil || isUTF16 && len(raw)%2 != 0 { // the decoder would replace half a character without an error
		return "", &Error{Message: "the file is cut-off UTF-16, or not text", Fix: fix}
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) {
			return "", &Error{Line: i + 1, Message: "this line is not UTF-8", Fix: fix}
		}
		if strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return "", &Error{Line: i + 1, Message: "this line holds a control character", Fix: "remove it, and " + fix}
		}
	}
	return text, nil
}

// parseYAML returns the root of the file's one document.
func parseYAML(raw []byte) (*yaml.Node, *Error) {
	text, problem := decodeText(raw)
	if problem != nil {
		return nil, problem
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, syntaxError(text, err)
		}
		if len(doc.Content) == 0 || isNull(doc.Content[0]) {
			continue
		}
		if root != nil {
			return nil, &Error{Line: doc.Line, Message: "a second YAML document starts here", Fix: "remove the --- line"}
		}
		root = doc.Content[0]
	}
	if root == nil {
		return nil, &Error{Message: "the file is empty", Fix: "write a config with: auditrelay init --url URL --table TABLE"}
	}
	return root, new(documentSize).measure(root, 0)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

type documentSize struct{ nodes, bytes int }

// measure refuses a document that exceeds a limit. The limit on depth also catches an alias that contains itself.
func (e *documentSize) measure(n *yaml.Node, depth int) *Error {
	e.nodes++
	e.bytes += len(n.Value)
	switch {
	case depth > maxYAMLDepth:
		return &Error{Line: n.Line, Message: "the file is nested too deeply",
			Fix: fmt.Sprintf("nest children and lookups at most %d deep", maxNesting)}
	case e.nodes > maxYAMLNodes || e.bytes > maxYAMLBytes:
		return &Error{Line: n.Line, Message: "the file is too large once its aliases are written out", Fix: "use fewer aliases of aliases"}
	case n.Kind == yaml.AliasNode:
		return e.measure(n.Alias, depth+1)
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		// YAML would drop the word, and leave the rest to be misread.
		return &Error{Line: n.Line, Message: "a value starts with !, which YAML takes for a tag", Fix: "put quotes around the value"}
	}
	for _, child := range n.Content {
		if err := e.measure(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

var (
	libraryMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unknownAnchor  = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	codeFence      = regexp.MustCompile("(?m)^ *```")
	oddSpace       = regexp.MustCompile(`(?m)^ *(?:[\w.-]+:|-)? *[\x{A0}\x{2000}-\x{200B}\x{202F}\x{3000}]`)
	tabIndent      = regexp.MustCompile(`(?m)^ *\t`)
	bareVariable   = regexp.MustCompile(`(?m)^[^#\n]*[{\[,] *(?:[\w-]+: +)?[^\s"'{\[,]*\$\{`)
)

// syntaxError names the usual causes, which the library's own words hide.
func syntaxError(text string, err error) *Error {
	lineAt := func(offset int) int { return 1 + strings.Count(text[:max(offset, 0)], "\n") }
	if m := unknownAnchor.FindStringSubmatch(err.Error()); m != nil {
		// The library's message holds the word, which may be a password.
		return &Error{Line: lineAt(strings.Index(text, "*"+m[1])), Message: "a value starts with *, but no anchor has that name",
			Fix: "put quotes around the value"}
	}
	m := libraryMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1]) // absent for the first line
	line = max(line, 1)
	for _, cause := range []struct {
		pattern      *regexp.Regexp
		symptom      string // the library's words when the cause may be on another line than it reports
		message, fix string
	}{
		{tabIndent, "tab", "this line is indented with a tab, which YAML forbids", "indent with spaces"},
		{bareVariable, "expected ','", "a ${VARIABLE} inside { } or [ ] needs quotes", `write it as "${VARIABLE}"`},
		{codeFence, "cannot start any token", "this line is a Markdown code fence", "remove it"},
		{oddSpace, "", "this line holds a non-breaking or other unusual space, as text copied from a web page does",
			"type its spaces again"},
	} {
		for _, at := range cause.pattern.FindAllStringIndex(text, maxCauses) {
			if n := lineAt(at[0]); n == line || n >= line-1 && strings.Contains(m[2], cause.symptom) {
				return &Error{Line: n, Message: cause.message, Fix: cause.fix}
			}
		}
	}
	return &Error{
		Line:    line,
		Message: "not valid YAML, here or just below: " + m[2],
		Fix:     `check the indentation, and put 'single quotes' around a value that holds ": " or " #" or starts with a quote or a symbol`,
	}
}

// maxCauses bounds the search for the cause of a syntax error.
const maxCauses = 100
