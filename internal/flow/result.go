package flow

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Result is what a command prints of a flow.
type Result struct {
	JSON  any      // with --json
	Lines []string // otherwise
	// Found says that something needs attention, so the command exits with 3.
	Found bool
}

// Printf adds a line.
func (r *Result) Printf(format string, args ...any) {
	r.Lines = append(r.Lines, fmt.Sprintf(format, args...))
}

// Field adds a labelled line that goes under a heading.
func (r *Result) Field(label, format string, args ...any) {
	r.Printf("  %-13s %s", label, fmt.Sprintf(format, args...))
}

// Columns lines up the cells of some rows.
func Columns(rows [][]string) []string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		for _, cell := range cells {
			fmt.Fprint(w, Printable(cell), "\t")
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // A strings.Builder never fails.
	var lines []string
	for line := range strings.Lines(text.String()) {
		lines = append(lines, strings.TrimRight(line, " \n"))
	}
	return lines
}

// Printable keeps row data from steering the terminal. It escapes as JSON does, so JSON keeps its meaning.
func Printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Count returns "1 key" or "2 keys".
func Count[N int | int64](n N, noun string) string { return fmt.Sprintf("%d %s", n, Plural(n, noun)) }

// Plural returns "key" or "keys".
func Plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return noun
	}
	if strings.HasSuffix(noun, "x") {
		return noun + "es"
	}
	return noun + "s"
}

// Grouped writes a number as the console does, with commas between the thousands.
func Grouped[N int | int64](n N) string { return message.NewPrinter(language.English).Sprint(n) }

// Seconds writes an age.
func Seconds(s float64) string {
	d := time.Duration(s * float64(time.Second))
	if d < 10*time.Second {
		return fmt.Sprintf("%.1fs", s)
	}
	return d.Round(time.Second).String()
}

// OneOf lists at least two choices, as in "bad, late or result".
func OneOf(choices []string) string {
	last := len(choices) - 1
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
