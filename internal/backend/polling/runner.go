package polling

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
)

// Runner runs each attempt as one job on a cloud. One list of all the jobs is its only regular
// look, so that watching a thousand costs a few requests.
type Runner struct {
	Backend string
	API     API
	Output  *output.Stream
	Logger  *slog.Logger
	// Poll is the time between lists. Lag is how long a new job, or a new line of output, may take to be listed.
	Poll, Lag time.Duration
	// Lingers says that a gang's job may outlast its tasks, so that berth has to end it.
	Lingers bool
}

// Name implements backend.Runner.
func (r Runner) Name() string { return r.Backend }

// A lane bounds the requests of one kind that are under way. Each kind has its own, so that no
// stop waits behind a thousand jobs that are to be created or removed at the cloud's rate.
type lane chan struct{}

const laneWidth = 4

type session struct {
	Runner
	ctx     context.Context
	observe func(backend.Update)
	opened  time.Time

	creates, stops, others lane
	// These wake the loops that list, that read output, and that act on what those have found.
	toList, toRead, toReview chan struct{}

	mu     sync.Mutex
	synced bool
	runs   map[string]*run // by key
	// listed is the cloud's jobs by key, as of a list that began at listedAt.
	listed   map[string][]Job
	listedAt time.Time
	// asked is when each job was last told to stop or removed, or is zero while that call is under way.
	asked     map[string]time.Time
	listFails bool
}

// Open implements backend.Runner.
func (r Runner) Open(ctx context.Context, _ uint64, observe func(backend.Update)) (backend.Session, error) {
	s := &session{
		Runner: r, ctx: ctx, observe: observe, opened: time.Now(),
		creates: make(lane, laneWidth), stops: make(lane, laneWidth), others: make(lane, laneWidth),
		toList: make(chan struct{}, 1), toRead: make(chan struct{}, 1), toReview: make(chan struct{}, 1),
		runs: map[string]*run{}, asked: map[string]time.Time{},
	}
	go s.keepListing()
	go s.keepReading()
	go func() {
		for backend.Sleep(ctx, r.Poll, s.toReview) {
			s.review()
		}
	}()
	return s, nil
}

// Sync implements backend.Session.
func (s *session) Sync(_ uint64, wanted []backend.Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, attempt := range wanted {
		key := s.API.Key(attempt.Job, attempt.Attempt)
		switch r := s.runs[key]; {
		case attempt.Goals == nil && r != nil:
			r.dismiss()
			delete(s.runs, key)
		case r != nil:
			r.attempt = &attempt
			if r.wants(attempts.Stop) {
				r.withdraw()
			}
		case attempt.Goals != nil:
			s.runs[key] = s.newRun(key, &attempt)
		}
	}
	if len(wanted) > 0 || !s.synced {
		backend.Notify(s.toReview)
	}
	s.synced = true
}

// keepListing lists at every poll, and up to four times as often when asked to.
func (s *session) keepListing() {
	var outage backend.Outage
	for more := true; more; more = backend.Sleep(s.ctx, s.Poll/4, nil) && backend.Sleep(s.ctx, s.Poll-s.Poll/4, s.toList) {
		began := time.Now()
		jobs, err := s.API.List(s.ctx)
		noteOutage(s.ctx, &outage, s.Logger, "the backend's jobs cannot be listed; they run on meanwhile", err)
		s.mu.Lock()
		s.listFails = outage.Ongoing()
		if err == nil {
			s.listed, s.listedAt = map[string][]Job{}, began
			for _, job := range jobs {
				s.listed[job.Key] = append(s.listed[job.Key], job)
			}
		}
		s.mu.Unlock()
		backend.Notify(s.toReview)
	}
}

func (s *session) keepReading() {
	var outage backend.Outage
	for backend.Sleep(s.ctx, s.Poll/4, nil) && backend.Sleep(s.ctx, s.Poll-s.Poll/4, s.toRead) {
		var transcripts []*Transcript
		s.mu.Lock()
		for _, key := range slices.Sorted(maps.Keys(s.runs)) {
			if r := s.runs[key]; !r.gone {
				transcripts = append(transcripts, r.transcripts...)
			}
		}
		s.mu.Unlock()
		if len(transcripts) > 0 {
			noteOutage(s.ctx, &outage, s.Logger, "the jobs' output cannot be read for now", s.API.Read(s.ctx, transcripts))
		}
	}
}

// review takes every attempt a step further, and sweeps away the jobs that are none's.
func (s *session) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.synced {
		return
	}
	for _, r := range s.runs {
		r.advance()
	}
	for key, jobs := range s.listed {
		for _, job := range jobs {
			switch r := s.runs[key]; {
			case r != nil && (r.job == nil || r.job.ID == job.ID):
			case job.Phase == Ended:
				s.ask(s.others, job, "removed", s.API.Remove)
			default:
				s.ask(s.stops, job, "stopped", s.API.Stop)
			}
		}
	}
	maps.DeleteFunc(s.asked, func(_ string, at time.Time) bool { return !at.IsZero() && s.listedAt.Sub(at) > s.Lag })
}

// ask does something to a job, unless that is under way or may not show in the list yet.
func (s *session) ask(through lane, job Job, done string, call func(context.Context, Job) error) {
	key := done + " " + job.ID
	if _, asked := s.asked[key]; asked {
		return
	}
	s.asked[key] = time.Time{}
	s.call(s.ctx, through, func() func() {
		err := call(s.ctx, job)
		if err != nil && s.ctx.Err() == nil {
			s.Logger.Warn("a job could not be "+done+" for now", "job", job.ID, "cause", err)
		}
		return func() {
			s.asked[key] = time.Now()
			backend.Notify(s.toList)
		}
	})
}

// call makes a request in the background, and runs what that returns under the lock. Once wanted
// has ended the request waits for its turn no longer, and should send nothing.
func (s *session) call(wanted context.Context, through lane, request func() (then func())) {
	go func() {
		select {
		case through <- struct{}{}:
			defer func() { <-through }()
		case <-wanted.Done():
		}
		if s.ctx.Err() != nil {
			return
		}
		then := request()
		s.mu.Lock()
		defer s.mu.Unlock()
		then()
		backend.Notify(s.toReview)
	}()
}
