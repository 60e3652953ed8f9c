// Package backend is the one table from a URL's scheme to the code that speaks to such a server.
// A new source or destination is a folder of its own, and an entry here.
package backend

import (
	"github.com/auditrelay/auditrelay/internal/config"
	"github.com/auditrelay/auditrelay/internal/dest"
	"github.com/auditrelay/auditrelay/internal/dest/bigquery"
	"github.com/auditrelay/auditrelay/internal/dest/mysql"
	"github.com/auditrelay/auditrelay/internal/dest/opensearch"
	"github.com/auditrelay/auditrelay/internal/dest/postgres"
	"github.com/auditrelay/auditrelay/internal/dest/redis"
	"github.com/auditrelay/auditrelay/internal/dest/sqlserver"
	"github.com/auditrelay/auditrelay/internal/dest/webhook"
	"github.com/auditrelay/auditrelay/internal/health"
	"github.com/auditrelay/auditrelay/internal/source"
	postgressource "github.com/auditrelay/auditrelay/internal/source/postgres"
	sqlserversource "github.com/auditrelay/auditrelay/internal/source/sqlserver"
)

// backend is one kind of server. What it cannot be is nil.
type backend struct {
	name        string
	schemes     []string // the usual one first
	source      func(*config.Config) (source.Database, error)
	destination dest.Driver
}

// table lists the back ends. The first is the default, which takes keyword DSNs and holds the state of processors.
func table() []backend {
	return []backend{
		{"PostgreSQL", []string{"postgres", "postgresql"}, asSource(postgressource.New), postgres.Driver()},
		{"MySQL", []string{"mysql", "mariadb"}, nil, mysql.Driver()},
		{"SQL Server", []string{"sqlserver"}, asSource(sqlserversource.New), sqlserver.Driver()},
		{"BigQuery", []string{"bigquery"}, nil, bigquery.Driver()},
		{"a search index", []string{"opensearch", "elasticsearch"}, nil, opensearch.Driver()},
		{"Redis", []string{"redis", "rediss", "valkey", "valkeys"}, nil, redis.Driver()},
		{"a webhook", []string{"https", "http"}, nil, webhook.Driver()},
	}
}

func asSource[D source.Database](open func(*config.Config) (D, error)) func(*config.Config) (source.Database, error) {
	return func(cfg *config.Config) (source.Database, error) { return open(cfg) }
}

// All describes the back ends to package config, which checks URLs and modes against them.
func All() []config.Backend {
	var all []config.Backend
	for i, b := range table() {
		all = append(all, config.Backend{
			Name: b.name, Schemes: b.schemes, Default: i == 0, IsSource: b.source != nil,
			Modes: b.destination.Modes(), Merge: b.destination.Merge, Tableless: b.destination.Replica != nil,
			Keys: b.destination.ConfigKeys,
		})
	}
	return all
}

func find(address string) backend {
	for i, b := range All() {
		if b.Takes(address) {
			return table()[i]
		}
	}
	return backend{}
}

// Source returns the config's source, which has not connected yet.
func Source(cfg *config.Config) (source.Database, error) {
	open := find(cfg.Source.URL).source
	if open == nil {
		return nil, health.Usagef("source.url names no kind of source").WithFix("see docs/config.md")
	}
	return open(cfg)
}

// Destination returns the driver for a URL. It has no modes if the URL names no destination.
func Destination(address string) dest.Driver { return find(address).destination }
