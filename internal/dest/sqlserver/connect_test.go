package sqlserver

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
)

func onMock(t *testing.T, server testenv.TDS, parameters string) *Database {
	t.Helper()
	d, err := New(dest.Options{URL: "sqlserver://" + server.Start(t) + "?database=shop" + parameters})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	return d
}

func TestSilentServerDoesNotHoldTheSink(t *testing.T) {
	t.Parallel()
	d := onMock(t, testenv.TDS{SilentFrom: 1}, "")
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := d.Offsets(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestServerWithoutTLSStopsTheSink(t *testing.T) {
	t.Parallel()
	_, err := onMock(t, testenv.TDS{}, "&encrypt=true").Offsets(t.Context())
	if err == nil || health.KindOf(err) != health.Stop || !strings.Contains(err.Error(), "does not offer TLS") {
		t.Errorf("got %v", err)
	}
}

func TestURLThatOptsOutIsWarnedOf(t *testing.T) {
	t.Parallel()
	for parameters, want := range map[string]bool{"": false, "&TrustServerCertificate=true": true} {
		d, err := New(dest.Options{URL: "sqlserver://db?database=shop" + parameters})
		if err != nil {
			t.Fatal(err)
		}
		d.Close()
		d.pool = onMock(t, testenv.TDS{}, "").pool // so the host above is never dialled
		found, err := d.Check(t.Context(), &dest.Table{}, false)
		warned := slices.ContainsFunc(found, func(f health.Finding) bool { return f.Check == "encryption" })
		if err != nil || warned != want {
			t.Errorf("%q: got %v, %v", parameters, found, err)
		}
	}
}
