package service

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
)

// Run returns nil once the context has ended and the stages have drained. The trouble of one
// flow does not stop another, so it fails only if all of them refuse to start, or under Once.
func (r *Runner) Run(ctx context.Context) error {
	if r.once {
		return r.runOnce(ctx)
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		r.announce(ctx)
		return nil
	})
	for _, w := range r.workers {
		g.Go(func() error { return w.flow.Blame(r.supervise(ctx, w)) })
	}
	return g.Wait()
}

// runOnce lets a flow finish before any that may read what it writes begins.
func (r *Runner) runOnce(ctx context.Context) error {
	var g errgroup.Group
	for i, w := range r.workers {
		if i > 0 && (w.flow.Kind.Chained || w.flow.Kind.Name != r.workers[i-1].flow.Kind.Name) {
			_ = g.Wait() // The last Wait repeats the first error.
		}
		g.Go(func() error { return w.flow.Blame(r.supervise(ctx, w)) })
	}
	return g.Wait()
}

// supervise runs one flow again after each failure, so there is one path by which a flow comes to run. If
// every flow has halted without ever starting, the last of them returns its error, and the process exits.
func (r *Runner) supervise(ctx context.Context, w flow.Worker) error {
	defer w.Close()
	var backoff retry.Backoff
	var started, refused bool
	onStart := func() {
		if refused && !started {
			r.refused.Add(-1)
		}
		started = true
		backoff = retry.Backoff{}
	}
	for {
		err := w.Run(ctx, onStart)
		pause := backoff.Next()
		switch {
		case err == nil || ctx.Err() != nil:
			return nil
		case errors.Is(err, flow.ErrRestart):
		case r.once:
			return err
		case !health.Halts(err):
			w.Fail(ctx, err)
		default:
			if !started && !refused {
				refused = true
				if r.refused.Add(1) == int64(len(r.workers)) {
					return err
				}
			}
			w.Fail(ctx, err)
			pause = flow.StopPause
		}
		if retry.Sleep(ctx, pause) != nil {
			return nil
		}
	}
}
