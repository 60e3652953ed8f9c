package flow

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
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

// StatusOptions is what the flows of one `status` share.
type StatusOptions struct {
	Cluster *kafka.Cluster
	Notices []Notice // of all running instances
	MaxLag  time.Duration
	Tables  TableChoice
	// EndTurn lets the next flow be asked while this one only waits. A flow need not call it.
	EndTurn func()
}

// Status is how a flow stands. Its lines go under a heading that names the flow.
type Status struct {
	Result
	Verdict Verdict
	// Err is why something is unknown, or nil.
	Err error
}

// Judge begins a status with the verdict on some evidence, which has just been gathered.
func (o StatusOptions) Judge(e Evidence) Status {
	e.Notices, e.MaxLag = o.Notices, o.MaxLag
	if e.Unmeasured == nil {
		e.MeasuredAt = time.Now()
	}
	v := Judge(e)
	s := Status{Verdict: v, Err: e.Unmeasured}
	s.Found = v.Troubled()
	if v.State == OK || v.State == DeadLetters { // Dead letters have a line of their own.
		return s
	}
	s.Field(string(v.State), "%s", v.Reason)
	if v.Instance != "" {
		where := fmt.Sprintf("the %s at %s, since %s", cmp.Or(v.Stage, "copy"), v.Instance, v.Since.UTC().Format(time.RFC3339))
		if strings.Contains(v.Reason+v.Fix, health.Withheld) {
			where += "; its log and console have what is left out here"
		}
		s.Field("where", "%s", where)
	}
	if v.Fix != "" {
		s.Field("fix", "%s", v.Fix)
	}
	return s
}

// Letters adds the line about dead letters. The count is nil if it is unknown, and detail may stand in for it.
func (s *Status) Letters(ref string, count *int, detail string) {
	switch {
	case count == nil:
		s.Field("dead letters", "unknown")
	case *count == 0:
		s.Field("dead letters", "none")
	default:
		s.Field("dead letters", "%s; see `auditrelay dead-letters list %s`", cmp.Or(detail, strconv.Itoa(*count)), ref)
	}
}

// Text words a lag, which may be nil, of rows, records or the like.
func (l *Lag) Text(noun string) string {
	switch {
	case l == nil:
		return "lag unknown"
	case l.Records == 0:
		return "lag 0"
	case l.Approximate:
		return fmt.Sprintf("lag up to %s, %s", Count(l.Records, noun), Seconds(l.Seconds))
	default:
		return fmt.Sprintf("lag %s, %s", Count(l.Records, noun), Seconds(l.Seconds))
	}
}

// InstancesText words how many instances run a stage, which is nil if unknown.
func InstancesText(n *int) string {
	switch {
	case n == nil:
		return "copies unknown"
	case *n == 0:
		return "not running"
	case *n == 1:
		return "1 copy"
	default:
		return fmt.Sprintf("%d copies", *n)
	}
}

// LeaderText is InstancesText for a stage that one instance runs while the others stand by.
func LeaderText(leader string, instances *int) string {
	switch {
	case instances == nil || *instances == 0:
		return InstancesText(instances)
	case leader == "":
		return "electing a leader"
	default:
		return fmt.Sprintf("led by %s, with %d on standby", leader, *instances-1)
	}
}

// ProblemOf makes a finding of an error that keeps a flow from running.
func ProblemOf(check string, err error) *health.Finding {
	return &health.Finding{Check: check, Level: health.Problem, Message: health.OneLine(err), Fix: health.FixOf(err)}
}

// SplitProblem sorts the outcome of a check: an error that halts is a problem of the flow, and any other only leaves that unknown.
func SplitProblem(check string, err error) (*health.Finding, error) {
	if health.Halts(err) {
		return ProblemOf(check, err), nil
	}
	return nil, err
}
