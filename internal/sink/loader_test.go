package sink

import (
	"testing"
	"time"
)

func TestTheLimitKeepsTransactionsShortAndOtherwiseGetsOutOfTheWay(t *testing.T) {
	const batch = 30_000
	settle := func(s writeLimit, each time.Duration) (_ writeLimit, longest time.Duration) {
		for range 20 {
			records := s.bound(batch)
			took := time.Duration(records) * each
			s, longest = s.after(records, took), max(longest, took)
		}
		return s, longest
	}
	cheap, _ := settle(firstLimit, 10*time.Microsecond)
	if cheap.bound(batch) != batch {
		t.Errorf("cheap records go %d at a time", cheap)
	}
	if _, longest := settle(firstLimit, 30*time.Millisecond); longest > 20*time.Second {
		t.Errorf("a transaction of dear records took %s", longest)
	}
	if s, _ := settle(cheap, time.Minute); s != 1 {
		t.Errorf("records of a minute each go %d at a time", s)
	}
	if s, _ := settle(0, time.Minute); s != 0 {
		t.Errorf("a sink has got the writeLimit %d", s)
	}
}
