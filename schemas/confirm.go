package schemas

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	lossPatience = 5 * time.Second
	lossPause    = 500 * time.Millisecond
)

// ErrForgotten says that a schema id which is in records no longer stands for their
// schema, as after the registry has been wiped or restored from a backup.
var ErrForgotten = errors.New("the schema registry has lost a schema")

// Confirm asks the registry again for the ids that public records carry.
func (c *Codec) Confirm(ctx context.Context) error {
	for _, s := range c.subjects {
		if s.audit {
			continue
		}
		if err := c.registry.confirm(ctx, s, s.id); err != nil {
			return err
		}
	}
	return nil
}

// Lost returns those of the ids that no longer stand for their schemas. It registers nothing.
func (r *Registry) Lost(ctx context.Context, ids []SchemaID) (lost []SchemaID, _ error) {
	_, err := r.everHolds(ctx, func() (bool, error) {
		lost = nil
		for _, s := range ids {
			n, err := r.stored(ctx, s.Subject, s.ID)
			if err != nil {
				return false, err
			}
			if n == nil || fingerprint(n) != s.Fingerprint {
				lost = append(lost, s)
			}
		}
		return lost == nil, nil
	})
	if err != nil {
		return nil, err
	}
	return lost, nil
}

// ConfirmKeys checks that keys which were written in the given KeyFormats can still be
// read. It needs no registered schemas: registering one in a registry that has been
// wiped could give an id that is in old records to another schema.
func (c *Codec) ConfirmKeys(ctx context.Context, audit, public string) error {
	for _, s := range c.subjects {
		format := public
		if s.audit {
			format = audit
		}
		var id int
		if _, err := fmt.Sscanf(format, "avro:%d", &id); err != nil || !s.key || s.id != 0 {
			continue
		}
		if err := c.registry.confirm(ctx, s, id); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) confirm(ctx context.Context, s *subject, id int) error {
	if held, err := r.everHolds(ctx, func() (bool, error) { return r.holds(ctx, s, id) }); held || err != nil {
		return err
	}
	return fmt.Errorf("%w: id %d at %s no longer stands for %s of subject %s", ErrForgotten, id, r.address, s.Name, s.Subject)
}

// everHolds believes a no only when it has lasted, since a registry's node can lag for a moment.
func (r *Registry) everHolds(ctx context.Context, holds func() (bool, error)) (bool, error) {
	for start := time.Now(); ; {
		if held, err := holds(); held || err != nil {
			return held, err
		}
		if time.Since(start) >= lossPatience {
			break
		}
		if err := retry.Sleep(ctx, lossPause); err != nil {
			return false, err
		}
	}
	// Other ids may have a new meaning too.
	r.byID.Clear()
	r.bySubject.entries.Clear()
	return false, nil
}

// holds takes either answer for a yes. A subject that was soft-deleted is found only
// by its id, and a registry may give back a schema in another form than it was sent in.
func (r *Registry) holds(ctx context.Context, s *subject, id int) (bool, error) {
	found, err := r.client.LookupSchema(ctx, s.Subject, sr.Schema{Schema: s.Schema})
	if err != nil && !absent(err) {
		return false, r.failure(health.Plain("subject "+s.Subject), err)
	}
	if found.ID == id {
		return true, nil
	}
	n, err := r.stored(ctx, s.Subject, id)
	return s.equivalentTo(version{node: n}), err
}

// stored asks what an id stands for now. It returns nil if that is nothing, or is not Avro.
func (r *Registry) stored(ctx context.Context, subject string, id int) (*node, error) {
	if err := r.configured(); err != nil {
		return nil, err
	}
	s, err := r.client.SchemaByID(sr.WithParams(ctx, sr.Subject(subject)), id)
	if absent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, r.failure("schema "+strconv.Itoa(id), err)
	}
	n, err := r.parse(ctx, new(parser), s, map[sr.SubjectVersion]bool{})
	if err != nil && health.KindOf(err) != health.Park {
		return nil, err
	}
	return n, nil
}
