package health

import (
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
