package output

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/events"
)

const (
	// Trim looks at the stream after each append, but at most every trimPause, and at least every trimInterval.
	trimPause    = 50 * time.Millisecond
	trimInterval = time.Second
)

// Jobs gives the state, which says whose output is whose. An *eventlog.Log implements it.
type Jobs interface {
	Read(func(*state.State))
	CatchUp(context.Context) error
}

// TaskIn returns a task as the log has it, or nil.
func TaskIn(st *state.State, id TaskID) *events.Task {
	job := st.Job(id.Job)
	if job == nil || id.Attempt < 1 || id.Attempt > len(job.Attempts) {
		return nil
	}
	tasks := job.Attempts[id.Attempt-1].Tasks
	if id.Task < 0 || id.Task >= len(tasks) {
		return nil
	}
	return &tasks[id.Task]
}

// Trim keeps each task's output within limits.output, and all of it within the stream and the
// disk, until ctx ends. One process at a time should run it. It warns only of failures that keep coming.
func (s *Stream) Trim(ctx context.Context, jobs Jobs, warn func(error)) {
	const warnAfter = 3
	failures := 0
	run := func() error {
		began := time.Now()
		t := &trimmer{Stream: s, jobs: jobs, tasks: map[TaskID]*taskIndex{}, grown: map[TaskID]bool{}}
		err := t.run(ctx)
		if time.Since(began) > time.Minute {
			failures = 0
		}
		if failures == warnAfter && ctx.Err() == nil {
			warn(err)
		}
		failures++
		return err
	}
	_ = retry.Do(ctx, retry.Always, trimInterval, run) // only ctx ends it
}

// trimmer keeps an index of the stream. After any error, a new trimmer builds that again.
type trimmer struct {
	*Stream
	jobs Jobs
	// handle is one of its own, since Info is not safe beside a handle's other calls.
	handle      jetstream.Stream
	startedAt   uint64 // the stream's last sequence then
	diskGrant   int64  // the most output that the disk has had room for
	largestTeam string // the one that room was last taken from
	tasks       map[TaskID]*taskIndex
	grown       map[TaskID]bool // since limits.output was last applied

	indexing jetstream.ConsumeContext // nil until the stream is large enough to need an index
	mu       sync.Mutex
	arrivals []arrival
	caughtUp bool
}

// arrival is a message that the index has yet to take in.
type arrival struct {
	subject  string
	sequence uint64
	size     int64
}

func (t *trimmer) run(ctx context.Context) (err error) {
	t.handle, err = t.js.Stream(ctx, streams.Output)
	if err != nil {
		return err
	}
	t.startedAt = t.handle.CachedInfo().State.LastSeq
	t.diskGrant = int64(t.handle.CachedInfo().State.Bytes)
	defer func() {
		t.heldBack.Store(nil)
		if t.indexing != nil {
			t.indexing.Stop()
		}
	}()
	for {
		if err := t.trimOnce(ctx); err != nil {
			return err
		}
		time.Sleep(trimPause)
		if t.indexing != nil && !t.takeArrivals() {
			continue
		}
		select {
		case <-t.appended:
		case <-time.After(trimInterval):
		case <-ctx.Done():
			return nil
		}
	}
}

// trimOnce works out how much output there is room for, and deletes what is over.
func (t *trimmer) trimOnce(ctx context.Context) error {
	info, err := t.handle.Info(ctx)
	if err != nil {
		return err
	}
	held := int64(info.State.Bytes)
	budget, behind := t.diskBudget(held)
	size := cmp.Or(t.size, info.Config.MaxBytes)
	if size > 0 {
		// The headroom takes what comes while room is being made.
		headroom := min(size/2, max(size/16, int64(events.MB)))
		budget = min(budget, size-headroom)
	}
	t.holdBack(behind)
	if err := t.configure(ctx, info.Config, held <= budget); err != nil {
		return err
	}
	var limit int64
	t.jobs.Read(func(st *state.State) { limit = cmp.Or(int64(st.Policy.Limits.Output), budget) })
	if t.indexing == nil && held > min(budget, limit)/2 {
		return t.startIndexing(ctx)
	}
	if !t.takeArrivals() {
		return nil
	}
	freed, err := t.applyLimit(ctx, limit)
	if err != nil || held-freed <= budget {
		return err
	}
	// A little more than is needed, so that the next message does not call for all this again.
	return t.makeRoom(ctx, held-freed-budget+budget/32)
}

// configure makes the changes to the stream that are safe only beside a trimmer. A stream of the first release
// drops its oldest messages, and may stop that only now. A smaller size is set only once the output fits, since
// the server would otherwise drop the oldest.
func (t *trimmer) configure(ctx context.Context, config jetstream.StreamConfig, fits bool) error {
	size := config.MaxBytes
	if fits {
		size = cmp.Or(t.size, size)
	}
	if config.MaxBytes == size && config.Discard == jetstream.DiscardNew {
		return nil
	}
	config.MaxBytes = size
	config.Discard = jetstream.DiscardNew
	config.Description = description
	_, err := t.js.UpdateStream(ctx, config)
	return err
}

// holdBack has the largest team's output wait while the server frees the disk.
func (t *trimmer) holdBack(behind bool) {
	if !behind || t.largestTeam == "" {
		t.heldBack.Store(nil)
		return
	}
	largest := t.largestTeam
	t.heldBack.Store(new(func(id TaskID) bool {
		team, _ := t.ownerOf(id)
		return team == largest
	}))
}

// ownerOf returns no team for a job whose details have expired.
func (t *trimmer) ownerOf(id TaskID) (team string, ended bool) {
	t.jobs.Read(func(st *state.State) {
		entry := st.Entry(id.Job)
		if entry != nil && !entry.Expired {
			team = entry.Team
			ended = entry.Ended != ""
		}
	})
	return team, ended
}

func (t *trimmer) startIndexing(ctx context.Context) error {
	consumer, err := t.js.OrderedConsumer(ctx, streams.Output, jetstream.OrderedConsumerConfig{HeadersOnly: true})
	if err != nil {
		return err
	}
	t.indexing, err = consumer.Consume(func(message jetstream.Msg) {
		about, err := message.Metadata()
		if err != nil {
			return
		}
		size, _ := strconv.ParseInt(message.Headers().Get(nats.MsgSize), 10, 64) // the server has written it
		t.mu.Lock()
		defer t.mu.Unlock()
		t.arrivals = append(t.arrivals, arrival{message.Subject(), about.Sequence.Stream, size})
		t.caughtUp = t.caughtUp || about.NumPending == 0
	})
	return err
}

// takeArrivals reports whether the index has reached the stream's end. Before that it cannot tell who holds most.
func (t *trimmer) takeArrivals() bool {
	t.mu.Lock()
	arrivals := t.arrivals
	caughtUp := t.caughtUp
	t.arrivals = nil
	t.mu.Unlock()
	for _, message := range arrivals {
		id, ok := taskOfSubject(message.subject)
		if !ok {
			continue
		}
		if t.tasks[id] == nil {
			t.tasks[id] = &taskIndex{id: id}
		}
		t.tasks[id].add(message.sequence, message.subject, message.size)
		if message.sequence > t.startedAt { // a lower limit leaves old output alone
			t.grown[id] = true
		}
	}
	return caughtUp
}

// applyLimit cuts the middle out of each output that has grown past limits.output.
func (t *trimmer) applyLimit(ctx context.Context, limit int64) (freed int64, err error) {
	for id := range t.grown {
		index := t.tasks[id]
		for index.printed > limit {
			next, found := index.middle()
			if !found || index.printed-next.printed < limit {
				break
			}
			if err := t.cut(ctx, index, next); err != nil {
				return freed, err
			}
			freed += next.stored
		}
	}
	clear(t.grown)
	return freed, nil
}

// teamOutput is a team's part of the stream.
type teamOutput struct {
	team   string
	stored int64
	// long is the outputs that may have a middle to cut.
	long []*taskIndex
	// queue is all of them, in the order in which they are dropped whole.
	queue []*taskIndex
}

// makeRoom takes the output of expired jobs first, and then always from the team that holds most.
func (t *trimmer) makeRoom(ctx context.Context, needed int64) error {
	// A job that the fold has yet to see would pass for expired.
	if err := t.jobs.CatchUp(ctx); err != nil {
		return err
	}
	teams := t.byTeam()
	for needed > 0 && len(teams) > 0 {
		from := teams[""]
		if from == nil {
			from = slices.MaxFunc(slices.Collect(maps.Values(teams)), func(a, b *teamOutput) int {
				return cmp.Compare(a.stored, b.stored)
			})
			t.largestTeam = from.team
		}
		freed, err := t.takeFrom(ctx, from)
		if err != nil {
			return err
		}
		needed -= freed
		from.stored -= freed
		if len(from.queue) == 0 {
			delete(teams, from.team)
		}
	}
	return nil
}

func (t *trimmer) byTeam() map[string]*teamOutput {
	// The order in which outputs are dropped.
	const (
		ofEndedJob = iota
		ofLiveJob
		onlyItsSize // the empty message that drop leaves
	)
	teams := map[string]*teamOutput{}
	turns := map[*taskIndex]int{}
	for id, index := range t.tasks {
		team, ended := t.ownerOf(id)
		if teams[team] == nil {
			teams[team] = &teamOutput{team: team}
		}
		s := teams[team]
		s.stored += index.stored
		s.queue = append(s.queue, index)
		if _, found := index.middle(); found && team != "" {
			s.long = append(s.long, index)
		}
		switch {
		case index.printed == 0:
			turns[index] = onlyItsSize
		case ended:
			turns[index] = ofEndedJob
		default:
			turns[index] = ofLiveJob
		}
	}
	for _, s := range teams {
		slices.SortFunc(s.queue, func(a, b *taskIndex) int {
			return cmp.Or(cmp.Compare(turns[a], turns[b]), cmp.Compare(a.newest, b.newest))
		})
	}
	return teams
}

// takeFrom drops some of the middle of a team's largest output, or if none has a middle, its oldest.
func (t *trimmer) takeFrom(ctx context.Context, s *teamOutput) (freed int64, err error) {
	for len(s.long) > 0 {
		index := slices.MaxFunc(s.long, func(a, b *taskIndex) int { return cmp.Compare(a.stored, b.stored) })
		if next, found := index.middle(); found {
			return next.stored, t.cut(ctx, index, next)
		}
		s.long = slices.DeleteFunc(s.long, func(other *taskIndex) bool { return other == index })
	}
	index := s.queue[0]
	s.queue = s.queue[1:]
	return index.stored, t.drop(ctx, index)
}

// cut deletes a span of the middle.
func (t *trimmer) cut(ctx context.Context, index *taskIndex, middle span) error {
	sequence := middle.first
	for {
		if err := t.stream.DeleteMsg(ctx, sequence); err != nil {
			return err
		}
		if sequence >= middle.last {
			index.cut(middle)
			return nil
		}
		next, err := t.stream.GetMsg(ctx, sequence+1, jetstream.WithGetMsgSubject(index.id.subject()))
		if err != nil {
			return err
		}
		sequence = next.Sequence
		if sequence > middle.last {
			return errors.New("something else has deleted output")
		}
	}
}

// drop deletes all of a task's output. Unless the log says how much that was, it leaves an empty message that does.
func (t *trimmer) drop(ctx context.Context, index *taskIndex) (err error) {
	var end Cursor
	var needsMarker bool
	t.jobs.Read(func(st *state.State) {
		task := TaskIn(st, index.id)
		needsMarker = task != nil && index.printed > 0 && (task.Written.Bytes == 0 || task.Written.Unsent)
	})
	if needsMarker {
		end, err = t.Stored(ctx, index.id)
		if err != nil {
			return err
		}
	}
	delete(t.tasks, index.id)
	// This comes first, since a full stream would refuse the message.
	subject := index.id.subject()
	err = t.stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(index.newest+1))
	if err != nil || !needsMarker {
		return err
	}
	_, err = t.js.Publish(ctx, subject, encodeMessage(end, nil), jetstream.WithExpectLastSequencePerSubject(0))
	if streams.IsConflict(err) {
		return nil // the task has printed more, which shows the gap as well
	}
	return err
}
