package sqlserver

import (
	"errors"
	"testing"
	"time"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dev/testenv"
	"github.com/auditrelay/auditrelay/internal/health"
	st "github.com/auditrelay/auditrelay/internal/source/sourcetest"
)

// A silent server is an outage. Taken for a slow statement, it would get an entity the blame.
func TestSilentServerIsAnOutage(t *testing.T) {
	t.Parallel()
	for name, from := range map[string]int{"prelogin": 1, "statement": 4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := "sqlserver://" + testenv.TDS{SilentFrom: from}.Start(t) + "?database=shop"
			d, err := New(&config.Config{Source: config.Source{URL: url, MaxConnections: 1, StatementTimeout: time.Second}})
			st.Must(t, err)
			defer d.Close()
			_, err = d.Identify(t.Context())
			wantError(t, err, health.Wait, "cannot reach SQL Server")
			st.Equal(t, "taken for a slow statement", errors.Is(err, errTimeout), false)
		})
	}
}
