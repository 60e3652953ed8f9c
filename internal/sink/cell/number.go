package cell

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/auditrelay/auditrelay/internal/record"
	"github.com/auditrelay/auditrelay/internal/row"
)

// maxDigits bounds a number on either side of its point, since 1e999999999 is short.
const maxDigits = 1000

var errTooManyDigits = fmt.Errorf("has more than %d digits", maxDigits)

// appendExact writes a Long or a Decimal. It moves digits, and does no arithmetic.
func appendExact(b []byte, t *row.Type, m *record.Member) ([]byte, error) {
	// MySQL's boolean is an integer.
	if t.Kind == row.Long && (m.Kind == row.Long || m.Kind == row.Bool) {
		return strconv.AppendInt(b, m.Int, 10), nil
	}
	var scratch, digitScratch [48]byte
	text, err := numberText(scratch[:0], m)
	if err != nil {
		return nil, err
	}
	n, err := parseNumber(digitScratch[:0], text)
	if err != nil {
		return nil, err
	}
	whole, fraction := max(0, n.point), max(0, len(n.digits)-n.point)
	if t.Precision > 0 && (fraction > t.Scale || whole > t.Precision-t.Scale) {
		return nil, fmt.Errorf("does not fit decimal(%d,%d) without rounding or overflow", t.Precision, t.Scale)
	}
	start := len(b)
	b = n.append(b)
	if t.Kind == row.Long && (fraction > 0 || whole > 18) {
		if _, err := strconv.ParseInt(string(b[start:]), 10, 64); err != nil {
			return nil, errWrongType
		}
	}
	return b, nil
}

// number is ±0.digits × 10^point. Its digits have no zero at either end.
type number struct {
	negative bool
	digits   []byte
	point    int
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func parseNumber(scratch, text []byte) (number, error) {
	n := number{digits: scratch}
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		n.negative = text[0] == '-'
		text = text[1:]
	}
	var anyDigit, afterPoint bool
	for ; len(text) > 0 && (isDigit(text[0]) || text[0] == '.' && !afterPoint); text = text[1:] {
		c := text[0]
		if c == '.' {
			afterPoint = true
			continue
		}
		anyDigit = true
		if !afterPoint {
			n.point++
		}
		if c == '0' && len(n.digits) == 0 {
			n.point--
		} else {
			n.digits = append(n.digits, c)
		}
	}
	if !anyDigit || len(text) > 0 && text[0] != 'e' && text[0] != 'E' {
		return n, errWrongType
	}
	if len(text) > 0 {
		exponent, err := strconv.ParseInt(string(text[1:]), 10, 24)
		if errors.Is(err, strconv.ErrRange) {
			return n, errTooManyDigits
		}
		if err != nil {
			return n, errWrongType
		}
		n.point += int(exponent)
	}
	n.digits = bytes.TrimRight(n.digits, "0")
	if len(n.digits) == 0 {
		return number{}, nil
	}
	if n.point > maxDigits || len(n.digits)-n.point > maxDigits {
		return n, errTooManyDigits
	}
	return n, nil
}

func (n number) append(b []byte) []byte {
	if n.negative {
		b = append(b, '-')
	}
	whole := min(max(0, n.point), len(n.digits))
	b = append(b, n.digits[:whole]...)
	if whole == 0 {
		b = append(b, '0')
	}
	for range n.point - len(n.digits) {
		b = append(b, '0')
	}
	if whole == len(n.digits) {
		return b
	}
	b = append(b, '.')
	for range -n.point {
		b = append(b, '0')
	}
	return append(b, n.digits[whole:]...)
}
