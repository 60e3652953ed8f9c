package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processorflow"
	"github.com/auditrelay/auditrelay/internal/service"
	"github.com/auditrelay/auditrelay/internal/sink/sqlsink"
	"github.com/auditrelay/auditrelay/internal/sinkflow"
	"github.com/auditrelay/auditrelay/schemas"
)

// The commands for those who must create schemas, topics and tables beforehand.

func (a *app) schemasCommand() *cobra.Command {
	var dir string
	show := a.command("print", "Print the .avsc files, with the subject that each goes under", func(ctx context.Context, _ []string) error {
		need := entityflow.NeedsSource | config.ProcessorsSection
		cfg, err := service.Load(a.configPath, need)
		if err != nil {
			return err
		}
		if len(cfg.Processors) > 0 { // Entities alone need no Kafka for this.
			need |= processorflow.Needs
		}
		return a.withService(need, func(s *service.Service) error {
			files, err := s.Schemas(ctx, func(note string) { a.notef("note: %s", note) })
			if err != nil {
				return err
			}
			return a.printSchemas(files, dir)
		})
	})
	show.Flags().StringVar(&dir, "dir", "", "write the files into this folder instead")
	return group("schemas", "The Avro schemas", a.reporting(show))
}

func (a *app) printSchemas(files []schemas.File, dir string) error {
	type printed struct {
		File    string          `json:"file"`
		Subject string          `json:"subject"`
		Schema  json.RawMessage `json:"schema"`
	}
	list := []printed{}
	for _, f := range files {
		list = append(list, printed{filepath.Join(dir, f.Name), f.Subject, json.RawMessage(strings.TrimSpace(f.Schema) + "\n")})
	}
	if dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		for _, p := range list {
			if err := os.WriteFile(p.File, p.Schema, 0o644); err != nil {
				return err
			}
		}
	}
	return a.report(list, func() {
		for _, p := range list {
			if dir != "" {
				a.printf("%s  subject %s", p.File, p.Subject)
			} else {
				fmt.Fprintf(a.stdout, "// %s, subject %s\n%s\n", p.File, p.Subject, p.Schema)
			}
		}
	})
}

func (a *app) kafkaCommand() *cobra.Command {
	show := a.command("print", "Print a script that creates the topics and ACLs", func(context.Context, []string) error {
		cfg, err := service.Load(a.configPath, entityflow.NeedsKafka|config.SinksSection|config.ProcessorsSection)
		if err != nil {
			return err
		}
		processors, err := processorflow.Topics(cfg)
		if err != nil {
			return err
		}
		plan := kafka.PlanFor(cfg, processors...)
		return a.report(plan, func() { a.printKafkaScript(cfg, plan) })
	})
	return group("kafka", "The topics and ACLs", a.reporting(show))
}

func (a *app) printKafkaScript(cfg *config.Config, plan kafka.Plan) {
	a.printf("#!/bin/sh")
	a.printf("# The topics and ACLs that %s needs. Arguments go to each command:", cfg.Name)
	a.printf("#   PRINCIPAL=User:%s sh THIS_FILE --command-config admin.properties", cfg.Name)
	a.printf("set -eu")
	a.printf("BROKERS=${BROKERS:-%s}", shellQuote(strings.Join(cfg.Kafka.Brokers, ",")))
	const connect = `--bootstrap-server "$BROKERS" "$@"`
	if plan.ReplicationFactor == 0 {
		a.printf("# The brokers' default replication factor applies. To choose one, set kafka.topics.replication_factor.")
	}
	if len(plan.Omitted) > 0 {
		a.printf("# MSK Serverless sets these itself, so they are left out: %s.", strings.Join(plan.Omitted, ", "))
		a.printf("# Deleted data then has no deadline. `auditrelay doctor` shows what the topics have; see docs/install.md.")
	}
	for _, t := range plan.Topics {
		line := fmt.Sprintf("kafka-topics.sh %s --create --if-not-exists --topic %s --partitions %d", connect, t.Name, t.Partitions)
		if replicas := cmp.Or(t.Replicas, plan.ReplicationFactor); replicas > 0 {
			line += fmt.Sprintf(" --replication-factor %d", replicas)
		}
		for _, name := range slices.Sorted(maps.Keys(t.Config)) {
			line += " --config " + shellQuote(name+"="+t.Config[name])
		}
		a.printf("%s", line)
	}
	if cfg.Kafka.SASL.Mechanism == config.AWSMSKIAM {
		a.printf("# ACLs do not apply to IAM identities. Allow the same in an IAM policy; see docs/security.md.")
		for _, acl := range plan.ACLs {
			a.printf("#   %s %s (%s): %s", acl.Resource, acl.Name, acl.Pattern, strings.Join(acl.Operations, ", "))
		}
		return
	}
	a.printf(`: "${PRINCIPAL:?the topics exist; for the ACLs, set it to whom the brokers take auditrelay for, such as User:%s}"`, cfg.Name)
	for _, acl := range plan.ACLs {
		a.printf(`kafka-acls.sh %s --add --allow-principal "$PRINCIPAL" --%s %s --resource-pattern-type %s --operation %s`,
			connect, acl.Resource, strings.ReplaceAll(acl.Name, "*", "'*'"), acl.Pattern, strings.Join(acl.Operations, " --operation "))
	}
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

func (a *app) sinksCommand() *cobra.Command {
	var only string
	show := a.command("print", "Print the SQL that creates or widens the sinks' tables", func(ctx context.Context, _ []string) error {
		return a.withService(sinkflow.Needs, func(s *service.Service) error {
			names := sinkflow.Kind().Names(s.Config)
			if only != "" {
				names = []string{strings.TrimPrefix(only, sinkflow.Kind().Prefix)}
			}
			scripts := make([]sqlsink.Script, len(names))
			for i, name := range names {
				f, err := sinkflow.Find(s.Env, name)
				if err != nil {
					return err
				}
				if scripts[i], err = f.Script(ctx); err != nil {
					return sinkflow.Kind().Blame(f.Name(), err)
				}
			}
			return a.report(scripts, func() { a.printScripts(scripts) })
		})
	})
	show.Flags().StringVar(&only, "only", "", "only for the sink with this `name`")
	return group("sinks", "The tables that sinks write", a.reporting(show))
}

func (a *app) printScripts(scripts []sqlsink.Script) {
	for _, script := range scripts {
		a.printf("-- sink %s", script.Sink)
		for _, note := range script.Notes {
			a.printf("-- Note: %s", note)
			a.notef("note: sink %s: %s", script.Sink, note)
		}
		for _, statement := range script.Statements {
			for line := range strings.SplitSeq(statement+";\n", "\n") {
				a.printf("%s", line)
			}
		}
	}
}
