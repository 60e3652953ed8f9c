package rest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"unicode/utf8"

	"github.com/auditrelay/auditrelay/internal/health"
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
	text = bytes.Trim(bytes.TrimPrefix(text, []byte("\uFEFF")), " \t\r\n")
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
