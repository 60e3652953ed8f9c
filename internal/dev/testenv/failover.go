package testenv

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"github.com/auditrelay/auditrelay/internal/dev/localpg"
)

// Promote makes a standby a primary, and returns once it takes writes.
func Promote(ctx context.Context, standby *localpg.Server) error {
	promoted, err := ask[bool](ctx, standby, "SELECT pg_promote()")
	if err == nil && !promoted {
		return errors.New("the standby was not promoted within a minute")
	}
	return err
}

// Demote restarts a server as a standby that follows no other. Its own standbys that are
// streaming get every commit first.
func Demote(ctx context.Context, server *localpg.Server) error {
	dir, err := ask[string](ctx, server, "SHOW data_directory")
	if err != nil {
		return err
	}
	// A server that was once a standby would otherwise look for its old primary.
	if err := os.Truncate(filepath.Join(dir, "postgresql.auto.conf"), 0); err != nil {
		return err
	}
	signal := filepath.Join(dir, "standby.signal")
	// The server may run as another user; the folder around the file is private.
	if err := errors.Join(os.WriteFile(signal, nil, 0o600), os.Chmod(signal, 0o666)); err != nil {
		return err
	}
	return server.Restart(ctx)
}

func ask[T any](ctx context.Context, server *localpg.Server, query string) (answer T, err error) {
	conn, err := pgx.Connect(ctx, server.URL("postgres"))
	if err != nil {
		return answer, err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, query).Scan(&answer)
	return answer, err
}
