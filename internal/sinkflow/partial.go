package sinkflow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/kafka"
)

// whyPartial returns why a table may rightly hold keys that the sink finds no record of, or "".
func (s *Sink) whyPartial(ctx context.Context, cluster *kafka.Cluster, table string, topics []string) (string, error) {
	if s.cfg.Partitions != nil {
		return "the sink reads only some partitions", nil
	}
	for _, topic := range topics {
		if whole, err := cluster.HasEveryKey(ctx, topic); !whole {
			return fmt.Sprintf("topic %s has dropped its oldest records", topic), err
		}
		if s.cfg.Key == nil {
			continue
		}
		if retention, err := cluster.TombstoneRetention(ctx, topic); retention != kafka.NotCompacted {
			return fmt.Sprintf("topic %s is compacted by its own keys, and not by the sink's key", topic), err
		}
	}
	return s.whyShared(ctx, cluster, table)
}

// whyShared names another sink of the config that fills a table too, or returns "".
func (s *Sink) whyShared(ctx context.Context, cluster *kafka.Cluster, table string) (string, error) {
	for _, other := range s.env.Config.Sinks {
		if other.Name == s.cfg.Name || !slices.Contains(s.driver.Modes(), other.Mode) {
			continue
		}
		if shares, err := s.isSharedWith(ctx, cluster, table, other); shares || err != nil {
			return fmt.Sprintf("sink %s writes there too", other.Name), err
		}
	}
	return "", nil
}

// isSharedWith does not compare URLs, which can name one server in many ways. If the other sink fills
// a table of the same name, it looks for that sink's offsets beside this one's.
func (s *Sink) isSharedWith(ctx context.Context, cluster *kafka.Cluster, table string, other config.Sink) (bool, error) {
	here := &Sink{s.env, s.cfg, s.driver}
	here.cfg.Name, here.cfg.Mode = other.Name, other.Mode
	here.cfg.Topics, here.cfg.Pattern = other.Topics, other.Pattern
	here.cfg.Table, here.cfg.Index, here.cfg.Prefix = other.Table, other.Index, other.Prefix
	if overlaps, err := here.fillsOneLike(ctx, cluster, table); !overlaps {
		return false, err
	}
	here.cfg.Table = s.cfg.Table // A sink's offsets are in the schema of its table.
	opened, err := here.open(nil)
	if err != nil {
		return false, err
	}
	defer opened.Close()
	stored, err := opened.StoredCursors(ctx)
	return len(stored) > 0, err
}

// fillsOneLike reports whether the sink fills a table with the same name in any schema, or keys that a prefix would also match.
func (s *Sink) fillsOneLike(ctx context.Context, cluster *kafka.Cluster, table string) (bool, error) {
	opened, err := s.open(nil)
	if err != nil {
		return false, nil // This destination could not have a table of that name.
	}
	defer opened.Close()
	found, err := opened.Topics(ctx, cluster)
	unqualified := func(name string) string { return strings.ToLower(name[strings.LastIndexByte(name, '.')+1:]) }
	return slices.ContainsFunc(slices.AppendSeq(slices.Clone(s.cfg.Topics), maps.Keys(found)), func(topic string) bool {
		switch own, _ := opened.Mode.Table(topic); s.driver.Place { // A topic whose table has no name fills none.
		case "":
			return unqualified(own) == unqualified(table)
		case dest.KeyPrefix:
			return strings.HasPrefix(own, table) || strings.HasPrefix(table, own)
		default:
			return own == table
		}
	}), err
}
