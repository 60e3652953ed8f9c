package health

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestKindAndFixSurviveWrapping(t *testing.T) {
	inner := Parkf("too large").WithFix("shrink it")
	err := fmt.Errorf("entity ad: %w", Stopf("relay: %w", inner))
	if KindOf(err) != Stop || FixOf(err) != "shrink it" || KindOf(errors.New("unknown")) != Wait {
		t.Fatalf("kind %d, fix %q", KindOf(err), FixOf(err))
	}
}

func TestAnOutageIsOneLogLine(t *testing.T) {
	var log strings.Builder
	status := NewStatus("relay:ad", slog.New(slog.NewTextHandler(&log, nil)))
	for port := range 50 {
		status.Fail(Waitf("connection from port %d reset", port))
	}
	status.Fail(Stopf("no trigger").WithFix("install it"))
	status.Fail(Stopf("no trigger").WithFix("install it"))
	status.Fail(Stopf("no grant").WithFix("grant it"))
	status.Set(Running)
	status.Set(Running)
	if lines := strings.Count(log.String(), "\n"); lines != 4 || !status.Report().Ready() {
		t.Fatalf("%d lines, want one for the outage, one for each stop and one for the end:\n%s", lines, log.String())
	}
}
