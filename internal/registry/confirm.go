package registry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"time"

	"github.com/auditrelay/auditrelay/internal/avro"
	"github.com/auditrelay/auditrelay/internal/retry"
)

const (
	lossTimeout = 5 * time.Second
	lossPause   = 500 * time.Millisecond
)

// Lost returns those of the ids that no longer stand for their schemas. It registers nothing.
func (r *Client) Lost(ctx context.Context, ids []SchemaID) (lost []SchemaID, _ error) {
	_, err := r.holdsEventually(ctx, func() (bool, error) {
		lost = nil
		for _, s := range ids {
			n, err := r.stored(ctx, s.Subject, s.ID)
			if err != nil {
				return false, err
			}
			if n == nil || Fingerprint(n) != s.Fingerprint {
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

// holdsEventually reports false only after holds has done so for lossTimeout,
// since a node of the registry can lag for a moment.
func (r *Client) holdsEventually(ctx context.Context, holds func() (bool, error)) (bool, error) {
	for start := time.Now(); ; {
		if held, err := holds(); held || err != nil {
			return held, err
		}
		if time.Since(start) >= lossTimeout {
			break
		}
		if err := retry.Sleep(ctx, lossPause); err != nil {
			return false, err
		}
	}
	// Other ids may stand for new schemas too.
	r.ownSchemas.Clear()
	r.foreignSchemas.entries.Clear()
	return false, nil
}

// Holds reports whether an id still stands for a schema, which is given both as text and parsed.
//
// It asks in two ways, and either can confirm the id. A subject that was soft-deleted is found
// only by its id, and a registry may give back a schema in another form than it was sent in.
func (r *Client) Holds(ctx context.Context, subject string, id int, text string, parsed *avro.Schema) (bool, error) {
	return r.holdsEventually(ctx, func() (bool, error) {
		found, err := r.FindID(ctx, subject, text)
		if err != nil || found == id {
			return err == nil, err
		}
		n, err := r.stored(ctx, subject, id)
		return avro.Equivalent(n, parsed), err
	})
}

// stored asks what an id stands for now. It returns nil if that is nothing, or is not Avro.
func (r *Client) stored(ctx context.Context, subject string, id int) (*avro.Schema, error) {
	if err := r.Require(); err != nil {
		return nil, err
	}
	s, found, err := r.fetch(ctx, schemaRef{subject: subject, id: id}, "schema "+strconv.Itoa(id))
	if !found {
		return nil, err
	}
	return r.parseIfAvro(ctx, s.Schema)
}

// SchemaID is a stored note of what an id stood for when it was registered.
type SchemaID struct {
	Subject     string `json:"subject"`
	ID          int    `json:"id"`
	Fingerprint string `json:"fingerprint"`
}

// Fingerprint covers what decides how a flat record is read, and not the layout of its schema, which a
// registry may change. It is stored, so a change to it would make every schema look lost.
func Fingerprint(record *avro.Schema) string {
	text := []byte(record.Name)
	for _, f := range record.Fields {
		text = fmt.Appendf(text, "\n%s", f.Name)
		for _, n := range f.Schema.Options() {
			text = fmt.Appendf(text, " %s/%s/%d", n.Base, n.Logical, n.Scalar.Scale)
		}
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}
