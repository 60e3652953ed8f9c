package service

import (
	"context"
	"fmt"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/mysql"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/dest/sqlserver"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/retry"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/survey"
)

// Sink opens a sink, which the caller closes. It does no I/O.
func (s *Service) Sink(name string) (*sink.Sink, error) {
	cfg, err := s.Config.Sink(name)
	if err != nil {
		return nil, err
	}
	opened, err := s.openSink(cfg, new(meter))
	if err != nil {
		return nil, fmt.Errorf("sink %s: %w", cfg.Name, err)
	}
	return opened, nil
}

func (s *Service) openSink(cfg config.Sink, m *meter) (*sink.Sink, error) {
	return sink.New(s.Config, cfg, s.Registry, func(opts dest.Options) (dest.Store, error) {
		if cfg.Mode == config.ModeMerge {
			w, err := openWarehouse(opts)
			return meteredWarehouse{w, m}, err
		}
		db, err := openDestination(opts)
		return meteredDestination{db, m}, err
	})
}

func openDestination(opts dest.Options) (dest.Database, error) {
	switch scheme, _, _ := strings.Cut(opts.URL, "://"); scheme {
	case "mysql", "mariadb":
		return mysql.New(opts)
	case "sqlserver":
		return sqlserver.New(opts)
	default:
		return postgres.New(opts)
	}
}

// sinkWorker runs one sink. The sink waits out outages by itself; when it halts,
// the worker keeps looking whether it has been fixed.
type sinkWorker struct {
	service *Service
	name    string
	cfg     config.Sink
	once    bool
	status  *health.Status
	counts  sink.Counts
	meter   meter
	monitor *monitor[survey.Sink]
	opened  *sink.Sink // nil until that has succeeded
}

func (s *Service) newSinkWorker(cfg config.Sink, once bool) *sinkWorker {
	status := health.NewStatus("sink:"+cfg.Name, s.log)
	return &sinkWorker{
		service: s, name: cfg.Name, cfg: cfg, once: once, status: status,
		monitor: newMonitor[survey.Sink](surveyInterval(cfg), status.Log()),
	}
}

// run takes refuse and relent as a worker's does.
func (w *sinkWorker) run(ctx context.Context, refuse func() bool, relent func()) error {
	defer w.close()
	var started, refused bool
	onStart := func() {
		if refused && !started {
			relent()
		}
		started = true
	}
	for {
		err := w.runSink(ctx, onStart)
		if err == nil {
			w.status.Log().Info("done", "records", w.counts.Records.Load(), "parked", w.counts.Parked.Load())
		}
		if err == nil || ctx.Err() != nil {
			return nil
		}
		first := !started && !refused
		if refused = refused || first; w.once || first && refuse() {
			return fmt.Errorf("sink %s: %w", w.name, err)
		}
		w.status.Fail(err)
		if retry.Sleep(ctx, stopPause) != nil {
			return nil
		}
	}
}

// runSink opens the sink unless that has been done. It then stays open while it is halted,
// so that the monitor goes on when lag matters most.
func (w *sinkWorker) runSink(ctx context.Context, started func()) error {
	if w.opened == nil {
		opened, err := w.service.openSink(w.cfg, &w.meter)
		if err != nil {
			return err
		}
		w.opened = opened
	}
	if !w.once {
		w.monitor.start(ctx, &sinkProber{worker: w})
	}
	return w.opened.Run(ctx, sink.Options{Status: w.status, Counts: &w.counts, Once: w.once, Started: started})
}

func (w *sinkWorker) close() {
	w.monitor.stop()
	if w.opened != nil {
		w.opened.Close()
	}
}
