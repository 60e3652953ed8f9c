package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/console"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/inspect"
	"github.com/auditrelay/auditrelay/internal/service"
)

func (a *app) runCommand() *cobra.Command {
	var opts service.RunOptions
	var listen string
	const help = "Run the relay, the enricher, the sinks and the processors; start more copies to scale or to stand by"
	c := a.command("run", help, func(ctx context.Context, _ []string) error {
		return a.withService(opts.Needs()|config.HTTPSection, func(s *service.Service) error {
			runner, err := s.NewRunner(opts)
			if err != nil {
				return err
			}
			stopCompacting := s.KeepCompacting(ctx, opts.Once)
			defer stopCompacting()
			if opts.Once {
				return a.runOnce(ctx, runner)
			}
			address := cmp.Or(listen, s.Config.HTTP.Listen)
			if address == "" || address == "off" {
				return runner.Run(ctx)
			}
			return a.runServing(ctx, s, runner, address)
		})
	})
	c.Flags().StringSliceVar(&opts.Only, "only", nil, "run only these stages: "+strings.Join(service.StageChoices(), ", "))
	c.Flags().BoolVar(&opts.Once, "once", false, "do what is waiting and exit, with 3 if anything was parked")
	c.Flags().StringVar(&listen, "listen", "", "serve probes, metrics and the console here instead of at http.listen; off for nowhere")
	return c
}

// runOnce succeeds only if all that was waiting has arrived.
func (a *app) runOnce(ctx context.Context, runner *service.Runner) error {
	err := cmp.Or(runner.Run(ctx), ctx.Err())
	for ref, parked := range runner.Parked {
		const advice = "`auditrelay dead-letters list %s` says why; fix that, then `auditrelay dead-letters retry %[1]s`"
		a.log.Error("this run parked "+flow.Count(parked, "record"), "flow", ref, "fix", fmt.Sprintf(advice, ref))
		err = cmp.Or(err, errFound)
	}
	return err
}

func (a *app) runServing(ctx context.Context, s *service.Service, runner *service.Runner, address string) error {
	token, err := s.Config.HTTP.ReadToken()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if malformed, ok := errors.AsType[*net.AddrError](err); ok {
		return health.Usagef("--listen: %w", malformed).WithFix("write 127.0.0.1:9480, :9480 for every interface, or off")
	}
	if err != nil {
		return health.Stopf("cannot answer probes: %w", err).
			WithFix("give each copy on a machine its own --listen address, or use --listen off")
	}
	at := listener.Addr().String()
	where := "http://" + at
	if token == "" && !console.IsLoopback(listener.Addr()) {
		where = "closed without http.token"
	}
	a.log.Info("answering probes", "address", at, "console", where)

	// Probes are answered until the stages have drained.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return console.Serve(serving, listener, consoleOf(s, runner)) })
	g.Go(func() error {
		defer stop()
		return runner.Run(ctx)
	})
	return g.Wait()
}

func consoleOf(s *service.Service, runner *service.Runner) console.Options {
	return console.Options{
		Name: s.Config.Name, Version: thisBuild().Version, HTTP: s.Config.HTTP, Views: runner.Views,
		MarkingFails: s.MarkingFails,
		Trace: func(ctx context.Context, entity, key string) (t inspect.Trace, _ error) {
			err := useEntity(s, entity, func(e *entityflow.Entity) (err error) {
				t, err = e.Trace(ctx, key)
				return err
			})
			return t, err
		},
	}
}
