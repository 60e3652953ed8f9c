package avro

import (
	"errors"
	"fmt"
	"strings"

	"github.com/auditrelay/auditrelay/internal/row"
)

var errDropped = errors.New("has lost its column or table, and has no default and does not allow null")

// IsDropped reports whether compiling failed on a field whose column is gone, and which nothing can fill.
func IsDropped(err error) bool {
	at, ok := errors.AsType[*pathError](err)
	return ok && errors.Is(at.err, errDropped)
}

// WrongCount explains that a record has too few or too many values.
func WrongCount(values []any, columns []row.Field) error {
	return fmt.Errorf("%d values for %d fields", len(values), len(columns))
}

var errNull = errors.New("is null, which its field does not allow")

// WrongType explains why v is not of the Go type that was expected.
func WrongType(v any, want fmt.Stringer) error {
	switch v := v.(type) {
	case nil:
		return errNull
	case row.Unfit:
		return errors.New(v.Reason)
	default:
		return fmt.Errorf("a %T cannot be written as %s", v, want)
	}
}

// pathError is an error about one place in a record, such as images[2].price.
// The path is built while the error is returned, so success pays nothing for it.
type pathError struct {
	path string
	err  error
}

func (e *pathError) Error() string { return strings.TrimPrefix(e.path, ".") + ": " + e.err.Error() }

func within(step string, err error) error {
	if e, ok := err.(*pathError); ok { //nolint:errorlint // a wrapped one already has its text
		return &pathError{step + e.path, e.err}
	}
	return &pathError{step, err}
}

// InField adds a field to the front of the path that an error names.
func InField(name string, err error) error { return within("."+name, err) }

// InElement adds an array's index to the front of the path that an error names.
func InElement(i int, err error) error { return within(fmt.Sprintf("[%d]", i), err) }
