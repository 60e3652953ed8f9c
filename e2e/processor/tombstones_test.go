package processor_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/auditrelay/auditrelay/internal/dev/testenv"
)

func TestAJoinedTopicThatMissedADeleteStopsUntilItIsRebuilt(t *testing.T) {
	l := newLab(t)
	cards := l.topic("cards", 1, recordOf("Card", "country", `"string"`))
	payments := l.topic("payments", 1, recordOf("Payment", "card", `"string"`))
	l.processor("INSERT INTO @paid SELECT STREAM p.card, c.country FROM @payments p JOIN @cards c ON p.card = c._key", "")
	cards.put(0, "deleted", fields{"country": "NO"})
	cards.put(0, "stays", fields{"country": "AT"})
	l.once()
	cards.put(0, "deleted", nil)
	testenv.CompactAway(t, l.producer, cards.name, 2, func() *kgo.Record {
		r := cards.record(0, 0, "busy", fields{"country": "PL"})
		r.Timestamp = time.Now() // by which the broker begins a new segment
		return r
	})
	payments.put(0, nil, fields{"card": "deleted"})
	payments.put(0, nil, fields{"card": "stays"})

	l.says(1, "run --once", "deletes may have been missed", "processors rebuild p")
	l.says(3, "status", "deletes may have been missed", "processors rebuild p")
	l.says(0, "processors rebuild p")
	l.once()
	l.same(every(l.Subscribe("paid").All(), "card country"), "stays|AT")
}
