package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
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
		if stepped {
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
	accepted := 0
	err := berth.SubmitAll(ctx, specs, s.options(), func(job *events.JobAccepted) {
		if accepted++; accepted == 1 {
			s.warn(job.Warnings)
		}
		if !s.json {
			s.printf("%s", job.ID)
		}
	})
	if accepted > 0 {
		s.notef("%d of %d jobs are submitted, with the tag %s", accepted, len(specs), name)
	}
	if err != nil || !s.json {
		return locate(err, s.positions)
	}
	jobs, err := berth.Jobs(ctx, events.JobsQuery{All: true, Tag: name, User: berth.User()})
	return errors.Join(err, s.result(jobs, func() {}))
}
