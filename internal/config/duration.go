package config

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var durationTerm = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+) *([a-zµ]+) *`)

// duration reads a positive duration.
func (v value) duration(def time.Duration) time.Duration {
	if v.node == nil {
		return def
	}
	const fix = "write it like 300ms, 5s, 10m, 12h or 7d"
	text := strings.TrimSpace(v.text(""))
	d, ok := parseDuration(text)
	switch n, err := strconv.ParseFloat(text, 64); {
	case err == nil && n > 0:
		v.reject(fix, "a number with a unit")
	case err != nil && !ok:
		v.reject(fix, "a duration")
	case d <= 0:
		v.reject(fix, "longer than zero")
	default:
		return d
	}
	return def
}

// parseDuration differs from time.ParseDuration in knowing days and weeks. It
// keeps to lower case, since 1M could be a minute or a month.
func parseDuration(text string) (time.Duration, bool) {
	var total float64
	for {
		m := durationTerm.FindStringSubmatch(text)
		if m == nil {
			return 0, false
		}
		n, err := strconv.ParseFloat(m[1], 64)
		unit := durationUnits[m[2]]
		total += n * float64(unit)
		if err != nil || unit == 0 || total >= math.MaxInt64 {
			return 0, false
		}
		text = text[len(m[0]):]
		if text == "" {
			return time.Duration(math.Round(total)), true
		}
	}
}

var durationUnits = map[string]time.Duration{
	"us": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

const day = 24 * time.Hour

// TimeUnit is what a number counts since the start of 1970 in UTC, or since midnight
// for a time of day. Nothing in a plain number tells it, so the config must.
type TimeUnit string

// The units.
const (
	Days         TimeUnit = "days"
	Seconds      TimeUnit = "seconds"
	Milliseconds TimeUnit = "milliseconds"
	Microseconds TimeUnit = "microseconds"
	Nanoseconds  TimeUnit = "nanoseconds"
)

// Length returns how long one unit is, or 0 if none was given.
func (u TimeUnit) Length() time.Duration {
	switch u {
	case Days:
		return day
	case Seconds:
		return time.Second
	case Milliseconds:
		return time.Millisecond
	case Microseconds:
		return time.Microsecond
	case Nanoseconds:
		return time.Nanosecond
	}
	return 0
}

// timeUnit returns "" for a key that is absent.
func (v value) timeUnit() TimeUnit {
	return TimeUnit(v.optionalChoice("days", "seconds", "milliseconds", "microseconds", "nanoseconds"))
}
