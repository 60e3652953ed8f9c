package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/schedule"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink"
	"github.com/auditrelay/auditrelay/internal/sink/merge"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
)

// roundRobinCommand makes this program a sink, in a process whose memory can be measured.
const roundRobinCommand = "round-robin-sink"

// runRoundRobin runs the product's sink with another scheduler: tables take turns, whatever their lag.
func runRoundRobin(configPath string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := service.Open(configPath, sinkflow.Needs, slog.Default())
	if err != nil {
		return err
	}
	defer s.Close()
	f, err := sinkflow.Find(s.Env, warehouseSink)
	if err != nil {
		return err
	}
	err = f.With(func(opened *sink.Sink, _ *kafka.Cluster) error {
		opened.Mode.(*merge.Warehouse).Rank = func(w schedule.Work) time.Time { return w.Served }
		return opened.Run(ctx, sink.Options{Status: health.NewStatus("round-robin", slog.Default()), Counts: new(sink.Counts)})
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}
