package registry

import "time"

// ExpireSchemasAtOnce makes every Lookup ask the registry again.
func (r *Client) ExpireSchemasAtOnce() { r.foreignSchemas.lifetime = 0 }

// AgeMisses pretends that a subject's schemas have been missing for as long as a registry can lag.
func (r *Client) AgeMisses(subject string) {
	r.misses.forget(subject)
	r.misses.outlastLag(subject, time.Time{}, time.Now().Add(-registryLag))
}
