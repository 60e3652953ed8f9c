package processor

import (
	"cmp"
	"strings"
	"testing"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/processor/compile"
	"github.com/auditrelay/auditrelay/internal/row"
)

func TestATimeIsReadInItsUnitOrRefused(t *testing.T) {
	const want = "2024-01-01T00:00:05Z"
	for _, c := range []struct {
		unit       config.TimeUnit
		kind       row.Kind
		cell, want string
	}{
		{cell: "1704067205000", want: want},
		{cell: "-631152000000", want: "1950-01-01T00:00:00Z"},
		{cell: "19723", want: "may count days; give the unit with time_unit"},
		{cell: "1704067205", want: "may count seconds"},
		{cell: "-631152000", want: "may count seconds"},
		{cell: "1704067205000000", want: "may count microseconds"},
		{cell: "126230400000000", want: "may count microseconds"}, // of 1974, and as milliseconds a valid time
		{cell: "1704067205000000000", want: "may count nanoseconds"},
		{unit: config.Days, cell: "19723", want: "2024-01-01T00:00:00Z"},
		{unit: config.Seconds, cell: "1704067205", want: want},
		{unit: config.Milliseconds, cell: "5000", want: "1970-01-01T00:00:05Z"},
		{unit: config.Microseconds, cell: "1704067205000000", want: want},
		{unit: config.Nanoseconds, cell: "1704067205000000999", want: want},
		{unit: config.Nanoseconds, cell: "-1", want: "1969-12-31T23:59:59.999999Z"},
		{unit: config.Seconds, cell: "1704067205000", want: "taken as seconds, is outside the years"},
		{unit: config.Days, cell: "9223372036854775807", want: "outside the years"},
		{unit: config.Seconds, kind: row.Double, cell: "1.704067205123e+09", want: "2024-01-01T00:00:05.123"},
		{unit: config.Seconds, kind: row.Double, cell: "NaN", want: "outside the years"},
		{unit: config.Seconds, kind: row.Double, cell: "1e+300", want: "outside the years"},
		{unit: config.Seconds, kind: row.Decimal, cell: "1704067205.0000009", want: want},
		{kind: row.Date, cell: "2024-01-01", want: "2024-01-01T05:00:00Z"},
		{kind: row.LocalTimestamp, cell: "2024-01-01 00:00:05", want: want},
	} {
		const statement = "INSERT INTO o SELECT STREAM count(*) FROM i GROUP BY TUMBLE(1, d, 'America/New_York')"
		p := open(t, config.Processor{URL: unusedURL, SQL: statement, Time: "at", TimeUnit: c.unit})
		job := &Job{Processor: p, Plan: &compile.Plan{Window: p.Statement.Window}}
		at, err := job.eventTime(cmp.Or(c.kind, row.Long), []byte(c.cell))
		got := isoTime(at)
		if health.KindOf(err) == health.Park {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s in %q: got %s, want %s", c.cell, c.unit, got, c.want)
		}
	}
}
