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
	"github.com/berth/berth/pkg/events"
)

const (
	// Trim looks at the stream after an append, but rests between two looks, and otherwise at intervals.
	trimRest     = 50 * time.Millisecond
	trimInterval = time.Second
)

// Jobs says whose output is whose. A Log is one.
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
// disk, until ctx ends. One process at a time should run it.
func (o *Stream) Trim(ctx context.Context, jobs Jobs, warn func(error)) {
	for failures := 0; ; failures++ {
		began := time.Now()
		t := &trimmer{Stream: o, jobs: jobs, holdings: map[TaskID]*holding{}, grown: map[TaskID]bool{}}
		err := t.run(ctx)
		if time.Since(began) > time.Minute {
			failures = 0
		}
		if failures == 3 && ctx.Err() == nil {
			warn(err)
		}
		select {
		case <-time.After(trimInterval):
		case <-ctx.Done():
			return
		}
	}
}

// trimmer has an index of the stream. After any error, a new one reads that again.
type trimmer struct {
	*Stream
	jobs     Jobs
	own      jetstream.Stream // Info is not safe beside a handle's other calls
	since    uint64           // the stream's end when this began
	granted  int64            // the most that the disk has had room for
	largest  string           // the team that room was last taken from
	holdings map[TaskID]*holding
	grown    map[TaskID]bool // since limits.output was last applied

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
	t.own, err = t.js.Stream(ctx, streams.Output)
	if err != nil {
		return err
	}
	t.since, t.granted = t.own.CachedInfo().State.LastSeq, int64(t.own.CachedInfo().State.Bytes)
	defer func() {
		t.heldBack.Store(nil)
		if t.indexing != nil {
			t.indexing.Stop()
		}
	}()
	for {
		if err := t.look(ctx); err != nil {
			return err
		}
		time.Sleep(trimRest)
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

func (t *trimmer) look(ctx context.Context) error {
	info, err := t.own.Info(ctx)
	if err != nil {
		return err
	}
	held := int64(info.State.Bytes)
	budget, behind := t.diskBudget(held)
	if size := cmp.Or(t.size, info.Config.MaxBytes); size > 0 {
		// The rest takes what comes while room is being made.
		budget = min(budget, size-min(size/2, max(size/16, int64(events.MB))))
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

// configure makes the changes that need a trimmer: until there is one, a stream of the first
// release must go on dropping its oldest messages, and a smaller size would do the same.
func (t *trimmer) configure(ctx context.Context, config jetstream.StreamConfig, fits bool) error {
	size := config.MaxBytes
	if fits {
		size = cmp.Or(t.size, size)
	}
	if config.MaxBytes == size && config.Discard == jetstream.DiscardNew {
		return nil
	}
	config.MaxBytes, config.Discard, config.Description = size, jetstream.DiscardNew, outputDescription
	_, err := t.js.UpdateStream(ctx, config)
	return err
}

// holdBack has the largest team's output wait while the server frees the disk.
func (t *trimmer) holdBack(behind bool) {
	if !behind || t.largest == "" {
		t.heldBack.Store(nil)
		return
	}
	largest := t.largest
	t.heldBack.Store(new(func(id TaskID) bool {
		team, _ := t.ownerOf(id)
		return team == largest
	}))
}

// ownerOf returns no team for a job whose details have expired.
func (t *trimmer) ownerOf(id TaskID) (team string, ended bool) {
	t.jobs.Read(func(st *state.State) {
		if entry := st.Entry(id.Job); entry != nil && entry.Summary == nil {
			team, ended = entry.Team, entry.Ended != ""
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
	arrivals, caughtUp := t.arrivals, t.caughtUp
	t.arrivals = nil
	t.mu.Unlock()
	for _, message := range arrivals {
		id, ok := taskOfSubject(message.subject)
		if !ok {
			continue
		}
		if t.holdings[id] == nil {
			t.holdings[id] = &holding{id: id}
		}
		t.holdings[id].add(message.sequence, message.subject, message.size)
		if message.sequence > t.since { // a lower limit leaves old output alone
			t.grown[id] = true
		}
	}
	return caughtUp
}

func (t *trimmer) applyLimit(ctx context.Context, limit int64) (freed int64, err error) {
	for id := range t.grown {
		for h := t.holdings[id]; h.printed > limit; {
			next, found := h.middle()
			if !found || h.printed-next.printed < limit {
				break
			}
			if err := t.cut(ctx, h, next); err != nil {
				return freed, err
			}
			freed += next.stored
		}
	}
	clear(t.grown)
	return freed, nil
}

// share is a team's part of the stream.
type share struct {
	team   string
	stored int64
	// long is the outputs that may have a middle, and queue all of them in the order in which they go whole.
	long, queue []*holding
}

// makeRoom takes the output of expired jobs first, and then always from the team that holds most.
func (t *trimmer) makeRoom(ctx context.Context, needed int64) error {
	// A job that the fold has yet to see would pass for expired.
	if err := t.jobs.CatchUp(ctx); err != nil {
		return err
	}
	shares := t.shares()
	for needed > 0 && len(shares) > 0 {
		from := shares[""]
		if from == nil {
			from = slices.MaxFunc(slices.Collect(maps.Values(shares)), func(a, b *share) int {
				return cmp.Compare(a.stored, b.stored)
			})
			t.largest = from.team
		}
		freed, err := t.takeFrom(ctx, from)
		if err != nil {
			return err
		}
		needed -= freed
		from.stored -= freed
		if len(from.queue) == 0 {
			delete(shares, from.team)
		}
	}
	return nil
}

func (t *trimmer) shares() map[string]*share {
	const ofEndedJob, ofLiveJob, onlyItsSize = 0, 1, 2
	shares, turns := map[string]*share{}, map[*holding]int{}
	for id, h := range t.holdings {
		team, ended := t.ownerOf(id)
		if shares[team] == nil {
			shares[team] = &share{team: team}
		}
		s := shares[team]
		s.stored += h.stored
		s.queue = append(s.queue, h)
		if _, found := h.middle(); found && team != "" {
			s.long = append(s.long, h)
		}
		switch {
		case h.printed == 0:
			turns[h] = onlyItsSize
		case ended:
			turns[h] = ofEndedJob
		default:
			turns[h] = ofLiveJob
		}
	}
	for _, s := range shares {
		slices.SortFunc(s.queue, func(a, b *holding) int {
			return cmp.Or(cmp.Compare(turns[a], turns[b]), cmp.Compare(a.newest, b.newest))
		})
	}
	return shares
}

// takeFrom drops some of the middle of a team's largest output, or if none has a middle, its oldest.
func (t *trimmer) takeFrom(ctx context.Context, s *share) (freed int64, err error) {
	for len(s.long) > 0 {
		h := slices.MaxFunc(s.long, func(a, b *holding) int { return cmp.Compare(a.stored, b.stored) })
		if next, found := h.middle(); found {
			return next.stored, t.cut(ctx, h, next)
		}
		s.long = slices.DeleteFunc(s.long, func(other *holding) bool { return other == h })
	}
	h := s.queue[0]
	s.queue = s.queue[1:]
	return h.stored, t.drop(ctx, h)
}

// cut deletes a span of the middle.
func (t *trimmer) cut(ctx context.Context, h *holding, middle span) error {
	for sequence := middle.first; ; {
		if err := t.stream.DeleteMsg(ctx, sequence); err != nil {
			return err
		}
		if sequence >= middle.last {
			h.cut(middle)
			return nil
		}
		next, err := t.stream.GetMsg(ctx, sequence+1, jetstream.WithGetMsgSubject(h.id.subject()))
		if err != nil {
			return err
		}
		sequence = next.Sequence
		if sequence > middle.last {
			return errors.New("something else has deleted output")
		}
	}
}

// drop deletes all of a task's output. Unless the log says how much that was, an empty message stays to say so.
func (t *trimmer) drop(ctx context.Context, h *holding) (err error) {
	var end Cursor
	var marked bool
	t.jobs.Read(func(st *state.State) {
		task := TaskIn(st, h.id)
		marked = task != nil && h.printed > 0 && (task.Written.Bytes == 0 || task.Written.Unsent)
	})
	if marked {
		end, err = t.Stored(ctx, h.id)
		if err != nil {
			return err
		}
	}
	delete(t.holdings, h.id)
	// This comes first, since a full stream would refuse the message.
	err = t.stream.Purge(ctx, jetstream.WithPurgeSubject(h.id.subject()), jetstream.WithPurgeSequence(h.newest+1))
	if err != nil || !marked {
		return err
	}
	_, err = t.js.Publish(ctx, h.id.subject(), encodeOutput(end, nil), jetstream.WithExpectLastSequencePerSubject(0))
	if streams.IsConflict(err) {
		return nil // the task has printed more, which shows the gap as well
	}
	return err
}
