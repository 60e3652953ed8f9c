package webhook

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
)

func TestRequestsShrinkAfterA504AndGrowAgain(t *testing.T) {
	replies := make(chan int, 2)
	replies <- http.StatusServiceUnavailable
	replies <- http.StatusGatewayTimeout
	close(replies)
	r := receiverAt(t, serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(max(<-replies, 200)) }), signed)
	var paced dest.Paced = &webhook{receiver: r}
	wantError(t, r.deliver(t.Context(), some(paced.MaxRecords())), health.Wait, "503")
	sizes := []int{paced.MaxRecords()}
	wantError(t, r.deliver(t.Context(), some(paced.MaxRecords())), health.Wait, "504")
	r.pace.quick = time.Hour // The machine may be busy.
	for range 11 {
		sizes = append(sizes, paced.MaxRecords())
		must(t, r.deliver(t.Context(), some(paced.MaxRecords())))
	}
	if !slices.Equal(sizes, []int{500, 1, 2, 4, 8, 16, 32, 64, 128, 256, 500, 500}) {
		t.Errorf("the sizes are %v", sizes)
	}
}

func TestSlowSuccessesRaiseTheLimitSlowly(t *testing.T) {
	var p pace
	p.timedOut(9 * time.Second)
	for range slowStreak - 1 {
		p.succeeded(1, 4*time.Second)
	}
	before := p.records()
	p.succeeded(1, 4*time.Second)
	if before != 1 || p.records() != 2 {
		t.Errorf("the limit went from %d to %d", before, p.records())
	}
}
