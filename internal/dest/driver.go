package dest

import (
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
)

// Driver is all that a back end offers as a destination. What it lacks is nil. No function here does any I/O.
type Driver struct {
	Replica   func(ReplicaOptions) (Replica, error) // for the mode mirror, in a destination that has no SQL
	Database  func(Options) (Database, error)       // for the modes append and mirror
	Warehouse func(Options) (Warehouse, error)      // for the mode merge
	// Merge replaces the default pace of the mode merge, unless it is zero.
	Merge config.Merge
	// CheckURL adds what `doctor` should say of a URL, such as that it leaves the server unverified.
	CheckURL func(found *health.Findings, url string)
}

// Modes lists the modes that a sink may have.
func (d Driver) Modes() (modes []config.Mode) {
	if d.Database != nil {
		modes = append(modes, config.ModeAppend, config.ModeMirror)
	} else if d.Replica != nil {
		modes = append(modes, config.ModeMirror)
	}
	if d.Warehouse != nil {
		modes = append(modes, config.ModeMerge)
	}
	return modes
}
