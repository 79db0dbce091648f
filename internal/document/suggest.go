package document

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/berth/berth/pkg/events"
)

// Nearest returns the candidate that a typo most likely stands for, or "".
func Nearest(typed string, candidates []string) string {
	if len(typed) > 100 {
		return ""
	}
	plain := strings.NewReplacer("_", "", "-", "", " ", "")
	typed = plain.Replace(strings.ToLower(typed))
	best := ""
	bestDistance := 1 + min(2, len(typed)/3)
	for _, candidate := range candidates {
		distance := editDistance(typed, plain.Replace(strings.ToLower(candidate)))
		if distance < bestDistance {
			best = candidate
			bestDistance = distance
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

// KeyMeant returns the key that a typo, or another scheduler's word, stands for. It returns "" if there is none.
func KeyMeant(typed string, keys []string) string {
	key := synonymOf(typed)
	if slices.Contains(keys, key) {
		return key
	}
	return Nearest(typed, keys)
}

// synonymOf maps a key that other schedulers use to berth's.
func synonymOf(key string) string {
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
	case "file_mounts":
		return "files"
	case "volumes":
		return "mounts"
	case "infra", "cloud":
		return "backends"
	case "labels", "node_selector":
		return "node_labels"
	}
	return key
}

func suggestKey(key string, names []string, structType reflect.Type) string {
	if strings.ContainsRune(key, '\u00a0') {
		return "it contains a no-break space, so retype the line's spaces"
	}
	if strings.ContainsRune(key, ':') {
		return "put a space after the colon"
	}
	if key == "model" && slices.Contains(names, "vram") && slices.Contains(names, "name") {
		return "did you mean name?"
	}
	resources := reflect.TypeFor[events.Resources]()
	here := KeyMeant(key, names)
	inResources := KeyMeant(key, keysOf(resources).names)
	inJob := KeyMeant(key, keysOf(reflect.TypeFor[events.JobSpec]()).names)
	switch {
	case here != "":
		return fmt.Sprintf("did you mean %s?", here)
	case inResources != "" && slices.Contains(names, "resources"):
		return fmt.Sprintf("did you mean %s, indented under resources?", inResources)
	case inJob != "" && structType == resources:
		return fmt.Sprintf("did you mean %s, beside resources rather than under it?", inJob)
	}
	return "the keys here are " + strings.Join(names, ", ")
}
