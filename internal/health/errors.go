// Package health sorts errors by the caller's next move, and keeps what an
// operator is told about each stage.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Kind says what to do about an error.
type Kind int

const (
	// Wait means that something we depend on is down: back off and try again.
	// Unclassified errors are of this kind, because waiting never loses data.
	Wait Kind = iota
	// Park means that one entity cannot be published: set it aside and go on.
	Park
	// Stop means that going on would break a promise. Someone has to act.
	Stop
	// Usage means that the command line or the config is wrong. A running
	// service treats it as Stop.
	Usage
)

// Error is an error with a kind and, where one is known, a fix.
type Error struct {
	Kind Kind
	Err  error
	Fix  string

	public, publicFix string // see Public; a Park error is about a row, so it has neither
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// WithFix says what the reader of the error should do about it.
func (e *Error) WithFix(format string, args ...any) *Error {
	e.Fix = fmt.Sprintf(format, args...)
	if e.Kind != Park {
		e.publicFix = publicText(format, args)
	}
	return e
}

// Waitf returns a Wait error. Like its siblings, it understands %w.
func Waitf(format string, args ...any) *Error {
	return &Error{Kind: Wait, Err: fmt.Errorf(format, args...), public: publicText(format, args)}
}

// Parkf returns a Park error.
func Parkf(format string, args ...any) *Error {
	return &Error{Kind: Park, Err: fmt.Errorf(format, args...)}
}

// Stopf returns a Stop error.
func Stopf(format string, args ...any) *Error {
	return &Error{Kind: Stop, Err: fmt.Errorf(format, args...), public: publicText(format, args)}
}

// Usagef returns a Usage error.
func Usagef(format string, args ...any) *Error {
	return &Error{Kind: Usage, Err: fmt.Errorf(format, args...), public: publicText(format, args)}
}

// KindOf returns the outermost kind in err's chain.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Wait
}

// Halts reports whether err needs someone to act before work can go on.
func Halts(err error) bool {
	kind := KindOf(err)
	return kind == Stop || kind == Usage
}

// FixOf returns the outermost fix in err's chain, or "".
func FixOf(err error) string { return outermost(err, func(e *Error) string { return e.Fix }) }

// outermost returns the first text in err's chain that is not "".
func outermost(err error, text func(*Error) string) string {
	if e, ok := errors.AsType[*Error](err); ok {
		return cmp.Or(text(e), outermost(e.Err, text))
	}
	return ""
}

// OneLine returns an error's text with "; " between the errors that errors.Join has put on lines
// of their own. Any other line break may be a user's text, and is left for the printer to escape.
func OneLine(err error) string {
	text := err.Error()
	if !strings.Contains(text, "\n") {
		return text
	}
	causes := []error{errors.Unwrap(err)}
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		causes = several.Unwrap()
	}
	var lines, parts []string
	for _, cause := range causes {
		if cause != nil {
			lines = append(lines, cause.Error())
			parts = append(parts, OneLine(cause))
		}
	}
	if text == strings.Join(lines, "\n") {
		return strings.Join(parts, "; ")
	}
	for i := range lines {
		text = strings.Replace(text, lines[i], parts[i], 1)
	}
	return text
}

// An error's text can quote a row, and so can anything that a driver or a server has said. What a
// broker keeps for a group is beyond the topics' ACLs and deadlines, so it gets an error's public
// form: the format, which is a constant, with only those arguments that are known not to be data.

// Withheld stands in a public text for what may be data.
const Withheld = "…"

// Plain is an argument that holds no data, such as a command or a sentence of our own.
type Plain string

// HoldsNoData lets an argument into the public form of an error. Other types may have it too.
func (Plain) HoldsNoData() {}

var (
	directive = regexp.MustCompile(`%([^a-zA-Z%\[]*)(?:\[(\d+)\])?([a-zA-Z%])`)
	// A format such as "table %s" says itself that its argument is a name.
	beforeName = regexp.MustCompile(`\b(table|column|topic|subject) $`)
)

// Public returns an error's reason and fix with all that may be data withheld.
func Public(err error) (reason, fix string) {
	return publicReason(err), outermost(err, func(e *Error) string { return e.publicFix })
}

// publicReason goes by the outermost of our own errors. From any other error it takes only a code.
func publicReason(err error) string {
	if e, ok := errors.AsType[*Error](err); ok && e.public != "" {
		return e.public
	}
	if e, ok := errors.AsType[*kerr.Error](err); ok {
		return e.Message
	}
	if e, ok := errors.AsType[syscall.Errno](err); ok {
		return e.Error()
	}
	if e, ok := errors.AsType[sqlError](err); ok {
		return Withheld + " (SQLSTATE " + e.SQLState() + ")"
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	return Withheld
}

type sqlError interface {
	error
	SQLState() string
}

// publicText is fmt.Sprintf for a public form.
func publicText(format string, args []any) string {
	var text strings.Builder
	var done, next int
	for _, at := range directive.FindAllStringSubmatchIndex(format, -1) {
		before, flags, verb := format[done:at[0]], format[at[2]:at[3]], format[at[6]]
		text.WriteString(before)
		done = at[1]
		if verb == '%' {
			text.WriteByte('%')
			continue
		}
		if at[4] >= 0 {
			position, _ := strconv.Atoi(format[at[4]:at[5]]) // they are digits
			next = position - 1
		}
		if strings.Contains(flags, "*") || next < 0 || next >= len(args) {
			return text.String() + Withheld // which argument is which is no longer sure
		}
		text.WriteString(publicArgument(before, verb, args[next]))
		next++
	}
	return text.String() + format[done:]
}

// publicArgument takes %d for a count or a position. A row's value is to be written with another verb.
func publicArgument(before string, verb byte, arg any) string {
	switch arg := arg.(type) {
	case error:
		return publicReason(arg)
	case interface{ HoldsNoData() }, time.Duration:
		return fmt.Sprint(arg)
	}
	value := reflect.ValueOf(arg)
	if verb == 'd' && (value.CanInt() || value.CanUint()) || verb == 's' && beforeName.MatchString(before) {
		return fmt.Sprintf("%"+string(verb), arg)
	}
	return Withheld
}
