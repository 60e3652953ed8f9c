package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/flow"
	"github.com/auditrelay/auditrelay/internal/pipeline"
	"github.com/auditrelay/auditrelay/internal/service"
)

// app is what the commands share.
type app struct {
	stdout, stderr io.Writer
	configPath     string
	logFormat      string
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

// choice is a flag that takes one of some words.
type choice struct {
	value *string
	noun  string // stands for the value in the help
	words []string
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return c.noun }

func (c choice) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("it must be %s", flow.OneOf(c.words))
	}
	*c.value = word
	return nil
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

func (a *app) withService(need config.Section, use func(*service.Service) error) error {
	s, err := service.Open(a.configPath, need, a.logger())
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s)
}

// anyFlow is how a command's help writes an argument that can be any kind of flow.
func anyFlow() string {
	var forms []string
	for _, kind := range service.Kinds() {
		forms = append(forms, kind.Prefix+kind.Placeholder)
	}
	return strings.Join(forms, "|")
}

// These two pick the parts of the config that a command on a flow needs.
func reading(kind flow.Kind) config.Section  { return kind.NeedsToRead }
func changing(kind flow.Kind) config.Section { return kind.Needs }

// withFlow finds the flow that an argument names, such as ad or sink:orders, and names it in any error.
func (a *app) withFlow(ref string, need func(flow.Kind) config.Section, use func(flow.Flow) error) error {
	kind, name := service.KindOf(ref)
	return a.withService(need(kind), func(s *service.Service) error {
		f, err := kind.Find(s.Env, name)
		switch {
		case err != nil:
			return err
		case kind.NamesItself:
			return use(f)
		default:
			return kind.Blame(f.Name(), use(f))
		}
	})
}

// withEntity is withFlow for the commands that only entities have.
func (a *app) withEntity(name string, need config.Section, use func(*entityflow.Entity) error) error {
	return a.withService(need, func(s *service.Service) error {
		e, err := entityflow.Find(s.Env, name)
		if err != nil {
			return err
		}
		return use(e)
	})
}

func (a *app) withPipeline(ctx context.Context, name string, opts pipeline.Options, use func(*pipeline.Pipeline) error) error {
	return a.withEntity(name, entityflow.Needs, func(e *entityflow.Entity) error {
		p, err := e.Open(ctx, opts)
		if err != nil {
			return err
		}
		defer p.Close()
		return use(p)
	})
}
