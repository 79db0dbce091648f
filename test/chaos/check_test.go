//go:build e2e

package chaos

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// check returns what is wrong with a drained run: in the log, in the tasks' own log, and in
// what berth now says of each job that it has acknowledged.
func (l *load) check(facts []events.Event) (faults []string) {
	report := audit.Check(facts)
	for _, finding := range append(report.Faults, audit.Deposed(facts)...) {
		faults = append(faults, finding.String())
	}
	if report.Jobs != len(l.submitted) {
		faults = append(faults, fmt.Sprintf("%d jobs were acknowledged, and the log has %d", len(l.submitted), report.Jobs))
	}
	starts, overlaps := readTaskLog(l.home.Read("tasklog"))
	for _, overlap := range overlaps[:min(len(overlaps), 5)] {
		l.showJobsIn(overlap, facts)
	}
	faults = slices.Concat(faults, overlaps, l.checkVisits())
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(8)
	for id, asked := range l.submitted {
		group.Go(func() error {
			if err := l.checkJob(id, asked, starts); err != nil {
				mu.Lock()
				defer mu.Unlock()
				faults = append(faults, fmt.Sprintf("job %s: %v", id, err))
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	return faults
}

// showJobsIn logs the task log's lines and the facts of each job that a finding names.
func (l *load) showJobsIn(finding string, facts []events.Event) {
	words := strings.Fields(finding)
	for number, line := range strings.Split(l.home.Read("tasklog"), "\n") {
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains(words, fields[1]) {
			l.t.Logf("task log, line %d: %s", number+1, line)
		}
	}
	for _, fact := range facts {
		if slices.Contains(words, fact.Subject) {
			l.t.Logf("%s %s %s %+v", fact.Time.Format(time.StampMilli), fact.Subject, fact.Type(), fact.Data)
		}
	}
}

// readTaskLog counts the starts of each "JOB RANK", and finds the GPUs that two tasks had at once.
func readTaskLog(taskLog string) (starts map[string]int, overlaps []string) {
	starts, holders := map[string]int{}, map[string]string{}
	for line := range strings.Lines(taskLog) {
		fields := strings.Fields(line)
		task, taking := fields[1]+" "+fields[2], fields[0] == "start"
		if taking {
			starts[task]++
		}
		for gpu := range strings.SplitSeq(fields[3], ",") {
			if holder := holders[gpu]; taking && holder != "" {
				overlaps = append(overlaps, fmt.Sprintf("%s started on %s while %s had it", task, gpu, holder))
			}
			delete(holders, gpu)
			if taking {
				holders[gpu] = task
			}
		}
	}
	return starts, overlaps
}

func (l *load) checkJob(id string, asked submission, starts map[string]int) error {
	job, err := l.berth.Job(l.t.Context(), id)
	if err != nil {
		return err
	}
	stopped := asked.cancelled && job.State == events.Cancelled
	for rank := range asked.nodes {
		if count := starts[fmt.Sprint(id, " ", rank)]; count > 1 || (count == 0 && !stopped) {
			return fmt.Errorf("rank %d was started %d times; the attempts are %+v", rank, count, job.Attempts)
		}
	}
	if len(job.Attempts) > 1 {
		return fmt.Errorf("no node was lost, and it has the attempts %+v", job.Attempts)
	}
	if stopped {
		return nil
	}
	want := map[bool]events.State{true: events.Succeeded, false: events.Failed}[asked.code == 0]
	if job.State != want || job.ExitCode == nil || *job.ExitCode != asked.code {
		return fmt.Errorf("it is %s (%s), want the exit code %d", job.State, job.Reason.Message, asked.code)
	}
	printed := make([]string, asked.nodes)
	err = l.berth.Output(l.t.Context(), id, client.OutputOptions{}, func(output client.Printed) error {
		printed[output.Task] += string(output.Data)
		return nil
	})
	for rank, text := range printed {
		if err == nil && text != fmt.Sprintf("before %s\nafter %d\n", id, rank) {
			err = fmt.Errorf("the output of rank %d is %q", rank, text)
		}
	}
	if err == nil && asked.file != "" {
		err = l.checkOutput(id, asked.file)
	}
	return err
}
