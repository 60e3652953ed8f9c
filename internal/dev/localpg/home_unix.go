//go:build unix

package localpg

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// makeHome creates the server's private folder, and says how to run programs as its owner.
func makeHome() (string, *syscall.SysProcAttr, error) {
	// A process group of its own keeps Ctrl-C from stopping the server before its clients.
	attr := &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(attr)
	if os.Geteuid() != 0 {
		dir, err := os.MkdirTemp("", "auditrelay-postgres-")
		return dir, attr, err
	}

	uid, gid, err := nobody()
	if err != nil {
		return "", nil, fmt.Errorf("PostgreSQL cannot run as root, so run this as another user: %w", err)
	}
	attr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	parent := os.TempDir()
	if !openToAll(parent) {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "auditrelay-postgres-")
	if err != nil {
		return "", nil, err
	}
	if err := os.Chown(dir, uid, gid); err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, attr, nil
}

func nobody() (uid, gid int, err error) {
	account, err := user.Lookup("nobody")
	if err != nil {
		return 0, 0, err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return uid, gid, errors.Join(uidErr, gidErr)
}

// openToAll reports whether any user can reach dir. Root's TMPDIR is often private.
func openToAll(dir string) bool {
	for ; filepath.IsAbs(dir); dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if err != nil || info.Mode()&0o001 == 0 {
			return false
		}
		if dir == "/" {
			return true
		}
	}
	return false
}
