package localpg

import "syscall"

// SIGQUIT is PostgreSQL's immediate shutdown. Unlike SIGKILL, it also frees the shared memory.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGQUIT }
