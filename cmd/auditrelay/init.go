package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/backend"
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entity"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/scaffold"
)

func (a *app) initCommand() *cobra.Command {
	var opts scaffold.Options
	var tables []string
	var force bool
	c := a.command("init", "Write a commented config from a table's keys and foreign keys", func(ctx context.Context, _ []string) error {
		catalog, err := catalogOf(ctx, opts)
		if err != nil {
			return blameFlag(err)
		}
		text, summaries, err := scaffold.Config(catalog, tables, opts)
		if err != nil {
			return blameFlag(err)
		}
		if a.configPath == "-" {
			_, err := fmt.Fprint(a.stdout, text)
			return err
		}
		if err := writeNew(a.configPath, text, force); err != nil {
			return err
		}
		for _, s := range summaries {
			a.printSummary(s)
		}
		a.printf("Wrote %s, with what is left out as comments to switch on. Read it, and then:", a.configPath)
		for _, export := range opts.Exports() {
			a.printf("  export %s=…   # %s", export.Name, export.What)
		}
		a.printf("  auditrelay triggers install   # or `triggers print`, for a DBA to review")
		a.printf("  auditrelay doctor")
		a.printf("  auditrelay run")
		return nil
	})
	c.Flags().StringVar(&opts.URL, "url", "", "the database, as postgres://user@host/database or sqlserver://user@host?database=name")
	c.Flags().StringArrayVar(&tables, "table", nil, "an entity's root table; repeat the flag for more entities")
	c.Flags().StringVar(&opts.Name, "name", "auditrelay", "the config's name, which differs among configs that share a database or Kafka")
	c.Flags().StringVar(&opts.Entity, "entity", "", "the entity's name (default: from the table's)")
	c.Flags().StringSliceVar(&opts.Brokers, "brokers", nil, "Kafka's brokers (default localhost:9092)")
	c.Flags().StringVar(&opts.Registry, "registry", "", "the schema registry (default http://localhost:8081)")
	c.Flags().BoolVar(&force, "force", false, "overwrite the config file")
	cobra.CheckErr(errors.Join(c.MarkFlagRequired("url"), c.MarkFlagRequired("table")))
	return c
}

func catalogOf(ctx context.Context, opts scaffold.Options) (*entity.Catalog, error) {
	// The loader checks the flags and fills in the defaults.
	flags := map[string]string{"NAME": opts.Name, "URL": opts.URL}
	cfg, err := config.Parse("--url", []byte(`{name: "${NAME}", source: {url: "${URL}"}}`), config.SourceSection,
		func(name string) (string, bool) { return flags[name], true }, backend.All())
	if err != nil {
		return nil, err
	}
	database, err := backend.Source(cfg)
	if err != nil {
		return nil, err
	}
	defer database.Close()
	return database.Catalog(ctx, nil)
}

func (a *app) printSummary(s scaffold.Summary) {
	a.printf("Entity %s publishes: %s", s.Entity, strings.Join(s.Published, ", "))
	list := func(label string, names []string) {
		if len(names) > 0 {
			a.printf("  %s: %s", label, strings.Join(names, ", "))
		}
	}
	list("take care: a key is always published, and this one may be private", s.Exposed)
	list("columns left out, since they may be private", s.Columns)
	list("related tables left out", s.Relations)
}

// blameFlag rewords an error that points at the config, which does not exist yet.
func blameFlag(err error) error {
	if bad, ok := errors.AsType[*config.Error](err); ok {
		err = health.Usagef("%s", bad.Message).WithFix("%s", bad.Fix)
	}
	reword := strings.NewReplacer("source.url", "--url").Replace
	return &health.Error{Kind: health.KindOf(err), Err: errors.New(reword(err.Error())), Fix: reword(health.FixOf(err))}
}

func writeNew(path, text string, force bool) error {
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if force {
		flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	}
	f, err := os.OpenFile(path, flags, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return health.Usagef("%s exists", path).WithFix("name another file with --config, print with --config -, or overwrite with --force")
	}
	if err != nil {
		return err
	}
	_, err = f.WriteString(text)
	return errors.Join(err, f.Close())
}
