package document

import (
	"slices"
	"strings"
)

// Nearest returns the candidate that typed is most likely a slip for, or "".
func Nearest(typed string, candidates []string) string {
	if len(typed) > 100 {
		return ""
	}
	plain := strings.NewReplacer("_", "", "-", "", " ", "")
	typed = plain.Replace(strings.ToLower(typed))
	best, bestDistance := "", 1+min(2, len(typed)/3)
	for _, candidate := range candidates {
		if distance := editDistance(typed, plain.Replace(strings.ToLower(candidate))); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	rows := make([][]int, len(a)+1)
	for i := range rows {
		rows[i] = make([]int, len(b)+1)
		for j := range rows[i] {
			if i == 0 || j == 0 {
				rows[i][j] = i + j
				continue
			}
			change := 1
			if a[i-1] == b[j-1] {
				change = 0
			}
			rows[i][j] = min(rows[i-1][j]+1, rows[i][j-1]+1, rows[i-1][j-1]+change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				rows[i][j] = min(rows[i][j], rows[i-2][j-2]+1)
			}
		}
	}
	return rows[len(a)][len(b)]
}

// KeyMeant returns the one of keys that typed is a slip for, or is called elsewhere, or "".
func KeyMeant(typed string, keys []string) string {
	if key := keyFromElsewhere(typed); slices.Contains(keys, key) {
		return key
	}
	return Nearest(typed, keys)
}

// keyFromElsewhere maps a key that other schedulers use to berth's.
func keyFromElsewhere(key string) string {
	switch key {
	case "accelerators", "gres", "model", "gpu_type":
		return "gpu"
	case "vram", "gpu_memory":
		return "min_vram"
	case "cuda":
		return "min_cuda"
	case "ram", "mem":
		return "memory"
	case "disk_size":
		return "disk"
	case "shm_size":
		return "shm"
	case "num_nodes", "replicas":
		return "nodes"
	case "run", "cmd", "script", "args":
		return "command"
	case "environment":
		return "env"
	case "timeout", "time_limit", "max_duration":
		return "time"
	case "working_dir", "cwd", "chdir":
		return "workdir"
	case "retry", "max_retries":
		return "retries"
	case "use_spot", "spot", "spot_policy":
		return "preemptible"
	case "volumes", "file_mounts":
		return "mounts"
	case "infra", "cloud":
		return "backends"
	case "labels", "node_selector":
		return "node_labels"
	}
	return key
}
