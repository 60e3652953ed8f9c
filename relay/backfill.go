package relay

import (
	"context"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/pipeline"
)

// Backfill sends the key of every existing entity through the audit topic, and
// returns how many that was. Unless restart is set, it resumes a backfill that
// was interrupted. It reports its running total to progress.
func Backfill(ctx context.Context, p *pipeline.Pipeline, restart bool, progress func(sent int64)) (int64, error) {
	state, err := p.State.Backfill(pipeline.ManualBackfill)
	if err != nil {
		return 0, err
	}
	if state.Done || restart {
		state = pipeline.Backfill{}
	}
	state, err = backfill(ctx, p, pipeline.ManualBackfill, state, progress)
	return state.Sent, err
}

func backfill(
	ctx context.Context, p *pipeline.Pipeline, name pipeline.BackfillName, state pipeline.Backfill, progress func(int64),
) (pipeline.Backfill, error) {
	sender := p.NewSender(pipeline.Backfilled)
	for resumed := state.After != nil; !state.Done; resumed = false {
		keys, next, err := p.Keys(ctx, state.After)
		if resumed && health.KindOf(err) == health.Park {
			state = pipeline.Backfill{} // the stored position is no longer a value of the key's type
			continue
		}
		if err != nil {
			return state, err
		}
		if err := sender.SendKeys(ctx, keys); err != nil {
			return state, err
		}
		state = pipeline.Backfill{After: next, Sent: state.Sent + int64(len(keys)), Done: next == nil}
		if err := p.State.SetBackfill(ctx, name, state); err != nil {
			return state, err
		}
		progress(state.Sent)
	}
	return state, nil
}
