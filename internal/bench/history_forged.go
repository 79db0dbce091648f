//go:build unfenced

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/pkg/events"
)

// fillWithout is the services that must not run while the log is filled, since they would run the copies.
const fillWithout = "matcher,launcher"

// newFiller runs one real job, and fills the log with copies of its facts. That is many times faster than running
// the jobs, but it forges facts, so only a build with the tag unfenced can do it.
func (s *runner) newFiller(ctx context.Context) (filler, error) {
	model, err := s.factsOfOneJob(ctx)
	return func(from, to int) (string, error) {
		return nameOfCopy(to - 1), s.appendCopies(ctx, model, from, to)
	}, err
}

// copiesPerBatch keeps their facts within one atomic batch.
const copiesPerBatch = 150

func (s *runner) factsOfOneJob(ctx context.Context) (facts []events.Event, err error) {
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

func (s *runner) appendCopies(ctx context.Context, model []events.Event, from, to int) error {
	keys, err := auth.ReadKeys(s.stack.home)
	if err != nil {
		return err
	}
	login := keys.ServiceLogin(s.stack.home, s.Config)
	conn, err := login.Dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	for ; from < to; from += copiesPerBatch {
		s.Progress("%d jobs are in the log", from)
		var facts []events.Event
		for number := from; number < min(to, from+copiesPerBatch); number++ {
			facts = append(facts, copyOf(model, number)...)
		}
		if err := eventlog.AppendUnfenced(ctx, conn, facts); err != nil {
			return err
		}
		// Any query waits for the fold, so this keeps the copies from running ahead of it.
		if _, err := s.berth.Offers(ctx); err != nil {
			return err
		}
	}
	return nil
}

// copyOf draws anew what is random in real facts, since that is what does not compress.
func copyOf(model []events.Event, number int) []events.Event {
	jobID := strings.ToLower(rand.Text()[:14])
	traceID := randomHex(16)
	cause := rand.Text()
	facts := make([]events.Event, len(model))
	for i, fact := range model {
		fact.ID = fmt.Sprintf("bench-%d-%d", number, i)
		fact.CausationID = cause
		fact.Subject = jobID
		fact.Sequence = 0
		fact.Time = time.Now()
		fact.TraceParent = "00-" + traceID + "-" + randomHex(8) + "-01"
		if accepted, ok := fact.Data.(*events.JobAccepted); ok {
			copied := *accepted
			copied.ID = jobID
			copied.Name = nameOfCopy(number)
			copied.Spec.Name = copied.Name
			copied.SpecDigest = randomHex(16)
			fact.Data = &copied
		}
		facts[i] = fact
		cause = fact.ID
	}
	return facts
}

func randomHex(size int) string {
	random := make([]byte, size)
	_, _ = rand.Read(random) // it never fails
	return fmt.Sprintf("%x", random)
}
