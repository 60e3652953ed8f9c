package processor

import (
	"cmp"
	"math/big"
	"strconv"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
)

// Without a unit, a long counts milliseconds only if its size is between these, which are in the
// years 1973 and 5138. No other unit gives such a number for any time between those years.
const (
	leastMilliseconds = 100_000_000_000
	mostMilliseconds  = 1000 * leastMilliseconds
)

// eventTime reads the time that a record's windows go by, in microseconds.
func (j *Job) eventTime(kind row.Kind, cell []byte) (int64, error) {
	switch {
	case cell == nil:
		return 0, health.Parkf("the record has no time, so it is in no window")
	case kind == row.Date && j.Plan.Window.Zone != nil:
		// West of Greenwich, the date's midnight in UTC would be in the day before.
		midnight := microsOf(cell)
		return clockNear(j.Plan.Window.Zone, midnight).reaches(midnight), nil
	case kind == row.Timestamp || kind == row.LocalTimestamp || kind == row.Date:
		return microsOf(cell), nil
	}
	unit := cmp.Or(j.cfg.TimeUnit, config.Milliseconds)
	at, inRange := countedMicros(string(cell), unit.Length())
	millis := max(at, -at) / 1000
	if j.cfg.TimeUnit == "" && (!inRange || millis < leastMilliseconds || millis >= mostMilliseconds) {
		return 0, health.Parkf("its time %s is not between 1973 and 5138 as milliseconds, so it may count %s; "+
			"give the unit with %s", cell, likelyUnit(len(cell)), compile.UnitSetting(j.Statement))
	}
	if !inRange {
		return 0, health.Parkf("its time %s, taken as %s, is outside the years 1 to 9999; check %s",
			cell, unit, compile.UnitSetting(j.Statement))
	}
	return at, nil
}

// likelyUnit is the unit in which a recent time has so many digits. It is only ever suggested.
func likelyUnit(digits int) config.TimeUnit {
	switch {
	case digits <= 5:
		return config.Days
	case digits <= 12:
		return config.Seconds
	case digits <= 17:
		return config.Microseconds
	default:
		return config.Nanoseconds
	}
}

// countedMicros reads a number of units since 1970, rounded down to a microsecond.
func countedMicros(number string, unit time.Duration) (at int64, inRange bool) {
	// Nearly every record has a whole number, which needs no big arithmetic.
	if n, err := strconv.ParseInt(number, 10, 64); err == nil && unit < time.Microsecond {
		return time.Unix(0, n).UnixMicro(), true
	} else if err == nil {
		micros := unit.Microseconds()
		return n * micros, row.MinTimestamp/micros <= n && n <= row.MaxTimestamp/micros
	}
	exact, ok := new(big.Rat).SetString(number)
	if !ok { // NaN, or an infinity
		return 0, false
	}
	exact.Mul(exact, big.NewRat(int64(unit), int64(time.Microsecond)))
	floor := new(big.Int).Div(exact.Num(), exact.Denom())
	at = floor.Int64()
	return at, floor.IsInt64() && row.MinTimestamp <= at && at <= row.MaxTimestamp
}

// microsOf reads a date or a timestamp in the form that dest.Rows gives. It is on every
// record's way, where package time's parser would be a fifth of the cost.
func microsOf(cell []byte) int64 {
	whole := [26]byte([]byte("0000-00-00 00:00:00.000000"))
	copy(whole[:], cell)
	return time.Date(digits(whole[:4]), time.Month(digits(whole[5:7])), digits(whole[8:10]),
		digits(whole[11:13]), digits(whole[14:16]), digits(whole[17:19]), 1000*digits(whole[20:]), time.UTC).UnixMicro()
}

func digits(text []byte) (n int) {
	for _, c := range text {
		n = 10*n + int(c-'0')
	}
	return n
}
