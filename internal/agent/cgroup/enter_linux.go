package cgroup

import (
	"os"
	"path/filepath"
	"syscall"
)

// Enter has the next child of this thread born in the group, so that not even its first fork is
// outside. The caller is locked to its thread, forks with attributes, and then calls leave, even after an error.
func (g Group) Enter(attributes *syscall.SysProcAttr) (leave func(), err error) {
	var unified *os.File
	leave = func() {
		_ = unified.Close() // it was only read, or is nil
		for _, folder := range g.Legacy {
			_ = write(filepath.Dir(folder), "tasks", "0") // at worst, an idle thread stays behind
		}
	}
	if g.Unified != "" {
		unified, err = os.Open(g.Unified)
		if err != nil {
			return leave, err
		}
		attributes.UseCgroupFD, attributes.CgroupFD = true, int(unified.Fd())
	}
	for _, folder := range g.Legacy {
		if err := write(folder, "tasks", "0"); err != nil { // 0 is this thread alone
			return leave, err
		}
	}
	return leave, nil
}
