package jobspec

import (
	"slices"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Bounds on a spec's lists, far above real use. Intake and the matcher work through them for every job.
const (
	maxEntries   = 256
	maxVariables = 4096
	maxNodeNames = 10_000
	maxAfter     = 10_000
)

func checkLengths(ps *document.Problems, job *events.JobSpec) {
	tags := len(job.Tags)
	if job.Array != nil && slices.Contains(job.Tags, job.Array.Name) {
		tags-- // Normalize adds that one
	}
	checkLength(ps, "tags", tags, maxEntries)
	checkLength(ps, "secrets", len(job.Secrets), maxEntries)
	checkLength(ps, "mounts", len(job.Mounts), maxEntries)
	checkLength(ps, "backends", len(job.Backends), maxEntries)
	key, annotations := job.Annotations()
	checkLength(ps, key, len(annotations), maxEntries)
}

func checkLength(ps *document.Problems, field string, length, most int) {
	if length > most {
		ps.Add(field, "%d entries are too many; give at most %d", length, most)
	}
}
