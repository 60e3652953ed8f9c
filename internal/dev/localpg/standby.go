package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// StartStandby copies the server, and starts the copy as a streaming standby with the same settings
// and password. The caller must call Stop on it.
func (s *Server) StartStandby(ctx context.Context) (*Server, error) {
	dir, attr, err := makeHome()
	if err != nil {
		return nil, fmt.Errorf("making a folder for PostgreSQL: %w", err)
	}
	standby := &Server{bin: s.bin, dir: dir, attr: attr, password: s.password, settings: s.settings}
	err = standby.run("pg_basebackup", "--pgdata", standby.dataDir(), "--host", "127.0.0.1", "--port", strconv.Itoa(s.port),
		"--username", superuser, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	if err == nil {
		err = standby.launchOnNewPort(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, standby.Stop())
	}
	return standby, nil
}

// Promote makes a standby a primary, and returns once it takes writes.
func (s *Server) Promote() error {
	return s.run("pg_ctl", "promote", "--pgdata", s.dataDir(), "--wait")
}

// Demote restarts the server as a standby that follows no other. Its own standbys that are
// streaming get every commit first.
func (s *Server) Demote(ctx context.Context) error {
	// A server that was once a standby would otherwise look for its old primary.
	if err := os.Truncate(filepath.Join(s.dataDir(), "postgresql.auto.conf"), 0); err != nil {
		return err
	}
	signal := filepath.Join(s.dataDir(), "standby.signal")
	// The server may run as another user; the folder around the file is private.
	if err := errors.Join(os.WriteFile(signal, nil, 0o600), os.Chmod(signal, 0o666)); err != nil {
		return err
	}
	return s.Restart(ctx)
}
