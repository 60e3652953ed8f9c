package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/bench/internal/proc"
	"github.com/auditrelay/auditrelay/bench/internal/report"
)

const (
	// changeEvery is no multiple of any poll's interval, so that changes fall on every part of one.
	changeEvery = 47 * time.Millisecond
	lookEvery   = 5 * time.Millisecond
)

// retitling is a committed change of an ad's title.
type retitling struct {
	id, title string
	at        time.Time
}

// timeChanges returns the latencies of a steady flow of changes, through a process that has just started. Then it checks the index.
func (s *syncing) timeChanges(ctx context.Context, who string, process *proc.Process) ([]time.Duration, error) {
	if err := s.server.settle(ctx); err != nil {
		return nil, err
	}
	// The first change waits for the process to start, and the next ones warm it up.
	var lags []time.Duration
	for _, n := range []int{1, 40, int(s.lasting(24*time.Second) / changeEvery)} {
		committed := make(chan retitling, n)
		g, running := errgroup.WithContext(ctx)
		g.Go(func() error { return s.retitle(running, n, committed) })
		g.Go(func() (err error) {
			lags, err = s.awaitTitles(running, n, committed, process)
			return err
		})
		if err := g.Wait(); err != nil {
			return nil, err
		}
	}
	if err := s.server.check(ctx, s.db); err != nil {
		return nil, err
	}
	s.sayf("  %s, changes: median %s, p99 %s", who, report.Time(median(lags)), report.Time(quantile(lags, 0.99)))
	return lags, nil
}

// retitle gives n ads a title that none has had, each in a transaction of its own.
func (s *syncing) retitle(ctx context.Context, n int, committed chan<- retitling) error {
	title, start := s.name("Tandem number ")+".", time.Now()
	for i := range n {
		if err := sleep(ctx, time.Until(start.Add(time.Duration(i)*changeEvery))); err != nil {
			return err
		}
		id := scatter(i, s.db.ads)
		if _, err := s.db.Exec(ctx, "UPDATE ad SET title = $1 WHERE adid = $2", title, id); err != nil {
			return err
		}
		committed <- retitling{strconv.FormatInt(id, 10), title, time.Now()}
	}
	return nil
}

// awaitTitles returns how long each of n changes took to show. It asks for all that are on their way in one request.
func (s *syncing) awaitTitles(ctx context.Context, n int, committed <-chan retitling, process *proc.Process) ([]time.Duration, error) {
	var lags []time.Duration
	var waiting []retitling
	err := await(ctx, fmt.Sprintf("the index shows %d changes", n), lookEvery, func() (bool, error) {
		for len(committed) > 0 {
			waiting = append(waiting, <-committed)
		}
		if len(waiting) == 0 {
			return false, nil
		}
		ids := make([]string, len(waiting))
		for i, change := range waiting {
			ids[i] = change.id
		}
		documents, err := s.server.get(ctx, ids)
		if err != nil {
			return false, err
		}
		for i, change := range slices.Backward(waiting) {
			if bytes.Contains(documents[i], []byte(change.title)) {
				lags = append(lags, time.Since(change.at))
				waiting = slices.Delete(waiting, i, i+1)
			}
		}
		return len(lags) == n, process.Err()
	})
	return lags, err
}
