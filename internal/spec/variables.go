package spec

import (
	"slices"
	"strings"
)

// IsFixedVariable reports whether berth gives a variable a value that a job cannot change,
// because the gang or the booking depends on it.
func IsFixedVariable(name string) bool {
	switch name {
	case "BERTH_JOB_ID", "BERTH_ATTEMPT", "BERTH_POOL", "BERTH_NODE", "BERTH_SCRATCH", "BERTH_PORT", "BERTH_NODE_ADDRS",
		"BERTH_REDUCER_ADDRS", "BERTH_REDUCER_PORTS", "BERTH_GPU_IDS", "BERTH_ARRAY_INDEX", "BERTH_DEADLINE",
		"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER":
		return true
	}
	switch strings.TrimPrefix(name, "PET_") {
	case "NODE_RANK", "NNODES", "MASTER_ADDR", "MASTER_PORT":
		return true
	}
	return false
}

// Inheritable drops from a caller's environment berth's credentials, and the variables that
// describe a task: a job submitted from inside another must not take on that one's place.
func Inheritable(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, named := strings.Cut(entry, "=")
		switch name {
		case "", "NATS_URL", "NATS_USER", "NATS_PASSWORD", "NATS_CA", "NATS_CREDS", "NATS_TOKEN", "NATS_NKEY",
			"BERTH_HOME", "BERTH_TEAM", "BERTH_USER", "BERTH_HTTP_URL", "BERTH_TOKEN", "BERTH_SECRET_KEY",
			"NPROC_PER_NODE", "PET_NPROC_PER_NODE", "PET_LOCAL_ADDR", "PET_SHUTDOWN_TIMEOUT", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT",
			"TRACEPARENT", "BERTH_TASK_MARK":
			return true
		}
		return !named || IsFixedVariable(name)
	})
}
