package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
)

// report prints a result as JSON or, through text, for people.
func (a *app) report(result any, text func()) error {
	if !a.json {
		text()
		return nil
	}
	b, err := json.Marshal(result)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(a.stdout, flow.Printable(string(b)))
	return err
}

// show prints the result of a step, unless that has failed, and returns the command's outcome.
func (a *app) show(result flow.Result, err error) error {
	if err != nil {
		return err
	}
	err = a.report(result.JSON, func() {
		for _, line := range result.Lines {
			a.printf("%s", line)
		}
	})
	return cmp.Or(err, foundIf(result.Found))
}

// printf prints one line of a result.
func (a *app) printf(format string, args ...any) {
	fmt.Fprintln(a.stdout, flow.Printable(fmt.Sprintf(format, args...)))
}

// notef prints one line that is not part of the result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, flow.Printable(fmt.Sprintf(format, args...)))
}

func (a *app) logger() *slog.Logger {
	if a.logFormat == "json" {
		return slog.New(slog.NewJSONHandler(printableLines{a.stderr}, nil))
	}
	return slog.New(slog.NewTextHandler(a.stderr, nil))
}

// printError prints the error that ends a command, in a form that whatever reads the log can parse.
func (a *app) printError(err error) {
	fix := health.FixOf(err)
	if a.logFormat == "json" {
		a.logger().Error("exiting", "reason", err.Error(), "fix", fix)
		return
	}
	a.notef("error: %s", health.OneLine(err))
	if fix != "" {
		a.notef("  fix: %s", fix)
	}
}

// printableLines escapes the control characters that slog's JSON lets through.
// Each write is one line.
type printableLines struct{ io.Writer }

func (w printableLines) Write(line []byte) (int, error) {
	_, err := io.WriteString(w.Writer, flow.Printable(strings.TrimSuffix(string(line), "\n"))+"\n")
	return len(line), err
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// progress is a bar on a terminal, and a line now and then in a log.
type progress struct {
	w        io.Writer
	terminal bool
	shown    time.Time
}

func (a *app) progress() *progress {
	return &progress{w: a.stderr, terminal: isTerminal(a.stderr)}
}

// update shows how far a job is. The total may be a guess, or 0 if unknown.
func (p *progress) update(label string, done, total int64) {
	interval := 5 * time.Second
	if p.terminal {
		interval = 100 * time.Millisecond
	}
	if time.Since(p.shown) < interval {
		return
	}
	p.shown = time.Now()
	label = flow.Printable(label)
	line := fmt.Sprintf("%s %d", label, done)
	if total > 0 {
		const width = 30
		total = max(total, done)
		filled := int(width * done / total)
		bar := strings.Repeat("#", filled) + strings.Repeat("-", width-filled)
		line = fmt.Sprintf("%s [%s] %3d%%  %d/%d", label, bar, 100*done/total, done, total)
	}
	if p.terminal {
		fmt.Fprintf(p.w, "\r\x1b[K%s", line)
	} else {
		fmt.Fprintln(p.w, line)
	}
}

// clear takes the bar away.
func (p *progress) clear() {
	if p.terminal && !p.shown.IsZero() {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}
