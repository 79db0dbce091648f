package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

const (
	historyParts, historyBatch = 5, 150
	// The restarts are so many jobs apart, which spreads them over the time between two snapshots.
	restarts, jobsPerRestart = 5, 2000
)

// history would take an hour with real processes. So it runs one job, and appends copies of its facts to the log, while
// one berth up folds, expires, takes snapshots and trims. It then starts the stack again, after a kill and after a stop.
func (s *session) history(ctx context.Context) error {
	model, err := s.factsOfOneJob(ctx)
	if err != nil {
		return err
	}
	const wouldRunThem = "matcher,launcher"
	if _, err := s.site.restart(ctx, syscall.SIGTERM, wouldRunThem); err != nil {
		return err
	}
	for part := range historyParts {
		to := (part + 1) * s.Jobs / historyParts
		if err := s.appendCopies(ctx, model, part*s.Jobs/historyParts, to); err != nil {
			return err
		}
		if used, known := usageOf(s.site.pids()); known {
			s.add(fmt.Sprintf("peak_memory_mib_after_%d_jobs", to), mebibytes(used.peak))
		}
	}
	took := map[syscall.Signal][]time.Duration{}
	for done, step := s.Jobs, min(jobsPerRestart, s.Jobs); ; done += step {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			ready, err := s.site.restart(ctx, signal, "")
			took[signal] = append(took[signal], ready)
			if err == nil {
				_, err = s.berth.Job(ctx, nameOfCopy(done-1))
			}
			if err != nil {
				return err
			}
		}
		if len(took[syscall.SIGKILL]) == min(restarts, s.Singles) {
			break
		}
		_, err = s.site.restart(ctx, syscall.SIGTERM, wouldRunThem)
		if err == nil {
			err = s.appendCopies(ctx, model, done, done+step)
		}
		if err != nil {
			return err
		}
	}
	s.pids = s.site.pids()
	s.addTimes("ready_after_a_stop", took[syscall.SIGTERM])
	s.addTimes("ready_after_a_kill", took[syscall.SIGKILL])
	return nil
}

func (s *session) factsOfOneJob(ctx context.Context) (facts []events.Event, err error) {
	if _, err := s.load.one(ctx, withGPUs(command("true"), 1), finished); err != nil {
		return nil, err
	}
	err = s.berth.Events(ctx, events.EventsQuery{Job: s.load.nameOf(0)}, func(fact events.Event) error {
		facts = append(facts, fact)
		return nil
	})
	return facts, err
}

func nameOfCopy(number int) string { return fmt.Sprintf("copy-%d", number) }

func (s *session) appendCopies(ctx context.Context, model []events.Event, from, to int) error {
	login, err := stack.ServiceLogin(s.site.home)
	if err != nil {
		return err
	}
	conn, err := login.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	for ; from < to; from += historyBatch {
		s.Progress("%d jobs are in the log", from)
		var facts []events.Event
		for number := from; number < min(to, from+historyBatch); number++ {
			facts = append(facts, copyOf(model, number)...)
		}
		if err := eventlog.AppendUnfenced(ctx, conn, facts); err != nil {
			return err
		}
		// Any query waits for the fold, which so keeps pace.
		if _, err := s.berth.Offers(ctx); err != nil {
			return err
		}
	}
	return nil
}

// copyOf draws anew what is random in real facts, since that is what does not compress.
func copyOf(model []events.Event, number int) []events.Event {
	random := make([]byte, 32+8*len(model))
	_, _ = rand.Read(random) // it never fails
	id, cause := strings.ToLower(rand.Text()[:14]), rand.Text()
	facts := make([]events.Event, len(model))
	for i, fact := range model {
		fact.ID, fact.CausationID, fact.Subject, fact.Sequence, fact.Time = fmt.Sprintf("bench-%d-%d", number, i), cause, id, 0, time.Now()
		fact.TraceParent = fmt.Sprintf("00-%x-%x-01", random[:16], random[32+8*i:][:8])
		if accepted, ok := fact.Data.(*events.JobAccepted); ok {
			copied := *accepted
			copied.ID, copied.Name, copied.Spec.Name, copied.SpecDigest = id, nameOfCopy(number), nameOfCopy(number), fmt.Sprintf("%x", random[16:32])
			fact.Data = &copied
		}
		facts[i], cause = fact, fact.ID
	}
	return facts
}
