package processor_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

// awaitExpiry waits until retention has taken the first record of a topic.
func (l *lab) awaitExpiry(name string) {
	l.T.Helper()
	admin := l.Admin()
	testenv.Eventually(l.T, "retention has passed over "+name, func() error {
		starts, err := admin.ListStartOffsets(l.T.Context(), l.Topic(name))
		if err = errors.Join(err, starts.Error()); err == nil && starts[l.Topic(name)][0].Offset == 0 {
			err = errors.New("it starts at 0")
		}
		return err
	})
}

// Kafka counts retention from a record's own time, and a result has that of its input.
func TestResultsOfOldRecordsOutliveKafkasRetention(t *testing.T) {
	const warning = "Kafka may delete them at once"
	l := newLab(t)
	l.numbers().put(0, nil, n(1))
	l.processor("INSERT INTO @kept SELECT STREAM n FROM @in", "output: {partitions: 1}")
	if log := l.once().Stderr(); strings.Contains(log, warning) {
		t.Errorf("a needless warning:\n%s", log)
	}
	l.processor("INSERT INTO @kept SELECT STREAM n FROM @in", "output: {retention: 1d}")
	l.says(0, "doctor", "topic @kept keeps results for ever", "retention.ms=86400000")

	// Two passes of retention, since the first may have begun before that result was written.
	testenv.CreateTopics(t, l.Admin(), 1, nil, l.Topic("existing"))
	l.processors(entry("e", "INSERT INTO @existing SELECT STREAM n FROM @in", ""))
	l.says(0, "doctor", "topic @existing keeps a result for 7d from", "retention.ms=-1")
	l.mentions(l.once().Stderr(), warning, "retention.ms=-1", "processors rebuild e")
	l.awaitExpiry("existing")

	l.processors(entry("b", "INSERT INTO @bounded SELECT STREAM n FROM @in", "output: {partitions: 1, retention: 1d}"))
	l.says(0, "kafka print", "retention.ms=86400000")
	l.mentions(l.once().Stderr(), warning)
	if out := l.says(0, "doctor"); strings.Contains(out, "keeps a result") {
		t.Errorf("a warning about what the config asks for:\n%s", out)
	}
	l.awaitExpiry("bounded")

	l.same(every(l.Subscribe("kept").All(), "n"), "1")

	l.processor("INSERT INTO @counts SELECT STREAM n, count(*) FROM @in GROUP BY n", "output: {retention: 1d}")
	l.says(2, "run --once", "output.retention is for a statement without GROUP BY")
}

func TestAResultWhoseTimeKafkaRefusesGetsThePresent(t *testing.T) {
	l := newLab(t)
	in, start := l.numbers(), time.Now().Truncate(time.Millisecond)
	testenv.SetTopicConfig(t, l.Admin(), in.name, "message.timestamp.after.max.ms", "86400000")
	testenv.CreateTopics(t, l.Admin(), 1, map[string]*string{"message.timestamp.before.max.ms": new("86400000")}, l.Topic("out"))
	cases := []struct {
		ahead   time.Duration
		refused bool
	}{{-time.Hour, false}, {5 * time.Hour, true}, {-48 * time.Hour, true}, {30 * time.Minute, false}}
	for i, c := range cases {
		in.put(start.Add(c.ahead).Sub(t0()), nil, n(int64(i)))
	}
	l.processor("INSERT INTO @out SELECT STREAM n FROM @in", "")
	l.mentions(l.once().Stderr(), "results get the present time")
	results := l.Subscribe("out").All()
	l.same(every(results, "n"), "0", "1", "2", "3")
	for i, r := range results {
		own, present := r.Timestamp.Equal(start.Add(cases[i].ahead)), !r.Timestamp.Before(start) && r.Timestamp.Before(time.Now())
		if own == cases[i].refused || present != cases[i].refused {
			t.Errorf("a record %s ahead gave a result %s ahead", cases[i].ahead, r.Timestamp.Sub(start))
		}
	}
}
