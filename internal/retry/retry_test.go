package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
)

func TestDoWaitsAsLongAsItTakesAndNoLongerThanTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back, tries := time.Now().Add(time.Hour), 0
		err := Do(context.Background(), func(error) { tries++ }, func() error {
			if time.Now().Before(back) {
				return errors.New("down")
			}
			return health.Stopf("up, but wrong")
		})
		if late := time.Since(back); !health.Halts(err) || late > maxDelay || tries > int(2*time.Hour/maxDelay)+10 {
			t.Fatalf("%v after %d tries, %s late", err, tries, late)
		}
	})
}

func TestLingerEndsAGracePeriodLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(context.Background())
		late, cancel := Linger(ctx, time.Second)
		defer cancel()
		stop()
		start := time.Now()
		if <-late.Done(); time.Since(start) != time.Second {
			t.Fatalf("ended after %s", time.Since(start))
		}
	})
}
