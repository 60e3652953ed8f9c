package demo

import (
	"context"
	"time"

	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/verify"
)

// Flow is how much has passed each stage since Start returned.
type Flow struct {
	Writes       int64 `json:"writes"` // the demo's own statements, rolled back or not
	AuditRecords int64 `json:"auditRecords"`
	Fetches      int64 `json:"fetches"`   // ads read from the database
	Published    int64 `json:"published"` // tombstones included
	Copied       int64 `json:"copied"`    // records that the sink has applied
}

// Flow may be called at any time.
func (d *Demo) Flow() Flow {
	work := map[string]flow.Work{}
	for _, view := range d.Runner.Views() {
		for _, stage := range view.Stages {
			work[stage.Kind] = stage.Work
		}
	}
	return Flow{
		Writes:       d.traffic.writes.Load(),
		AuditRecords: work["relay"].Written - d.backfilled.AuditRecords,
		Fetches:      work["enricher"].Fetched - d.backfilled.Fetches,
		Published:    work["enricher"].Written - d.backfilled.Published,
		Copied:       max(0, work["sink"].Written-d.backfilled.Copied),
	}
}

// Result is how a demo ended.
type Result struct {
	// OK means that the pipeline drained, and that the topic and the bookmark
	// service's table then matched the database.
	OK      bool `json:"ok"`
	Drained bool `json:"drained"`
	Flow
	Actions   map[Action]int64 `json:"actions"`
	Verify    verify.Report    `json:"verify"`
	Bookmarks Bookmarks        `json:"bookmarks"`
}

// Check gives the pipeline some time to drain, and then compares the topic and
// the sink's table with the database. Call it after Write has returned.
func (d *Demo) Check(ctx context.Context, patience time.Duration) (Result, error) {
	p, err := d.openPipeline(ctx) // opened now, since a visitor may have altered a table
	if err != nil {
		return Result{}, err
	}
	defer p.Close()
	// Not a deadline, at which a socket can fail before the context says why.
	draining, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(patience, cancel).Stop()
	stuck := d.drain(draining, p)
	if stuck != nil && draining.Err() == nil {
		return Result{}, stuck
	}
	report, err := verify.Run(ctx, p, verify.Options{})
	if err != nil {
		return Result{}, err
	}
	bookmarks, err := d.compareBookmarks(ctx)
	if err != nil {
		return Result{}, err
	}
	return Result{
		// verify excuses a change that is on its way, but by now none should be.
		OK:        stuck == nil && report.Total() == 0 && report.InFlight == 0 && len(bookmarks.Differing) == 0,
		Drained:   stuck == nil,
		Flow:      d.Flow(),
		Actions:   d.traffic.done(),
		Verify:    report,
		Bookmarks: bookmarks,
	}, nil
}

func (d *Demo) drain(ctx context.Context, p *pipeline.Pipeline) error {
	if err := p.AwaitRelay(ctx, true); err != nil {
		return err
	}
	if err := p.AwaitEnricher(ctx); err != nil {
		return err
	}
	return d.awaitSink(ctx)
}
