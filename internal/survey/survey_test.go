package survey

import (
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/source"
)

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

func TestQueuedChangesAreDatedByWhenTheyWereFirstSeen(t *testing.T) {
	var dates queueDates
	for second, step := range []struct{ first, last, oldest int64 }{
		{1, 5, 0}, {1, 9, 0}, {5, 12, 0}, {6, 12, 1}, {10, 10, 2}, {13, 14, 5},
	} {
		dates = dates.update(source.Range{First: step.first, Last: step.last}, noon.Add(time.Duration(second)*time.Second))
		if got := dates[0].At.Sub(noon); got != time.Duration(step.oldest)*time.Second {
			t.Errorf("at second %d the oldest is from %s, want second %d", second, got, step.oldest)
		}
	}
	for i := range int64(5000) {
		dates = dates.update(source.Range{First: 13, Last: 15 + i}, noon.Add(time.Duration(i+1)*time.Minute))
	}
	if len(dates) > 400 || !dates[0].At.Equal(noon.Add(5*time.Second)) {
		t.Errorf("a queue that stands still has %d dates, from %s", len(dates), dates[0].At)
	}
	if dates = dates.update(source.Range{}, noon); dates != nil {
		t.Errorf("an empty queue has the dates %v", dates)
	}
}

func TestFrozenFormatsCanBeRead(t *testing.T) {
	at := time.Date(2026, 12, 25, 9, 14, 3, 0, time.UTC)
	for file, c := range map[string]struct{ into, want any }{
		"queue-empty-v1.json": {new(time.Time), &at},
		"queue-dates-v1.json": {new(queueDates), &queueDates{{7, at}, {12, at.Add(2 * time.Second)}}},
	} {
		frozen, err := os.ReadFile("testdata/" + file)
		if err == nil {
			err = kafka.Unmarshal(file, frozen, c.into)
		}
		if err != nil || !reflect.DeepEqual(c.into, c.want) {
			t.Errorf("%s: got %+v, %v", file, c.into, err)
		}
	}
}
