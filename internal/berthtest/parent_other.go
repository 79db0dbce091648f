//go:build !linux

package berthtest

import "syscall"

func endWithParent() *syscall.SysProcAttr { return nil }
