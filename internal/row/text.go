package row

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
)

const (
	timeLayout  = "15:04:05.999999"
	localLayout = "2006-01-02T" + timeLayout
	endOfDay    = "24:00:00" // a valid time in SQL, and distinct from midnight
)

// Format writes a scalar value as text that Parse reads back exactly: numbers
// in full, bytes in hex, and times in ISO 8601.
func Format(t Type, v any) string {
	switch v := v.(type) {
	case string:
		return v
	case []byte:
		return hex.EncodeToString(v)
	case [16]byte:
		return fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:])
	case *big.Int:
		divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Scale)), nil)
		return new(big.Rat).SetFrac(v, divisor).FloatString(t.Scale)
	case int64:
		switch t.Kind {
		case Date:
			return time.Unix(v*86400, 0).UTC().Format(time.DateOnly)
		case Time:
			if v == MicrosPerDay {
				return endOfDay
			}
			return time.UnixMicro(v).UTC().Format(timeLayout)
		case Timestamp:
			return time.UnixMicro(v).UTC().Format(localLayout) + "Z"
		case LocalTimestamp:
			return time.UnixMicro(v).UTC().Format(localLayout)
		default:
			return strconv.FormatInt(v, 10)
		}
	default:
		return fmt.Sprint(v)
	}
}

// Parse reads a scalar value from text. It never rounds.
func Parse(t Type, text string) (any, error) {
	if t.Kind == String {
		return text, nil
	}
	v, err := parse(t, strings.TrimSpace(text))
	if err != nil {
		name := t.Kind.String()
		if t.Kind == Decimal {
			name = fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale)
		}
		return nil, fmt.Errorf("%.80q is not a %s", text, name)
	}
	return v, nil
}

var errSyntax = errors.New("bad syntax")

func parse(t Type, text string) (any, error) {
	switch t.Kind {
	case Bool:
		return strconv.ParseBool(text)
	case Long:
		return strconv.ParseInt(text, 10, 64)
	case Float:
		f, err := strconv.ParseFloat(text, 32)
		return float32(f), err
	case Double:
		return strconv.ParseFloat(text, 64)
	case Bytes:
		return hex.DecodeString(strings.TrimPrefix(text, `\x`))
	case UUID:
		b, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
		if err != nil || len(b) != 16 {
			return nil, errSyntax
		}
		return [16]byte(b), nil
	case Decimal:
		return parseDecimal(t, text)
	case Date:
		day, err := parseTime(time.DateOnly, text)
		return day.Unix() / 86400, err
	case Time:
		if text == endOfDay {
			return MicrosPerDay, nil
		}
		return parseMicros(localLayout, "1970-01-01T"+text)
	case Timestamp:
		return parseMicros(localLayout+"Z07:00", text)
	case LocalTimestamp:
		return parseMicros(localLayout, text)
	default:
		return nil, errSyntax
	}
}

func parseMicros(layout, text string) (int64, error) {
	// time.Parse drops what is finer than a nanosecond, so look at the text.
	if i := strings.IndexAny(text, ".,"); i >= 0 {
		fraction := text[i+1 : len(text)-len(strings.TrimLeft(text[i+1:], "0123456789"))]
		if len(strings.TrimRight(fraction, "0")) > 6 {
			return 0, errSyntax
		}
	}
	at, err := parseTime(layout, text)
	if err != nil || !time.UnixMicro(at.UnixMicro()).Equal(at) { // beyond what 64 bits hold
		return 0, errSyntax
	}
	return at.UnixMicro(), nil
}

// parseTime also takes the years before 0 and after 9999, which time.Format
// writes but time.Parse refuses.
func parseTime(layout, text string) (time.Time, error) {
	if len(text) < len(time.DateOnly) {
		return time.Time{}, errSyntax
	}
	end := strings.IndexByte(text[1:], '-') + 1
	year, err := strconv.ParseInt(text[:end], 10, 24)
	if err != nil || end < 4 {
		return time.Time{}, errSyntax
	}
	// The calendar repeats every 400 years.
	standIn := 2000 + int(year%400)
	at, err := time.Parse(layout, strconv.Itoa(standIn)+strings.Replace(text[end:], " ", "T", 1))
	if err != nil {
		return time.Time{}, errSyntax
	}
	return at.UTC().AddDate(int(year)-standIn, 0, 0), nil
}

func parseDecimal(t Type, text string) (*big.Int, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	if strings.ContainsAny(fraction, "+-") || strings.Trim(whole, "+-")+fraction == "" {
		return nil, errSyntax
	}
	if strings.Trim(whole, "+-") == "" {
		whole += "0"
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > t.Scale || len(strings.TrimLeft(whole, "+-0")) > t.Precision-t.Scale {
		return nil, errSyntax
	}
	n, ok := new(big.Int).SetString(whole+fraction+strings.Repeat("0", t.Scale-len(fraction)), 10)
	if !ok {
		return nil, errSyntax
	}
	return n, nil
}
