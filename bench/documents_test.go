package main

import (
	"strings"
	"testing"
)

func TestSameAdIgnoresOnlyForm(t *testing.T) {
	const ad = `{"adid":7,"title":"Bicycle","updated":"2026-01-02T03:04:05.5Z",` +
		`"images":[{"imageid":1},{"imageid":2}],"attributes":[{"attributeid":3,"value":"red"}]}`
	for _, c := range []struct {
		name, old, new string
		same           bool
	}{
		{"another order", `{"imageid":1},{"imageid":2}`, `{"imageid":2},{"imageid":1}`, true},
		{"another time zone", "03:04:05.5Z", "04:04:05.500+01:00", true},
		{"a field of the tool's own", `"adid":7`, `"adid":7,"_meta":{}`, true},
		{"another title", "Bicycle", "Tricycle", false},
		{"another time", "05.5Z", "05Z", false},
		{"a child is missing", `,{"imageid":2}`, "", false},
		{"a child differs", "red", "blue", false},
		{"no document", ad, "", false},
	} {
		if got := sameAd([]byte(strings.Replace(ad, c.old, c.new, 1)), []byte(ad)); got != c.same {
			t.Errorf("%s: the same is %t", c.name, got)
		}
	}
}
