package scheduler

import (
	"iter"
	"time"

	"github.com/berth/berth/internal/state"
)

// Order yields the first few jobs of each run, in the order in which they would get their turns,
// each with its position in its run.
func Order(st *state.State, now time.Time, perRun int) iter.Seq2[*state.Job, int] {
	return func(yield func(*state.Job, int) bool) {
		r := new(Scheduler).newRound(st, now)
		queue := newLine(r)
		for turn := queue.pop(); turn != nil && yield(turn.job(), turn.at); turn = queue.pop() {
			if turn.at+1 < perRun {
				queue.advance(turn, max(1, r.shapeOf(turn.like()).leastMilli))
			}
		}
	}
}
