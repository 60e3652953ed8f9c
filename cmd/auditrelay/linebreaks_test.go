package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/health"
)

func TestAMistypedCommandGetsASuggestion(t *testing.T) {
	for typed, want := range map[string]string{
		"statsu":   "error: unknown command \"statsu\" for \"auditrelay\"\n  fix: did you mean status?\n",
		"s\ntatus": "error: unknown command \"s\\ntatus\" for \"auditrelay\"\n  fix: did you mean status?\n",
		"--a\nb":   "error: unknown flag: --a\\u000ab\n  fix: see `auditrelay --help`\n",
	} {
		var out strings.Builder
		if code := execute(t.Context(), []string{typed}, &out, &out); code != exitUsage || out.String() != want {
			t.Errorf("%q exits with %d, and prints %q", typed, code, out.String())
		}
	}
}

func TestJoinedErrorsShareALineAndUsersTextStaysEscaped(t *testing.T) {
	joined := errors.Join(errors.New("no row a\nb"), errors.Join(errors.New("second"), errors.New("third")))
	var out strings.Builder
	(&app{stderr: &out}).printError(health.Stopf("table %s: %w", "c\nd", fmt.Errorf("reading: %w", joined)))
	if want := `error: table c\u000ad: reading: no row a\u000ab; second; third` + "\n"; out.String() != want {
		t.Errorf("got %q", out.String())
	}
}
