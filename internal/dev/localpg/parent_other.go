//go:build unix && !linux

package localpg

import "syscall"

func dieWithParent(*syscall.SysProcAttr) {}
