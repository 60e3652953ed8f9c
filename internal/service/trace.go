package service

import (
	"context"
	"errors"

	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
)

// Trace follows a key through its entity's stages, and into the sinks that read it. A sink that cannot be asked is no error.
func (s *Service) Trace(ctx context.Context, entity, key string) (inspect.Trace, error) {
	e, err := entityflow.Find(s.Env, entity)
	if err != nil {
		return inspect.Trace{}, err
	}
	t, err := e.Trace(ctx, key)
	if err != nil {
		return inspect.Trace{}, err
	}
	t.Sinks = sinkflow.Trace(ctx, s.Env, t.OnTopic)
	if err := ctx.Err(); errors.Is(err, context.Canceled) { // A deadline only leaves the slow sinks unknown.
		return inspect.Trace{}, err
	}
	return t, nil
}
