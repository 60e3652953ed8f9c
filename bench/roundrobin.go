package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/schedule"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink"
)

// roundRobinCommand makes this program a sink, in a process whose memory can be measured.
const roundRobinCommand = "round-robin-sink"

// runRoundRobin runs the product's sink with another scheduler: tables take turns, whatever their lag.
func runRoundRobin(configPath string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cfg, err := config.Load(configPath, config.SinksSection|config.SinkURLs|config.KafkaSection|config.RegistrySection, os.LookupEnv, backend.All())
	if err != nil {
		return err
	}
	s, err := service.New(cfg, slog.Default())
	if err != nil {
		return err
	}
	defer s.Close()
	opened, err := s.Sink(warehouseSink)
	if err != nil {
		return err
	}
	defer opened.Close()
	err = opened.Run(ctx, sink.Options{
		Status: health.NewStatus("round-robin", slog.Default()), Counts: new(sink.Counts),
		Rank: func(w schedule.Work) time.Time { return w.Served },
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}
