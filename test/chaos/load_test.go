//go:build e2e

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// window bounds the jobs whose end the tail has yet to see, so that the log is never trimmed past it.
const window = 48

// script notes in the task log, which berth knows nothing of, when it takes its GPUs and gives them up.
// It traps TERM too, since a shell that gets one just as it exits skips its EXIT trap.
const script = `me="$BERTH_JOB_ID $NODE_RANK $BERTH_GPU_IDS"
trap 'echo "end $me" >>"$TASKLOG"' EXIT
trap 'echo "end $me" >>"$TASKLOG"; exit 143' TERM
echo "start $me" >>"$TASKLOG"
echo "before $BERTH_JOB_ID"
[ $SLEEP = 0 ] || sleep $SLEEP
until [ -z "$UNTIL" ] || [ -e "$UNTIL" ]; do sleep 0.5; done
[ ! -e input ] || cp input result
echo "after $NODE_RANK"
exit $CODE`

// submission is a job as it was asked for.
type submission struct {
	nodes, code         int
	cancelled, notifies bool
	file                string // what it is sent, if anything
	submitted           time.Time
}

// load submits jobs and tails the log, as users do.
type load struct {
	*testbed
	berth *client.Client
	room  chan struct{}

	mu        sync.Mutex
	submitted map[string]submission // those that were acknowledged
	facts     []events.Event
	placed    map[string]time.Time
	recent    []string // the newest of submitted

	visits    int // that have worked
	stoppedAt time.Time

	stopSubmitting context.CancelFunc
	submitting     sync.WaitGroup
}

func (s *testbed) startLoad(seed uint64, perSecond int) *load {
	l := &load{testbed: s, berth: s.home.Client(), room: make(chan struct{}, window*scale()), submitted: map[string]submission{}, placed: map[string]time.Time{}}
	l.berth.Patience = berthtest.Deadline
	ctx, cancel := context.WithCancel(context.Background())
	var tail sync.WaitGroup
	s.t.Cleanup(func() {
		cancel()
		tail.Wait()
		l.submitting.Wait()
	})
	tail.Go(func() {
		if err := l.berth.Events(ctx, events.EventsQuery{After: new(uint64(0)), Wait: true}, l.see); ctx.Err() == nil {
			s.t.Errorf("the tail has ended: %v", err)
		}
	})
	submitting, stop := context.WithCancel(ctx)
	l.stopSubmitting = stop
	l.room <- struct{}{}
	l.submitting.Go(func() { l.keepVisiting(ctx, submitting) })
	l.submitting.Go(func() {
		for submitting.Err() == nil {
			for range 2 * members {
				select {
				case l.room <- struct{}{}:
				case <-ctx.Done():
				}
			}
			l.submitArrays(ctx)
			select {
			case <-time.After(20 * time.Second):
			case <-submitting.Done():
			}
		}
	})
	l.submitting.Go(func() {
		random := rand.New(rand.NewPCG(seed, 1))
		for ticks := time.Tick(time.Second / time.Duration(perSecond)); submitting.Err() == nil; <-ticks {
			select {
			case l.room <- struct{}{}:
				job, asked := l.draw(random)
				l.submitting.Go(func() { l.submit(ctx, job, asked) })
			case <-submitting.Done():
			}
		}
	})
	return l
}

func (l *load) draw(random *rand.Rand) (events.JobSpec, submission) {
	pick := func(choices ...int) int { return choices[random.IntN(len(choices))] }
	asked := submission{nodes: pick(1, 1, 1, 1, 1, 1, 1, 2), cancelled: random.IntN(25) == 0, submitted: time.Now()}
	if asked.nodes == 1 { // a rank that fails would have the other stopped
		asked.code = pick(0, 0, 0, 3, 42)
	}
	asked.notifies = random.IntN(10) == 0
	if asked.nodes == 1 && random.IntN(20) == 0 {
		asked.file = fmt.Sprint(random.Uint64())
	}
	return l.specOf(asked, pick(1, 1, 1, 2), float64(pick(0, 0, 0, 0, 0, 0, 1, 1, 2, 10))/10), asked
}

func (l *load) specOf(asked submission, gpus int, seconds float64) events.JobSpec {
	job, err := jobspec.DecodeJob(fmt.Appendf(nil, `{"command": %q, "workdir": %q, "nodes": %d, "resources": {"gpu": %d}, "env": {"CODE": "%d", "SLEEP": "%g", "TASKLOG": %q}}`,
		script, l.home.Work, asked.nodes, gpus, asked.code, seconds, filepath.Join(l.home.Work, "tasklog")))
	if err != nil {
		panic(err)
	}
	if asked.notifies {
		job.Notify = &events.Notify{To: []string{"hook"}}
	}
	return job
}

var inheriting = client.SubmitOptions{Environment: []string{"PATH=/usr/bin:/bin"}}

// members is the size of each array. They run one at a time, so that they meet several faults.
const members = 8

// submitArrays submits an array and one that follows it, and cancels the second half of that.
func (l *load) submitArrays(ctx context.Context) {
	submitted := time.Now()
	job := l.specOf(submission{nodes: 1}, 1, 1)
	job.Array = &events.ArrayMember{Range: fmt.Sprintf("0-%d%%1", members-1)}
	for _, firstCancelled := range []int{members, members / 2} {
		array, err := l.berth.SubmitArray(ctx, job, inheriting)
		if err != nil {
			if ctx.Err() == nil {
				l.t.Errorf("submit an array: %v", err)
			}
			return
		}
		l.mu.Lock()
		for index := range members {
			asked := submission{nodes: 1, cancelled: index >= firstCancelled, submitted: submitted}
			l.submitted[events.MemberID(array.ID, index)] = asked
		}
		l.mu.Unlock()
		job.AfterEach = []string{array.ID}
	}
	half := events.Selector{Jobs: []string{fmt.Sprintf("%s[%d-%d]", job.AfterEach[0], members/2, members-1)}}
	if _, err := l.berth.CancelAll(ctx, half, false); err != nil && ctx.Err() == nil {
		l.t.Errorf("cancel part of an array: %v", err)
	}
}

func (l *load) submit(ctx context.Context, job events.JobSpec, asked submission) {
	var accepted *events.JobAccepted
	var err error
	if asked.file != "" {
		err = l.sendFiles(ctx, &job, asked.file)
	}
	if err == nil {
		accepted, err = l.berth.Submit(ctx, job, inheriting)
	}
	if err != nil {
		if ctx.Err() == nil {
			l.t.Errorf("submit: %v", err)
		}
		return
	}
	l.mu.Lock()
	l.submitted[accepted.ID] = asked
	l.recent = append(l.recent[max(0, len(l.recent)-2000):], accepted.ID)
	l.mu.Unlock()
	if asked.cancelled {
		_, _ = l.berth.Cancel(ctx, accepted.ID) // it may have ended
	}
}

func (l *load) see(fact events.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if want := uint64(len(l.facts) + 1); fact.Sequence != want {
		return fmt.Errorf("it gave fact %d, want %d", fact.Sequence, want)
	}
	switch l.facts = append(l.facts, fact); fact.Data.(type) {
	case *events.JobPlaced:
		l.placed[fact.Subject] = fact.Time
	case *events.JobFinished:
		select {
		case <-l.room:
		default:
		}
	}
	return nil
}

func (l *load) acknowledged() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.submitted)
}

// awaitPlacement returns the time of the first placement of a job that was submitted after a time.
func (l *load) awaitPlacement(since time.Time) (first time.Time) {
	l.t.Helper()
	berthtest.Await(l.t, "placements to resume", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, id := range l.recent {
			if at := l.placed[id]; l.submitted[id].submitted.After(since) && !at.IsZero() && (first.IsZero() || at.Before(first)) {
				first = at
			}
		}
		return !first.IsZero() || l.t.Failed()
	})
	return first
}

// drain returns the whole log once every job has finished.
func (l *load) drain() []events.Event {
	l.t.Helper()
	l.stoppedAt = time.Now()
	l.stopSubmitting()
	l.submitting.Wait()
	berthtest.Await(l.t, "the last jobs to finish", func() bool { return len(l.room) == 0 || l.t.Failed() })
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.facts
}
