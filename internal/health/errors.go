// Package health sorts errors by the caller's next move, and keeps what an
// operator is told about each stage.
package health

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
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
