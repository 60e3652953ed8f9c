package jsontext

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	// ErrUTF8 completes a sentence about some text.
	ErrUTF8 = errors.New("is not valid UTF-8")
	// ErrTooDeep says that a document goes beyond MaxDepth.
	ErrTooDeep = fmt.Errorf("the JSON nests more than %d levels deep", MaxDepth)
)

// MaxDepth is how deep the objects and arrays of a JSON document may nest.
const MaxDepth = 64

// TrimBOM removes a byte order mark. Unlike the decoder of x/text, it leaves invalid UTF-8 as
// it is, which matters because a document must be refused for it, and a schema's text decides its id.
func TrimBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// ParseObject reads a JSON object, keeping the text of its numbers.
func ParseObject(text []byte) (map[string]any, error) {
	if !utf8.Valid(text) { // encoding/json would silently replace the bytes
		return nil, fmt.Errorf("the JSON %w", ErrUTF8)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var v any
	if err := decoder.Decode(&v); err != nil {
		return nil, fmt.Errorf("not JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the JSON value")
	}
	object, ok := v.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("the JSON is %s, not an object", Describe(v))
	}
	if deeperThan(MaxDepth, v) {
		return nil, ErrTooDeep
	}
	return object, nil
}

func deeperThan(levels int, value any) bool {
	switch v := value.(type) {
	case []any:
		return levels == 0 || slices.ContainsFunc(v, func(item any) bool { return deeperThan(levels-1, item) })
	case map[string]any:
		for _, member := range v {
			if levels > 0 && deeperThan(levels-1, member) {
				return true
			}
		}
		return levels == 0
	default:
		return false
	}
}

// Describe describes a parsed value for error messages.
func Describe(v any) string {
	switch v.(type) {
	case nil:
		return "null"
	case bool:
		return "a boolean"
	case json.Number:
		return "a number"
	case string:
		return "a string"
	case []any:
		return "an array"
	default:
		return "an object"
	}
}

// ParseBase64 reads either alphabet, with or without padding.
func ParseBase64(text string) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	b, err := encoding.DecodeString(strings.TrimRight(text, "="))
	if err != nil {
		return nil, fmt.Errorf("%.80q is not base64", text)
	}
	return b, nil
}
