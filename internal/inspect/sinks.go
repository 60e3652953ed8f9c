package inspect

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/kafka"
)

// OnTopic is what a trace has found of its key on the public topic. From there the key can be followed into sinks.
type OnTopic struct {
	Partition kafka.Partition
	Key       []byte
	Last      *kgo.Record // nil if the key has no record
	Unread    int64       // any record of the key that is later than Last is at or after this offset
}

// SinkTrace is how a key stands in one sink, compared with its last record.
type SinkTrace struct {
	Sink        string  `json:"sink"`
	Where       string  `json:"where,omitempty"` // such as "index ads, id 7"; "" if the sink could not be opened
	Verdict     Verdict `json:"verdict"`
	Explanation string  `json:"explanation"`
	Fix         string  `json:"fix,omitempty"`
}

// Wrong reports whether the key will stay wrong, on the topic or in a sink, unless someone acts.
func (t Trace) Wrong() bool {
	return t.Verdict.Wrong() || slices.ContainsFunc(t.Sinks, func(s SinkTrace) bool { return s.Verdict.Wrong() })
}
