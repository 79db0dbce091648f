package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const maxArrayJobs = 100_000

// parseArray reads Slurm's form: indices and ranges with commas between them, a range with
// :STEP if need be, and %LIMIT at the end.
func parseArray(text string) (indices []int, limit int, err error) {
	bad := usagef("--array %q cannot be read; write it like 0-99, 0-99%%10, 1,4,7 or 0-20:5", text)
	whole := func(text string, least int) int {
		value, failed := strconv.ParseUint(text, 10, 31)
		if failed != nil || int(value) < least {
			err = bad
		}
		return int(value)
	}
	ranges, most, limited := strings.Cut(text, "%")
	if limited {
		limit = whole(most, 1)
	}
	seen := map[int]bool{}
	for part := range strings.SplitSeq(ranges, ",") {
		part, stepText, stepped := strings.Cut(part, ":")
		firstText, lastText, isRange := strings.Cut(part, "-")
		first, step := whole(firstText, 0), 1
		last := first
		if isRange {
			last = whole(lastText, first)
		}
		if stepped && !isRange {
			err = bad
		} else if stepped {
			step = whole(stepText, 1)
		}
		for index := first; index <= last && err == nil; index += step {
			if seen[index] {
				err = usagef("--array %q has the index %d twice", text, index)
			} else if len(indices) == maxArrayJobs {
				err = usagef("--array %q has more than %d jobs; split it", text, maxArrayJobs)
			}
			seen[index], indices = true, append(indices, index)
		}
	}
	return indices, limit, err
}

// sendArray submits one job for each index, and prints their IDs in order.
func (s *submission) sendArray(ctx context.Context, berth *client.Client, indices []int, limit int) error {
	// With a key, a repeat must give the same tag, or it would be another spec.
	name := fmt.Sprintf("array-%.5x", sha256.Sum256([]byte(cmp.Or(s.key, rand.Text()))))
	specs := make([]events.JobSpec, len(indices))
	for i, index := range indices {
		specs[i] = s.job
		specs[i].Array = &events.ArrayMember{Name: name, Index: index, Limit: limit}
	}
	accepted := map[string]bool{}
	err := berth.SubmitAll(ctx, specs, s.options(), func(job *events.JobAccepted) {
		if accepted[job.ID] = true; len(accepted) == 1 {
			s.warn(job.Warnings)
		}
		if !s.json {
			s.printf("%s", job.ID)
		}
	})
	if len(accepted) > 0 {
		s.notef("%d of %d jobs are submitted, with the tag %s", len(accepted), len(specs), name)
	}
	if !s.json {
		return locate(err, s.positions)
	}
	rejected, isRejection := errors.AsType[*client.RejectedError](err)
	if err != nil && !isRejection {
		return err
	}
	jobs, listErr := berth.Jobs(ctx, events.JobsQuery{All: true, Tag: name, User: berth.User()})
	if listErr != nil {
		return errors.Join(err, listErr)
	}
	// An earlier use of the key may have had more indices.
	jobs = slices.DeleteFunc(jobs, func(job events.Job) bool { return !accepted[job.ID] })
	if isRejection {
		jobs = append(jobs, rejected.Status)
	}
	return errors.Join(locate(err, s.positions), s.result(jobs, func() {}))
}
