package hardware

import "runtime"

// Host is the CPU and memory that this process and its children may use.
type Host struct {
	CPUMilli    int64
	MemoryBytes int64
}

// ReadHost returns the host's CPU and memory, less what the CPU affinity that
// this process started with, or a cgroup that it is in, keeps from it.
func ReadHost() (Host, error) { return readHost(kernel{root: "/"}, runtime.NumCPU()) }
