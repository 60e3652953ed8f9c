package entityflow

import (
	"context"
	"fmt"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/source"
	"github.com/auditrelay/auditrelay/relay"
)

// Cursor implements flow.Flow.
func (e *Entity) Cursor(ctx context.Context) (flow.Result, error) {
	p, err := inspect.Connect(ctx, e.env, e.cfg)
	if err != nil {
		return flow.Result{}, err
	}
	defer p.Close()
	cursor, stored, err := p.State.SyncCursor(ctx)
	return e.cursorResult(cursor, stored), err
}

// SetCursor asks the relay, now or when it next runs, to go on after an audit id.
func (e *Entity) SetCursor(ctx context.Context, to flow.Seek) (flow.Result, error) {
	return e.cursorResult(pipeline.Cursor{Mark: to.AfterAuditID}, false), e.blame(e.requestCursor(ctx, to.AfterAuditID))
}

func (e *Entity) requestCursor(ctx context.Context, after int64) error {
	resolved, err := e.installed(ctx)
	if err != nil {
		return err
	}
	last, err := resolved.Log.Sequence(ctx)
	if err != nil {
		return err
	}
	if after > last {
		return health.Usagef("audit id %d has not been handed out yet, so the next rows would be skipped", after).
			WithFix("give an id of at most %d", last)
	}
	p, err := e.open(ctx, resolved, pipeline.Options{AcceptLostState: true})
	if err != nil {
		return err
	}
	defer p.Close()
	return p.State.RequestCursor(ctx, after)
}

func (e *Entity) cursorResult(c pipeline.Cursor, stored bool) flow.Result {
	holes := [][2]int64{}
	for _, h := range c.Holes {
		holes = append(holes, [2]int64{h.First, h.Last})
	}
	r := flow.Result{JSON: map[string]any{"entity": e.cfg.Name, "afterAuditId": c.Mark, "holes": holes, "pending": !stored}}
	if !stored {
		r.Printf("The relay will go on after audit id %d: within seconds if it is running, or else when it starts.", c.Mark)
		return r
	}
	r.Printf("Published up to audit id %d, with %s.", c.Mark, flow.Count(len(holes), "open hole"))
	const shown = 10
	for _, h := range holes[:min(shown, len(holes))] {
		r.Printf("  ids %d to %d may belong to a transaction that is still open", h[0], h[1])
	}
	return r
}

// Letters implements flow.Flow.
func (e *Entity) Letters(ctx context.Context, _ string, each func(letter any, line string) error) error {
	p, err := inspect.Connect(ctx, e.env, e.cfg)
	if err != nil {
		return err
	}
	defer p.Close()
	letters, err := pipeline.DeadLetters(ctx, p.Kafka, p.Topics.DeadLetters.Name, nil)
	if err != nil {
		return err
	}
	for _, l := range letters {
		if err := each(l, fmt.Sprintf("%s  %s  %s", l.At.Format(time.RFC3339), l.Key, l.Reason)); err != nil {
			return err
		}
	}
	return nil
}

// Retry sends the parked keys through the audit topic again.
func (e *Entity) Retry(ctx context.Context, _ string, _ func(string)) (r flow.Result, _ error) {
	p, err := e.Open(ctx, pipeline.Options{})
	if err != nil {
		return r, err
	}
	defer p.Close()
	sent, err := p.RetryDeadLetters(ctx, func(pipeline.DeadLetter) bool { return true })
	r.JSON = map[string]any{"entity": p.Name, "records": sent}
	r.Printf("Sent %s to the audit topic. A dead letter is cleared when its entity is published.", flow.Count(sent, "key"))
	return r, err
}

// Tail hands over the entity's latest records, decoded. It needs no database.
func (e *Entity) Tail(ctx context.Context, opts inspect.TailOptions, each func(inspect.Record) error) error {
	return inspect.Tail(ctx, e.env, e.cfg, opts, each)
}

// Trace follows one key through every stage.
func (e *Entity) Trace(ctx context.Context, key string) (inspect.Trace, error) {
	const maxKey = 16 << 10 // This is well above what a database index holds.
	if len(key) > maxKey {
		return inspect.Trace{}, e.blame(health.Usagef("the key is longer than %d KiB", maxKey>>10))
	}
	resolved, err := e.recall(ctx)
	if err != nil {
		return inspect.Trace{}, e.blame(err)
	}
	t, err := inspect.TraceKey(ctx, e.env, resolved, key)
	return t, e.blame(err)
}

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
	resolved, err := e.installed(ctx)
	if err != nil {
		return done, e.blame(err)
	}
	var keys []source.AuditRow
	for _, text := range r.Keys {
		key, err := inspect.ReadKey(ctx, resolved, text)
		if err != nil {
			return done, err
		}
		keys = append(keys, source.AuditRow{Key: key, Date: time.Now()})
	}
	var ids relay.Replay
	if keys == nil {
		if ids, err = relay.NewReplay(ctx, resolved, r.Selection); err != nil {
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
