package processor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/streamsql"
)

func zonedTiming(t *testing.T, window string) timing {
	t.Helper()
	s, err := streamsql.Parse("SELECT count(*) FROM t GROUP BY " + window)
	must(t, err)
	return timingOf(s.Window)
}

func instant(t *testing.T, text string) int64 {
	t.Helper()
	at, err := time.Parse("2006-01-02 15:04 -0700", text)
	must(t, err)
	return at.UnixMicro()
}

func windowsAt(window timing, at int64) (bounds [][2]int64) {
	for start, finish := range window.zonedWindows(at) {
		bounds = append(bounds, [2]int64{start, finish})
	}
	return bounds
}

func TestWindowsFollowTheirZone(t *testing.T) {
	for _, c := range []struct{ window, at, want string }{
		{"TUMBLE(1, d, 'Europe/Vienna')", "2024-03-31 23:59 +0200", "03-31 00:00 +0100 23h"},
		{"TUMBLE(1, d, 'Europe/Vienna')", "2024-10-27 00:00 +0200", "10-27 00:00 +0200 25h"},
		{"TUMBLE(1, d, 'Europe/Vienna')", "2040-12-31 12:00 +0100", "12-31 00:00 +0100 24h"},
		{"TUMBLE(1, d, 'America/New_York')", "1969-12-31 23:00 -0500", "12-31 00:00 -0500 24h"},
		{"TUMBLE(6, h, 'Europe/Vienna')", "2024-10-27 02:30 +0100", "10-27 00:00 +0200 7h"},
		{"HOP(2, d, 1, d, 'Europe/Vienna')", "2024-03-30 12:00 +0100", "03-29 00:00 +0100 48h, 03-30 00:00 +0100 47h"},
		// The hour that is repeated.
		{"TUMBLE(1, h, 'Europe/Vienna')", "2024-10-27 02:30 +0200", "10-27 02:00 +0200 1h"},
		{"TUMBLE(1, h, 'Europe/Vienna')", "2024-10-27 02:30 +0100", "10-27 02:00 +0100 1h"},
		{"TUMBLE(1, m, 'Europe/Vienna')", "2024-10-27 02:30 +0100", "10-27 02:30 +0100 1m"},
		{"HOP(1, h, 30, m, 'Europe/Vienna')", "2024-10-27 02:10 +0100", "10-27 02:30 +0200 1h, 10-27 02:00 +0100 1h"},
		// The hour that is skipped.
		{"HOP(2, h, 1, h, 'Europe/Vienna')", "2024-03-31 03:10 +0200", "03-31 03:00 +0200 2h"},
		// Offsets and changes that are not whole hours.
		{"TUMBLE(1, h, 'Asia/Kathmandu')", "2024-06-01 09:59 +0545", "06-01 09:00 +0545 1h"},
		{"TUMBLE(1, d, 'Australia/Lord_Howe')", "2024-04-07 12:00 +1030", "04-07 00:00 +1100 24h30m"},
		{"TUMBLE(1, h, 'Australia/Lord_Howe')", "2024-04-07 01:45 +1030", "04-07 01:30 +1030 30m"},
		{"TUMBLE(1, h, 'Australia/Lord_Howe')", "2024-10-06 02:45 +1100", "10-06 02:30 +1100 30m"},
		// A midnight that is skipped, one that is repeated, and a day that is skipped.
		{"TUMBLE(1, d, 'America/Havana')", "2024-03-10 12:00 -0400", "03-10 01:00 -0400 23h"},
		{"TUMBLE(1, d, 'America/Havana')", "2024-11-03 00:30 -0500", "11-03 00:00 -0400 25h"},
		{"TUMBLE(1, d, 'Pacific/Apia')", "2011-12-31 00:00 +1400", "12-31 00:00 +1400 24h"},
	} {
		window := zonedTiming(t, c.window)
		var got []string
		for _, w := range windowsAt(window, instant(t, c.at)) {
			length := strings.ReplaceAll(plainLength(w[1]-w[0]), "h0m", "h")
			got = append(got, fmt.Sprint(time.UnixMicro(w[0]).In(window.zone).Format("01-02 15:04 -0700"), " ", length))
		}
		if got := strings.Join(got, ", "); got != c.want {
			t.Errorf("%s at %s: got %s, want %s", c.window, c.at, got, c.want)
		}
	}
}

func plainLength(micros int64) string {
	return strings.TrimSuffix((time.Duration(micros) * time.Microsecond).String(), "0s")
}

// Each record finds its windows by itself, so all must agree on them.
func TestZonedWindowsAgreeAroundAChange(t *testing.T) {
	const step, reach = int64(5 * time.Minute / time.Microsecond), int64(30 * time.Hour / time.Microsecond)
	for _, change := range [][2]string{
		{"Europe/Vienna", "2024-03-31 03:00 +0200"}, {"Europe/Vienna", "2024-10-27 02:00 +0100"},
		{"Australia/Lord_Howe", "2024-04-07 01:30 +1030"}, {"Australia/Lord_Howe", "2024-10-06 02:30 +1100"},
		{"America/St_Johns", "2010-11-06 23:01 -0330"}, {"Antarctica/Troll", "2024-10-27 01:00 +0000"},
		{"Pacific/Apia", "2011-12-31 00:00 +1400"}, {"Pacific/Kwajalein", "1969-09-30 01:00 -1200"},
	} {
		for _, shape := range []string{
			"TUMBLE(1, d", "TUMBLE(2, h", "TUMBLE(1, h", "TUMBLE(45, m", "HOP(50, m, 35, m", "HOP(3, h, 40, m", "HOP(2, d, 18, h",
		} {
			name := fmt.Sprintf("%s, '%s')", shape, change[0])
			window, middle := zonedTiming(t, name), instant(t, change[1])
			finishes := map[int64]int64{}
			for at := middle - reach; at < middle+reach; at += step {
				got, ofPane := windowsAt(window, at), windowsAt(window, window.pane(at))
				if len(got) == 0 || window.kind == streamsql.Tumble && len(got) > 1 || !slices.Equal(got, ofPane) {
					t.Fatalf("%s at %s: its windows are %v, and its pane's %v", name, isoTime(at), got, ofPane)
				}
				for _, w := range got {
					if finish, known := finishes[w[0]]; known && finish != w[1] || at < w[0] || at >= w[1] {
						t.Fatalf("%s at %s: a window is %v, and was until %d", name, isoTime(at), w, finish)
					}
					finishes[w[0]] = w[1]
				}
				for start, finish := range finishes {
					if at < finish && !slices.Contains(got, [2]int64{start, finish}) {
						t.Fatalf("%s at %s: the window from %s is missing", name, isoTime(at), isoTime(start))
					}
				}
				if first := got[0][1]; window.isLate(at, first-1) || !window.isLate(at, first) {
					t.Fatalf("%s at %s: it is not late exactly from %s", name, isoTime(at), isoTime(first))
				}
			}
		}
	}
}
