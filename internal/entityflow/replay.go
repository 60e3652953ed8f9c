package entityflow

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/relay"
)

// Replay says what to republish: the entities with some keys, or else those of some audit rows.
type Replay struct {
	Keys      []string
	Selection relay.Selection
	// DryRun only counts, and needs no Kafka.
	DryRun bool
	// Progress is told how many of the selected audit ids have been passed.
	Progress func(done, total int64)
}

// Replayed is what a replay has sent, or would send.
type Replayed struct {
	Entity  string `json:"entity"`
	DryRun  bool   `json:"dryRun"`
	Records int64  `json:"records"`
	FirstID int64  `json:"firstAuditId,omitempty"`
	LastID  int64  `json:"lastAuditId,omitempty"`
}

// Replay checks the request against the database alone, and then counts or sends the keys.
func (e *Entity) Replay(ctx context.Context, r Replay) (Replayed, error) {
	done := Replayed{Entity: e.cfg.Name, DryRun: r.DryRun}
	resolved, err := e.Installed(ctx)
	if err != nil {
		return done, err
	}
	var keys []source.AuditRow
	for _, text := range r.Keys {
		key, err := inspect.ReadKey(ctx, resolved, text)
		if err != nil {
			return done, err
		}
		keys = append(keys, source.AuditRow{Key: key, Date: time.Now()})
	}
	var ids relay.Plan
	if keys == nil {
		if ids, err = relay.PlanReplay(ctx, resolved, r.Selection); err != nil {
			return done, err
		}
	}
	send := func(context.Context, []source.AuditRow) error { return nil }
	if !r.DryRun {
		p, err := e.Open(ctx, pipeline.Options{})
		if err != nil {
			return done, err
		}
		defer p.Close()
		send = p.NewSender(pipeline.Replay).Send
	}
	if keys != nil {
		done.Records = int64(len(keys))
		return done, send(ctx, keys)
	}
	err = ids.Each(ctx, resolved, e.env.Budget, func(rows []source.AuditRow) error {
		if err := send(ctx, rows); err != nil || len(rows) == 0 {
			return err
		}
		if done.Records == 0 {
			done.FirstID = rows[0].ID
		}
		done.LastID = rows[len(rows)-1].ID
		done.Records += int64(len(rows))
		r.Progress(done.LastID-ids.First+1, ids.Last-ids.First+1)
		return nil
	})
	return done, err
}
