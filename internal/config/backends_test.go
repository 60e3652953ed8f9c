package config_test

import (
	"os"
	"testing"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
)

// TestMain hands the real table to the tests inside the package, which cannot import it.
func TestMain(m *testing.M) {
	config.Backends = backend.All()
	os.Exit(m.Run())
}
