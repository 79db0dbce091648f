package jobspec

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/files"
)

const (
	maxOutputs       = 32
	snapshotIDLength = 32
)

// checkFiles checks the keys files, snapshot, setup and outputs.
func checkFiles(ps *document.Problems, job *events.JobSpec) {
	checkLength(ps, "files", len(job.Files), maxEntries)
	for i, given := range job.Files {
		if _, _, err := files.SplitTarget(given); err != nil {
			ps.Add(document.Element("files", i), "%v", err)
		}
	}
	isID := len(job.Snapshot) == snapshotIDLength && strings.Trim(job.Snapshot, "0123456789abcdef") == ""
	if job.Snapshot != "" && !isID {
		ps.Add("snapshot", "this is not the ID of a snapshot; give files, and the client fills it in")
	}
	if job.HasOwnFolder() && job.Workdir != "" {
		ps.Add("workdir", "a job with files or outputs gets a working folder of its own; remove workdir")
	}
	checkOutputs(ps, job.Outputs)
	if job.Setup == "" {
		return
	}
	CheckArgument(ps, "setup", job.Setup)
	lacksCommand := func(pool events.Pool) bool { return pool.Role != events.Reducer && pool.Command.IsZero() }
	if job.Command.IsZero() && (len(job.Pools) == 0 || slices.ContainsFunc(job.Pools, lacksCommand)) {
		ps.Add("setup", "it cannot run before an image's own entrypoint; give a command")
	}
}

func checkOutputs(ps *document.Problems, outputs []string) {
	checkLength(ps, "outputs", len(outputs), maxOutputs)
	for i, given := range outputs[:min(len(outputs), maxOutputs)] {
		field, name := document.Element("outputs", i), path.Clean(given)
		checkNonEmpty(ps, field, given)
		if !fs.ValidPath(name) {
			ps.Add(field, "%q is not within the working folder; give a relative path like ckpt", given)
		} else if strings.ContainsAny(name, "*?") {
			ps.Add(field, "%q looks like a pattern, and an output is one file or folder; name its folder", given)
		}
		for _, earlier := range outputs[:i] {
			_, inside := files.Within(name, path.Clean(earlier))
			_, around := files.Within(path.Clean(earlier), name)
			if inside || around {
				ps.Add(field, "%q overlaps %q; keep the one that has the other in it", given, earlier)
			}
		}
	}
}
