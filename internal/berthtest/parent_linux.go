package berthtest

import "syscall"

// endWithParent covers a test binary that panics or times out, and so runs no cleanup.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
