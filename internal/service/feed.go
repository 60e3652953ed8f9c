package service

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processor"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// feed runs the sinks of a job's inputs. The stream begins once the tables are loaded
// to the ends that their topics had at the start.
type feed struct {
	service        *Service
	job            *processor.Job
	cluster        *kafka.Cluster
	once           bool // to read each input to its end, and return
	stream, tables feedPart
	// publish empties the outbox under once. An ad hoc query has none, and may need all its results to sort.
	publish func(context.Context) error
}

type feedPart struct {
	status *health.Status
	counts *sink.Counts
	meter  *meter
}

func (f *feed) run(ctx context.Context) error {
	var sinks []*sink.Sink
	for i, in := range f.job.Inputs {
		s, err := f.service.openTap(f.job, in, func(db dest.Database) dest.Database { return f.database(i, db) })
		if err != nil {
			return err
		}
		defer s.Close()
		sinks = append(sinks, s)
	}
	g, ctx := errgroup.WithContext(ctx)
	run := func(i int) error {
		return sinks[i].Run(ctx, sink.Options{Status: f.part(i).status, Counts: f.part(i).counts, Once: f.once})
	}
	for i := 1; i < len(sinks) && !f.once; i++ {
		g.Go(func() error { return run(i) })
	}
	g.Go(func() (err error) {
		for i := 1; i < len(sinks) && err == nil; i++ {
			if f.once {
				err = run(i)
			} else { // another copy may have its partitions
				err = retry.Do(ctx, f.stream.status.Fail, func() error { return sinks[i].Await(ctx, f.cluster) })
			}
		}
		if err == nil && f.once {
			err = f.job.Analyze(ctx)
		} else if err == nil {
			err = retry.Do(ctx, f.stream.status.Fail, func() error { return f.job.Analyze(ctx) })
		}
		if err != nil {
			return err
		}
		return run(0)
	})
	return g.Wait()
}

// database times an input's writes, and holds the stream's back while the outbox is full.
func (f *feed) database(input int, db dest.Database) dest.Database {
	db = meteredDestination{db, f.part(input).meter}
	if input > 0 || f.publish == nil {
		return db
	}
	return heldBack{db, f}
}

func (f *feed) part(input int) feedPart {
	if input == 0 {
		return f.stream
	}
	return f.tables
}
