package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

// logFormat is the value of --log-format.
type logFormat string

const (
	textLog logFormat = "text"
	jsonLog logFormat = "json"
)

func (f *logFormat) String() string { return string(*f) }
func (f *logFormat) Type() string   { return "format" }

func (f *logFormat) Set(value string) error {
	if value != string(textLog) && value != string(jsonLog) {
		return errors.New("it must be text or json")
	}
	*f = logFormat(value)
	return nil
}

func (f logFormat) logger(w io.Writer) *slog.Logger {
	if f == jsonLog {
		return slog.New(slog.NewJSONHandler(printableLines{w}, nil))
	}
	return slog.New(slog.NewTextHandler(w, nil))
}

// printError prints the error that ends a command, in a form that whatever reads
// the log can parse.
func (f logFormat) printError(w io.Writer, err error) {
	fix := health.FixOf(err)
	if f == jsonLog {
		f.logger(w).Error("exiting", "reason", err.Error(), "fix", fix)
		return
	}
	fmt.Fprintf(w, "error: %s\n", flow.Printable(health.OneLine(err)))
	if fix != "" {
		fmt.Fprintf(w, "  fix: %s\n", flow.Printable(fix))
	}
}

// printableLines escapes the control characters that slog's JSON lets through.
// Each write is one line.
type printableLines struct{ io.Writer }

func (w printableLines) Write(line []byte) (int, error) {
	_, err := io.WriteString(w.Writer, flow.Printable(strings.TrimSuffix(string(line), "\n"))+"\n")
	return len(line), err
}
