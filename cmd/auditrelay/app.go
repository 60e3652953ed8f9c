package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/service"
)

// The sections of the config that commands need.
const (
	needSource   = config.SourceSection | config.EntitiesSection
	needKafka    = config.KafkaSection | config.EntitiesSection
	needPipeline = needSource | needKafka | config.RegistrySection
	needSinks    = config.SinksSection | config.SinkURLs | config.KafkaSection | config.RegistrySection

	needProcessors = config.ProcessorsSection | config.ProcessorURLs | config.KafkaSection | config.RegistrySection
)

// app is what the commands share.
type app struct {
	stdout, stderr io.Writer
	log            *slog.Logger
	configPath     string
	json           bool
	began          bool // the command line was accepted
}

// command returns a command that takes the arguments that use names. One in brackets is optional.
func (a *app) command(use, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
	names := strings.Fields(use)[1:]
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
				return fmt.Errorf("%s is missing", strings.ReplaceAll(names[len(args)], "|", " or "))
			}
			if len(args) > len(names) {
				return fmt.Errorf("unexpected argument %q", args[len(names)])
			}
			return nil
		},
		RunE: func(c *cobra.Command, args []string) error {
			a.began = true
			return run(c.Context(), args)
		},
	}
}

// reporting gives a command the --json flag.
func (a *app) reporting(c *cobra.Command) *cobra.Command {
	c.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
	return c
}

func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		var names []string
		for _, sub := range commands {
			names = append(names, sub.Name())
		}
		return fmt.Errorf("%s needs one of: %s", use, strings.Join(names, ", "))
	}}
	c.AddCommand(commands...)
	return c
}

func (a *app) load(need config.Section) (*config.Config, error) {
	return config.Load(a.configPath, need, os.LookupEnv, backend.All())
}

func (a *app) withService(need config.Section, use func(*service.Service) error) error {
	cfg, err := a.load(need)
	if err != nil {
		return err
	}
	s, err := service.New(cfg, a.log)
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s)
}

func (a *app) withPipeline(ctx context.Context, name string, use func(*pipeline.Pipeline) error) error {
	return a.withService(needPipeline, func(s *service.Service) error {
		p, err := s.Pipeline(ctx, name)
		if err != nil {
			return fmt.Errorf("entity %s: %w", name, err)
		}
		defer p.Close()
		return use(p)
	})
}

// withKafka is for the commands that work while the database is down.
func (a *app) withKafka(need config.Section, name string, use func(*config.Config, config.Entity, *kafka.Cluster) error) error {
	cfg, err := a.load(need)
	if err != nil {
		return err
	}
	e, err := cfg.Entity(name)
	if err != nil {
		return err
	}
	cluster, err := kafka.New(cfg.Name, cfg.Kafka)
	if err != nil {
		return err
	}
	defer cluster.Close()
	return use(cfg, e, cluster)
}
