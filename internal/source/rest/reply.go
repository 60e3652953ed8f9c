package rest

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/jsontext"
	"github.com/auditrelay/auditrelay/internal/row"
	"github.com/auditrelay/auditrelay/internal/source"
)

// resize changes what one reply holds. A reply that does not fit gives up its
// share in the same step, so the last one that is still reading always fits.
func (c *call) resize(from, to int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held -= from
	if c.held+to > maxCallBytes {
		return false
	}
	c.held += to
	return true
}

// readDocument counts bytes as they arrive, after decompression, since a reply's
// stated length says nothing about either.
func (c *call) readDocument(body io.Reader) (row.Document, error) {
	var text bytes.Buffer
	for {
		held := text.Len()
		_, err := io.CopyN(&text, body, 64<<10)
		switch {
		case !c.resize(held, text.Len()):
			return nil, source.ErrNotTried
		case text.Len() > maxReplyBytes:
			err = health.Parkf("the backend's reply is larger than 16 MiB").WithFix("make the backend leave out large fields")
		case err == nil:
			continue
		case errors.Is(err, io.EOF):
			var document row.Document
			if document, err = checkDocument(text.Bytes()); err == nil {
				return document, nil
			}
		}
		c.resize(text.Len(), 0)
		return nil, err
	}
}

func checkDocument(text []byte) (row.Document, error) {
	text = bytes.Trim(jsontext.TrimBOM(text), " \t\r\n")
	var problem string
	switch {
	case len(text) == 0:
		problem = "is empty"
	case !utf8.Valid(text):
		problem = "is not UTF-8"
	case !json.Valid(text):
		problem = "is not valid JSON"
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
			problem += fmt.Sprintf(" at byte %d (JSON has no NaN, Infinity, comments or trailing commas)", syntax.Offset)
		}
	case text[0] != '{':
		problem = "is JSON, but not an object"
	default:
		return text, nil
	}
	return nil, health.Parkf("the backend's reply %s", problem).
		WithFix("check that fetch.http.url leads to one entity as a JSON object, and not to a list or a login page")
}

// discard reads a short reply to its end, which keeps the connection usable. A
// reply of unknown length might never end, and is not worth waiting for.
func discard(response *http.Response) {
	if n := response.ContentLength; n > 0 && n <= 16<<10 {
		_, _ = io.Copy(io.Discard, response.Body) // the status is all that counts
	}
}

// checkIdentity refuses a reply that says it is another entity, as from a
// backend that ignores a parameter, or redirects a merged record.
func checkIdentity(e *entity.Entity, key row.Key, document row.Document) error {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(document, &members) // checkDocument has found it to be an object
	for i, f := range e.Key {
		_, exact := members[f.Name]
		for name, value := range members {
			named := name == f.Name || !exact && strings.EqualFold(name, f.Name)
			// The value is not shown: a backend can echo credentials.
			if named && !isValue(value, e.KeyColumns[i], f.Type, key[i]) {
				return health.Parkf("the backend's reply has another %q than the key that was asked for", name).
					WithFix("check that fetch.http.url selects by this key; " +
						"if that member means something else, give the key's field another name with rename")
			}
		}
	}
	return nil
}

// isValue allows for the ways in which a backend may spell a key's value.
func isValue(member json.RawMessage, c *entity.Column, t row.Type, value any) bool {
	text, quoted := string(member), member[0] == '"'
	if text == "null" || member[0] == '{' || member[0] == '[' || quoted && json.Unmarshal(member, &text) != nil {
		return false
	}
	want := row.Format(t, value)
	switch {
	case text == want:
		return true
	case t.Kind == row.Long || t.Kind == row.Decimal || c.SQLType == "numeric":
		return sameNumber(text, want)
	case c.SQLType == "bpchar":
		return strings.TrimRight(text, " ") == strings.TrimRight(want, " ")
	case t.Kind == row.String:
		return c.Loose && strings.EqualFold(text, want)
	}
	if b, ok := value.([]byte); ok {
		text = strings.TrimRight(text, "=")
		return strings.EqualFold(text, want) ||
			text == base64.RawStdEncoding.EncodeToString(b) || text == base64.RawURLEncoding.EncodeToString(b)
	}
	got, err := row.Parse(t, text)
	if err != nil || !quoted {
		// A time in a unit or a layout that only the backend knows proves nothing.
		return t.Kind >= row.Date && t.Kind <= row.LocalTimestamp
	}
	return row.Format(t, got) == want
}

func sameNumber(a, b string) bool {
	const maxLength = 4000 // parsing takes quadratic time
	if len(a) > maxLength {
		return false
	}
	x, xOK := new(big.Rat).SetString(a)
	y, yOK := new(big.Rat).SetString(b)
	return xOK && yOK && x.Cmp(y) == 0
}
