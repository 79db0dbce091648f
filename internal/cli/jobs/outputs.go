package jobs

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/files"
)

// copied is what berth cp --json prints.
type copied struct {
	Job   string `json:"job"`
	Files int    `json:"files"`
	Bytes int64  `json:"bytes"`
}

// copyOutputs copies what a job has stored at a path of its working folder.
func (a *app) copyOutputs(ctx context.Context, berth *client.Client, job events.Job, from, to string) error {
	ctx, stop := untilInterrupt(ctx)
	defer stop()
	from = path.Clean(from)
	manifest, source, err := a.outputsAt(ctx, berth, job, from)
	if err != nil {
		return err
	}
	folder, name := destination(from, to)
	result := copied{Job: job.ID}
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	move := func(entry *files.Entry) bool {
		rest, within := files.Within(entry.Path, source)
		entry.Path = path.Join(name, rest)
		entry.Mode &^= 0o022 // a container's files are open to all
		if within && entry.Type == files.File {
			result.Files++
			result.Bytes += entry.Size
		}
		return within
	}
	progress, erase := a.ProgressBar("copying")
	err = manifest.Extract(ctx, root, berth.OutputPieces(job.ID),
		files.ExtractOptions{Change: move, Progress: progress})
	erase()
	if err != nil && ctx.Err() != nil {
		return &console.ExitError{Message: "interrupted; the files that have been copied are whole"}
	} else if err != nil {
		return err
	}
	return a.Result(result, func() {})
}

// destination returns the only folder that a copy may write to, and the copy's name in it.
func destination(from, to string) (folder, name string) {
	info, err := os.Stat(to)
	if from == "." || strings.HasSuffix(to, "/") || (err == nil && info.IsDir()) {
		return to, path.Base(from)
	}
	return filepath.Dir(to), filepath.Base(to)
}

// outputsAt joins the manifests of all outputs, since a link may lead from one to another. It also returns where
// a path leads in them.
func (a *app) outputsAt(
	ctx context.Context, berth *client.Client, job events.Job, at string,
) (_ *files.Manifest, source string, _ error) {
	stored, err := berth.Outputs(ctx, job.Reference())
	if err != nil {
		return nil, "", err
	}
	a.warnOfUnstored(job)
	joined := &files.Manifest{}
	for _, output := range stored.Outputs {
		manifest, err := files.ReadManifest(ctx, berth.OutputPieces(job.ID), output.Manifest)
		if err != nil {
			return nil, "", err
		}
		joined.Entries = append(joined.Entries, manifest.Entries...)
		joined.Pieces = append(joined.Pieces, manifest.Pieces...)
	}
	if source, err = joined.Resolve(at); err != nil {
		return nil, "", notStoredError{err}
	}
	found := slices.ContainsFunc(joined.Entries, func(entry files.Entry) bool { return isWithin(entry.Path, source) })
	if !found && source != at {
		return nil, "", notStoredError{fmt.Errorf("a link leads from %s to %q, which is not stored", at, source)}
	} else if !found {
		return nil, "", notStoredError{noSuchOutput(job, at)}
	}
	for _, output := range stored.Outputs {
		if output.Attempt != len(job.Attempts) && (isWithin(source, output.Path) || isWithin(output.Path, source)) {
			a.Notef("%s is as attempt %d left it, and the job has had %d", output.Path, output.Attempt,
				len(job.Attempts))
		}
	}
	return joined, source, nil
}

func isWithin(name, folder string) bool {
	_, within := files.Within(name, folder)
	return within
}

// notStoredError says that a path is not among a job's stored outputs.
type notStoredError struct{ error }

func noSuchOutput(job events.Job, name string) error {
	switch {
	case len(job.Spec.Outputs) == 0:
		return fmt.Errorf("job %s has no outputs; name them with --outputs when you submit", job.ID)
	case !job.State.Final():
		return fmt.Errorf("job %s is %s and has stored nothing at %s; outputs are stored when an attempt ends",
			job.ID, job.State, name)
	case slices.Contains(job.Spec.Outputs, name):
		return fmt.Errorf("job %s has nothing stored at %s: it left nothing there, "+
			"or that could not be stored or has been discarded", job.ID, name)
	}
	return fmt.Errorf("job %s has nothing stored at %s; its outputs are %s",
		job.ID, name, strings.Join(job.Spec.Outputs, ", "))
}

// warnOfUnstored also says how to get at the outputs that have stayed on a node.
func (a *app) warnOfUnstored(job events.Job) {
	isKept := func(task events.Task) bool { return task.Kept.Unstored != "" && task.Kept.Path != "" }
	for _, attempt := range job.Attempts {
		for _, line := range unstoredLines(attempt) {
			a.Notef("warning: %s: %s", shortReference(job), line)
		}
		if slices.ContainsFunc(attempt.Tasks, isKept) {
			a.Notef("to copy them: berth cp --attempt %d %s:PATH DEST", attempt.Number, job.ID)
		}
	}
}

// unstoredLines says which attempts' outputs were not stored, and why.
func unstoredLines(attempts ...events.Attempt) (lines []string) {
	for _, attempt := range attempts {
		for _, task := range attempt.Tasks {
			if task.Kept.Absent != "" && attempt.State == events.Succeeded {
				lines = append(lines, fmt.Sprintf("attempt %d left nothing at these outputs: %s",
					attempt.Number, task.Kept.Absent))
			}
			if task.Kept.Unstored != "" && task.Kept.Path == "" {
				lines = append(lines, fmt.Sprintf("outputs of attempt %d were not stored (%s)",
					attempt.Number, task.Kept.Unstored))
			} else if task.Kept.Unstored != "" {
				lines = append(lines, fmt.Sprintf("outputs of attempt %d were not stored, and are in %s:%s (%s)",
					attempt.Number, task.Node, task.Kept.Path, task.Kept.Unstored))
			}
		}
	}
	return lines
}
