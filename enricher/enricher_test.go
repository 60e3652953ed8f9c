package enricher

import (
	"strconv"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/source"
)

func TestABackfillTakesSmallTurnsWhileLiveKeysWait(t *testing.T) {
	now := time.Now()
	e := &enricher{
		Pipeline:  &pipeline.Pipeline{Entity: &source.Entity{Entity: &entity.Entity{}}, Budget: source.NewBudget(config.Source{})},
		pending:   newCollapser(time.Second, time.Minute),
		batchSize: maxBatch,
	}
	for i := range 3 * maxBatch {
		e.pending.add(burstID{key: strconv.Itoa(i)}, int64(i), 0, manual, now)
	}
	if got := len(e.takeDue(now)); got != maxBatch {
		t.Errorf("alone, it took %d keys, want %d", got, maxBatch)
	}
	e.pending.add(burstID{key: "live"}, 3*maxBatch, 1, live, now)
	if got := len(e.takeDue(now)); got != besideLive {
		t.Errorf("while a burst goes on, it took %d keys, want %d", got, besideLive)
	}
	if got := e.takeDue(now.Add(time.Second)); len(got) != 1+besideLive || got[0].key != "live" {
		t.Errorf("when the burst is due, it took %d keys, %s first", len(got), got[0].key)
	}
}
