package sink

import "time"

// firstStride is small because the run before may have ended in a timeout.
const firstStride = 128

// stride bounds the records in one transaction of a processor. A record may be in a
// thousand windows or join as many rows, so a batch that is small in bytes could outlast
// the limit on a write, and be tried again at the same size for ever. 0 is no bound.
type stride int

func (s stride) bound(records int) int {
	if s == 0 {
		return records
	}
	return min(records, int(s))
}

// after returns the stride that follows a commit of some records.
func (s stride) after(records int, took time.Duration) stride {
	switch {
	case s > 0 && took > 20*time.Second:
		return stride(max(1, records/2))
	case records == int(s) && took < 5*time.Second:
		return 2 * s
	default:
		return s
	}
}
