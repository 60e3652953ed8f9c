package config

import (
	"strings"
	"testing"
)

func TestHTTPToken(t *testing.T) {
	const good = "0123456789abcdef"
	for given, want := range map[string]string{
		good:                   "",
		" " + good + "\r\n":    "",
		"hunter2":              "fewer than 16",
		"hunter2 " + good:      "a space",
		"hunter2\u00e9" + good: "not ASCII",
	} {
		c, err := Parse("a.yaml", []byte("http:\n  listen: off\n  token: ${TOKEN}"), HTTPSection, env("TOKEN", given), Backends)
		if err != nil {
			t.Fatal(err)
		}
		token, err := c.HTTP.ReadToken()
		if want == "" {
			equal(t, token, good)
			continue
		}
		if wantError(t, err, 3, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the token: %v", err)
		}
	}
}
