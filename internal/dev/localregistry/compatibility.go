package localregistry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
)

// conflicts says why schema may not follow one version of subject (a number or "latest"), or, if
// version is empty, the versions that the subject's compatibility level covers.
func (r *Registry) conflicts(ctx context.Context, subject, version string, schema *avro.Schema) ([]string, error) {
	config := r.store.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), subject)[0]
	if config.Err != nil {
		return nil, config.Err
	}
	is := func(levels ...sr.CompatibilityLevel) bool { return slices.Contains(levels, config.Level) }
	backward := is(sr.CompatBackward, sr.CompatBackwardTransitive, sr.CompatFull, sr.CompatFullTransitive)
	forward := is(sr.CompatForward, sr.CompatForwardTransitive, sr.CompatFull, sr.CompatFullTransitive)
	if version == "" && !is(sr.CompatBackwardTransitive, sr.CompatForwardTransitive, sr.CompatFullTransitive) {
		version = "latest"
	}

	earlier, err := r.versions(ctx, subject, version)
	if err != nil {
		return nil, err
	}
	var conflicts []string
	for _, stored := range earlier {
		old, err := avro.Parse(stored.Schema.Schema)
		if err != nil {
			return nil, err
		}
		if err := avro.CheckCompatibility(old, schema); backward && err != nil {
			conflicts = append(conflicts, fmt.Sprintf("it cannot read version %d: %v", stored.Version, err))
		}
		if err := avro.CheckCompatibility(schema, old); forward && err != nil {
			conflicts = append(conflicts, fmt.Sprintf("version %d cannot read it: %v", stored.Version, err))
		}
	}
	return conflicts, nil
}

// versions returns one version of subject, or all if version is empty. A new subject has none.
func (r *Registry) versions(ctx context.Context, subject, version string) ([]sr.SubjectSchema, error) {
	if version != "" && version != "latest" && version != "-1" {
		number, err := strconv.Atoi(version)
		if err != nil {
			return nil, refusal(http.StatusUnprocessableEntity, sr.ErrInvalidVersion.Code, "Invalid version %q", version)
		}
		one, err := r.store.SchemaByVersion(ctx, subject, number)
		return []sr.SubjectSchema{one}, err
	}

	all, err := r.store.Schemas(ctx, subject)
	if refused, ok := errors.AsType[*sr.ResponseError](err); ok && refused.ErrorCode == sr.ErrSubjectNotFound.Code {
		return nil, nil
	}
	if err != nil || version == "" || len(all) == 0 {
		return all, err
	}
	latest := slices.MaxFunc(all, func(a, b sr.SubjectSchema) int { return a.Version - b.Version })
	return []sr.SubjectSchema{latest}, nil
}
