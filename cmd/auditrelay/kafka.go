package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/entityflow"
	"github.com/auditrelay/auditrelay/internal/kafka"
	"github.com/auditrelay/auditrelay/internal/processorflow"
	"github.com/auditrelay/auditrelay/internal/service"
)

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
		needs := kafka.RequirementsOf(cfg, processors...)
		return a.report(needs, func() { a.printKafkaScript(cfg, needs) })
	})
	return group("kafka", "The topics and ACLs", a.reporting(show))
}

func (a *app) printKafkaScript(cfg *config.Config, needs kafka.Requirements) {
	a.printf("#!/bin/sh")
	a.printf("# The topics and ACLs that %s needs. Arguments go to each command:", cfg.Name)
	a.printf("#   PRINCIPAL=User:%s sh THIS_FILE --command-config admin.properties", cfg.Name)
	a.printf("set -eu")
	a.printf("BROKERS=${BROKERS:-%s}", shellQuote(strings.Join(cfg.Kafka.Brokers, ",")))
	const connect = `--bootstrap-server "$BROKERS" "$@"`
	if needs.ReplicationFactor == 0 {
		a.printf("# The brokers' default replication factor applies. To choose one, set kafka.topics.replication_factor.")
	}
	if len(needs.Omitted) > 0 {
		a.printf("# MSK Serverless sets these itself, so they are left out: %s.", strings.Join(needs.Omitted, ", "))
		a.printf("# Deleted data then has no deadline. `auditrelay doctor` shows what the topics have; see docs/install.md.")
	}
	for _, t := range needs.Topics {
		line := fmt.Sprintf("kafka-topics.sh %s --create --if-not-exists --topic %s --partitions %d", connect, t.Name, t.Partitions)
		if replicas := cmp.Or(t.Replicas, needs.ReplicationFactor); replicas > 0 {
			line += fmt.Sprintf(" --replication-factor %d", replicas)
		}
		for _, name := range slices.Sorted(maps.Keys(t.Config)) {
			line += " --config " + shellQuote(name+"="+t.Config[name])
		}
		a.printf("%s", line)
	}
	if cfg.Kafka.SASL.Mechanism == config.AWSMSKIAM {
		a.printf("# ACLs do not apply to IAM identities. Allow the same in an IAM policy; see docs/security.md.")
		for _, acl := range needs.ACLs {
			a.printf("#   %s %s (%s): %s", acl.Resource, acl.Name, acl.Pattern, strings.Join(acl.Operations, ", "))
		}
		return
	}
	a.printf(`: "${PRINCIPAL:?the topics exist; for the ACLs, set it to whom the brokers take auditrelay for, such as User:%s}"`, cfg.Name)
	for _, acl := range needs.ACLs {
		a.printf(`kafka-acls.sh %s --add --allow-principal "$PRINCIPAL" --%s %s --resource-pattern-type %s --operation %s`,
			connect, acl.Resource, strings.ReplaceAll(acl.Name, "*", "'*'"), acl.Pattern, strings.Join(acl.Operations, " --operation "))
	}
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
