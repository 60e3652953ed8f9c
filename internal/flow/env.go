package flow

import (
	"log/slog"
	"sync"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/registry"
	"github.com/auditrelay/auditrelay/internal/source"
)

// Env is what the flows of one process share.
type Env struct {
	Config   *config.Config
	Registry *registry.Client
	Log      *slog.Logger
	// Budget limits the load of all entities together on the source.
	Budget *source.Budget

	// Load reads other parts of the same config, for a step that can do without them if they are wrong.
	Load func(config.Section) (*config.Config, error)
	// OpenSource makes the pool of connections to the source, without connecting.
	OpenSource func(*config.Config) (source.Database, error)

	mu     sync.Mutex
	source source.Database
}

// Source returns the one pool of connections to the source. If that cannot be made, as when a certificate
// file is missing, each call tries again. So the fault stops the entities alone, and only until it is fixed.
func (e *Env) Source() (source.Database, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.source == nil {
		opened, err := e.OpenSource(e.Config)
		if err != nil {
			return nil, err
		}
		e.source = opened
	}
	return e.source, nil
}

// Kafka returns a client that has not connected yet. Each use makes its own, because
// a client cannot follow a topic that was made again. The caller closes it.
func (e *Env) Kafka() (*kafka.Cluster, error) { return kafka.New(e.Config.Name, e.Config.Kafka) }

// Close releases the source.
func (e *Env) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.source != nil {
		e.source.Close()
	}
}
