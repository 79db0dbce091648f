//go:build e2e

package chaos

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// This file has what the load does beside plain jobs: files, sessions and notices.

// sendFiles gives a job a file of its own, which it is to leave as its output.
func (l *load) sendFiles(ctx context.Context, job *events.JobSpec, content string) error {
	folder := filepath.Dir(l.home.Write(filepath.Join("sent", content, "input"), content))
	snapshot, err := l.berth.SendFiles(ctx, []string{folder}, nil)
	job.Workdir, job.Snapshot, job.Outputs = "", snapshot.ID, []string{"result"}
	return err
}

func (l *load) checkOutput(id, want string) error {
	if printed, err := l.command(l.t.Context(), "cp", "--stored", id+":result", "result-"+id).CombinedOutput(); err != nil {
		return fmt.Errorf("its output cannot be fetched: %s", printed)
	}
	if got := l.home.Read("result-" + id); got != want {
		return fmt.Errorf("its output is %q, want %q", got, want)
	}
	return nil
}

func (l *load) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, l.binary, args...)
	command.Dir, command.Env = l.home.Work, l.home.Env
	return command
}

// keepVisiting runs one command after another in a job that lasts as long as the load. A fault may break a session,
// but none may give a wrong answer.
func (l *load) keepVisiting(ctx, submitting context.Context) {
	job := l.specOf(submission{nodes: 1}, 1, 0)
	job.Name, job.Env["UNTIL"] = "resident", "drained"
	l.submit(ctx, job, submission{nodes: 1, submitted: time.Now()})
	defer l.home.Write("drained", "")
	// The last visit comes after the faults, and must work.
	for last, visit := false, 0; ctx.Err() == nil; visit++ {
		began := time.Now()
		printed, err := l.command(ctx, "exec", job.Name, "--", "sh", "-c", fmt.Sprintf("echo %d | tee -a visits", visit)).Output()
		if err == nil && string(printed) != fmt.Sprintln(visit) {
			l.t.Errorf("visit %d has printed %q", visit, printed)
		} else if err == nil {
			l.visits++
		}
		if last && err == nil {
			return
		}
		if last && time.Since(l.stoppedAt) > berthtest.Deadline {
			l.t.Errorf("no session works after the faults: %v", err)
			return
		}
		last = submitting.Err() != nil
		time.Sleep(time.Until(began.Add(500 * time.Millisecond)))
	}
}

func (l *load) checkVisits() (faults []string) {
	seen := map[string]bool{}
	for _, visit := range strings.Fields(l.home.Read("visits")) {
		if seen[visit] {
			faults = append(faults, "the command of visit "+visit+" has run twice")
		}
		seen[visit] = true
	}
	return faults
}

// awaitNotices returns once each job that has asked for a notice has had one.
func (l *load) awaitNotices() (notices int) {
	told := map[string]bool{}
	berthtest.Await(l.t, "a notice of each job that has asked", func() bool {
		for _, post := range l.hook.Taken()[notices:] {
			// Its signature may be too old by now.
			told[berthtest.Decode[struct{ Data events.Notice }](l.t, string(post.Body)).Data.Job] = true
			notices++
		}
		for id, asked := range l.submitted {
			if asked.notifies && !told[id] {
				return false
			}
		}
		return true
	})
	return notices
}
