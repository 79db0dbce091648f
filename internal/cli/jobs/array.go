package jobs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// sendArray submits an array, and prints its members' IDs.
func (s *submission) sendArray(ctx context.Context, berth *client.Client) error {
	array, err := berth.SubmitArray(ctx, s.job, s.options())
	if rejected, ok := errors.AsType[*client.RejectedError](err); ok {
		return errors.Join(s.explain(rejected), s.Result([]events.Job{rejected.Status}, func() {}))
	} else if err != nil {
		return err
	}
	s.sayAccepted(&array.JobAccepted)
	s.Notef("array %s has %s, with the tag %s", array.ID, countJobs(array.Indices.Len()), array.Tag)
	members := func(visit func(events.Job) error) error {
		return berth.EachJob(ctx, events.JobsQuery{Jobs: []string{array.ID}}, visit)
	}
	if s.JSON {
		return s.PrintJSONList(members)
	}
	out := bufio.NewWriter(s.Out) // it keeps the first error for Flush
	if array.Separate {
		err = members(func(job events.Job) error {
			_, err := fmt.Fprintln(out, job.ID)
			return err
		})
		return errors.Join(err, out.Flush())
	}
	for _, indices := range asTyped(s.job, array.Indices) {
		for index := range indices.All() {
			_, _ = out.WriteString(events.MemberID(array.ID, index) + "\n")
		}
	}
	return out.Flush()
}

// asTyped splits an array's indices into the parts that were typed, in that order.
func asTyped(job events.JobSpec, all events.Indices) (parts []events.Indices) {
	if job.Array == nil || !strings.Contains(job.Array.Range, ",") {
		return []events.Indices{all}
	}
	ranges, _, _ := strings.Cut(job.Array.Range, "%")
	for text := range strings.SplitSeq(ranges, ",") {
		part, _ := events.ParseIndices(text) // the whole has been read
		parts = append(parts, part)
	}
	return parts
}

// nameAndIndex is the name that finds a job or some members.
func nameAndIndex(job events.Job) string {
	switch {
	case isArray(job) && job.Indices != nil:
		return job.Name + "[" + console.Shorten(job.Indices.String()) + "]"
	case isArray(job):
		return job.Name
	case job.Spec.Array != nil:
		return fmt.Sprintf("%s[%d]", job.Name, job.Spec.Array.Index)
	}
	return job.Name
}

func shortReference(job events.Job) string {
	if job.Indices == nil {
		return job.ID
	}
	return job.ID + "[" + console.Shorten(job.Indices.String()) + "]"
}

// stateOf adds an array's counts to its state.
func stateOf(job events.Job) string {
	if isArray(job) {
		return string(job.State) + ": " + console.Localized(job.Reason.Message)
	}
	return string(job.State)
}

func describeParameters(job events.Job) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(job.Parameters)) {
		pairs = append(pairs, name+"="+job.Parameters[name])
	}
	return strings.Join(pairs, " ")
}

// printFailures lists an array's first failed members, with why each has.
func (a *app) printFailures(ctx context.Context, berth *client.Client, array events.Job) error {
	const most = 10
	if array.Failed == nil {
		return nil
	}
	array.Indices = array.Failed.Slice(0, most)
	failed, err := berth.Jobs(ctx, events.JobsQuery{Jobs: []string{array.Reference()}})
	if err != nil {
		return err
	}
	rows := [][]string{{"FAILED", "ID", "PARAMETERS", "WHY"}}
	for _, job := range failed {
		rows = append(rows, []string{
			nameAndIndex(job),
			job.ID,
			console.OrDash(describeParameters(job)),
			console.Localized(job.Reason.Message),
		})
	}
	a.Printf("")
	a.Table("  ", rows)
	if more := array.Counts[events.Failed] - len(failed); more > 0 {
		a.Printf("  and %d more; berth jobs %s --state failed --members lists them", more, array.ID)
	}
	a.Printf("  to run them again: berth rerun %s --failed", array.ID)
	return nil
}
