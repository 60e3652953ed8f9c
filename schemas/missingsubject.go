package schemas

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// subjectPause is the time between two requests for a subject that should be there.
const subjectPause = 500 * time.Millisecond

// latestFor is latest for the subject of a key or value that may name a schema. If it does, a 404
// alone proves nothing. The subject is absent if the registry lists that schema under others only,
// as it does where subjects are named after records, or if it lists none and has had time to catch up.
func (r *Registry) latestFor(ctx context.Context, subject string, written []byte) (s sr.SubjectSchema, exists bool, err error) {
	for start := time.Now(); err == nil; err = retry.Sleep(ctx, subjectPause) {
		if s, exists, err = r.latest(ctx, subject); exists || err != nil || !NamesSchema(written) {
			return s, exists, err
		}
		holders := r.subjectsOf(ctx, subject, written)
		_, waited := r.awaited.Load(subject)
		outlasted := time.Since(start) >= r.subjectLag
		switch listed := slices.Contains(holders, subject); {
		case listed && outlasted:
			return s, false, health.Waitf("schema registry %s lists subject %s, but does not show it", r.address, subject).
				WithFix("let auditrelay read that subject")
		case listed:
		case len(holders) > 0 || waited:
			return s, false, nil
		case outlasted:
			r.awaited.Store(subject, true)
			return s, false, nil
		}
	}
	return s, false, err
}

// subjectsOf returns those that hold the schema which some bytes name, or none if the registry does not tell.
func (r *Registry) subjectsOf(ctx context.Context, subject string, written []byte) (subjects []string) {
	id, _, err := new(sr.ConfluentHeader).DecodeID(written)
	if err != nil { // it is a GUID
		return nil
	}
	versions, _ := r.client.SchemaVersionsByID(sr.WithParams(ctx, sr.Subject(subject)), id)
	for _, v := range versions {
		subjects = append(subjects, strings.TrimPrefix(v.Subject, contextOf(v.Subject)))
	}
	return subjects
}
