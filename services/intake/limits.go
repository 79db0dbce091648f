package intake

import (
	"context"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/throttle"
	"github.com/berth/berth/pkg/events"
)

// What one user may have waiting for intake.
const (
	backlogRequests = 100_000
	backlogBytes    = 128 * events.MB
)

// listen feeds the inbox until ctx ends, taking the users in turn. A request past a limit is
// refused unread, so a flood costs little and writes nothing.
func (in *intake) listen(ctx context.Context, inbox chan<- received) (*nats.Subscription, error) {
	queue := throttle.NewQueue[*nats.Msg](backlogRequests, int(backlogBytes))
	go func() {
		// Reading happens here, beside the loop that decides and writes.
		for message, ok := queue.Next(ctx); ok; message, ok = queue.Next(ctx) {
			select {
			case inbox <- received{in.read(message), message}:
			case <-ctx.Done():
			}
		}
	}()
	var rates throttle.Rates
	return in.env.Conn.Subscribe(events.RequestSubject("*", "*"), func(message *nats.Msg) {
		caller, _ := service.CallerOf(in.users, message.Subject)
		var refusal *events.Refusal
		size := message.Size() - len(message.Subject) - len(message.Reply)
		switch {
		case !rates.Allow(message.Subject, in.limits.RequestsPerSecond, time.Second, time.Now()):
			refusal = admission.TooFast(caller, in.limits)
		case size > int(in.limits.RequestSize):
			refusal = admission.TooLarge(caller, in.limits)
		case !queue.Put(message.Subject, message, size):
			refusal = caller.Refuse(events.CodeRateLimit,
				"%s has %d requests, or %s of them, waiting for intake, which is the limit; "+
					"send it again once some are answered", caller.User, backlogRequests, backlogBytes)
		}
		if refusal != nil && message.Reply != "" {
			unread := admission.Unread(caller, headerOf(message))
			respond(in.env, message, unlogged(unread.Reject(refusal)).Fact)
		}
	})
}

func headerOf(message *nats.Msg) http.Header {
	header := http.Header{}
	for key, values := range message.Header {
		header[http.CanonicalHeaderKey(key)] = values
	}
	return header
}

// enforceQueueLimits turns jobs away that would pass a limit on queued ones.
func enforceQueueLimits(st *state.State, batch []received, verdicts []admission.Verdict) {
	queued := admission.CountQueued(st)
	for i, verdict := range verdicts {
		if refusal := queued.Add(batch[i].Caller, verdict.Writes()); refusal != nil {
			verdicts[i] = admission.Verdict{Fact: batch[i].Reject(refusal)}
		}
	}
}

// limitRejections bounds what a user can make the log store with requests that fail.
func (in *intake) limitRejections(batch []received, verdicts []admission.Verdict) {
	for i, verdict := range verdicts {
		if verdict.Repeat || verdict.Fact.Refusal() == nil {
			continue
		}
		caller := batch[i].Caller
		if !in.rejections.Allow(caller.Team+"."+caller.User, in.limits.RejectionsPerHour, time.Hour, time.Now()) {
			verdicts[i] = unlogged(verdict.Fact)
		}
	}
}
