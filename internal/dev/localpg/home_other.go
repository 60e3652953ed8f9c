//go:build !unix

package localpg

import (
	"os"
	"syscall"
)

func makeHome() (string, *syscall.SysProcAttr, error) {
	dir, err := os.MkdirTemp("", "auditrelay-postgres-")
	return dir, nil, err
}
