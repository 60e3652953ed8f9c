package rest

import (
	"encoding/base64"
	"encoding/json"
	"math/big"
	"strings"

	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/row"
)

// checkIdentity refuses a reply that says it is another entity, as from a
// backend that ignores a parameter, or redirects a merged record.
func checkIdentity(e *entity.Entity, key row.Key, document row.Document) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(document, &members); err != nil {
		return health.Parkf("the backend's reply is not a JSON object")
	}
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
