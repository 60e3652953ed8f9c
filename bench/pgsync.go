package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/auditrelay/auditrelay/bench/internal/proc"
)

// pgsync is PGSync with a folder of its own, for its settings and its checkpoint.
type pgsync struct{ bin, dir, log string }

func (l *lab) newPGSync(db *database, searchURL, redisURL string) (*pgsync, error) {
	p := &pgsync{bin: l.pieces[pgsyncPiece], dir: filepath.Join(l.dir, "pgsync"), log: l.logFile("pgsync")}
	env, errEnv := os.ReadFile("bench/peers/pgsync.env")
	schema, errSchema := os.ReadFile("bench/peers/pgsync.json")
	if err := errors.Join(errEnv, errSchema, os.Mkdir(p.dir, 0o700)); err != nil {
		return nil, err
	}
	env = fmt.Appendf(env, "SCHEMA=schema.json\nPG_URL=%s\nELASTICSEARCH_URL=%s\nREDIS_URL=%s\n",
		strings.Replace(db.url, "postgres:", "postgresql+psycopg2:", 1), searchURL, redisURL)
	return p, errors.Join(
		os.WriteFile(filepath.Join(p.dir, ".env"), env, 0o600),
		os.WriteFile(filepath.Join(p.dir, "schema.json"), schema, 0o600))
}

// start empties the environment, where a variable such as REDIS_URL would win over the settings.
func (p *pgsync) start(ctx context.Context, program string, args ...string) (*proc.Process, error) {
	return proc.Start(ctx, p.log, "env", slices.Concat([]string{"-i", "-C", p.dir, filepath.Join(p.bin, program)}, args)...)
}

// bootstrap makes the index, the triggers and the replication slot, and forgets any earlier load.
func (p *pgsync) bootstrap(ctx context.Context) error {
	process, err := p.start(ctx, "bootstrap")
	if err != nil {
		return err
	}
	return process.Wait()
}

// load fills the index, and ends. parallel_sync will not do, since its processes can garble each other's replies from PostgreSQL.
func (p *pgsync) load(ctx context.Context) (*proc.Process, error) {
	return p.start(ctx, "pgsync")
}

// follow applies changes until it is stopped.
func (p *pgsync) follow(ctx context.Context) (*proc.Process, error) {
	return p.start(ctx, "pgsync", "--wal")
}
