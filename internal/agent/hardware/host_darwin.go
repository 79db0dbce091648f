package hardware

import (
	"fmt"

	"golang.org/x/sys/unix"
)

func readHost(_ kernel, cpus int) (Host, error) {
	memory, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return Host{}, fmt.Errorf("reading the size of memory: %w", err)
	}
	return Host{CPUMilli: int64(cpus) * 1000, MemoryBytes: int64(memory)}, nil
}

func blockBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }
