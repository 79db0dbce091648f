// Package intake is the service that validates requests and gives each its verdict.
//
// Its decisions are in internal/core/admission. Read intake.go first.
package intake

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/filestore"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/throttle"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
)

// maxBatch bounds how long the first request of a burst waits for the last.
const maxBatch = 500

// Run answers requests until ctx ends. Whenever it takes over, it puts the policy in force.
func Run(
	ctx context.Context,
	env service.Env,
	secrets *vault.Vault,
	files *filestore.Store,
	users service.Users,
	policy events.Policy,
) error {
	whenFull := newFullLogResponder(&env, (&intake{users: users}).read)
	defer whenFull.close()
	var rejections throttle.Rates
	return env.Lead(ctx, "intake", func(ctx context.Context, term *service.Term) error {
		whenFull.failed(nil)
		secrets := secrets.Guarded(term.Confirm)
		in := &intake{
			env:                env,
			term:               term,
			vault:              secrets,
			files:              files,
			users:              users,
			storedEnvironments: map[string]bool{},
			awaiting:           map[admission.Answer]*awaited{},
		}
		in.limits = config.FillPolicy(policy).Limits
		in.rejections = &rejections
		err := term.Decide(ctx, func(st *state.State) []events.Event { return admission.ChangeSettings(st, policy) })
		if err != nil {
			return err
		}
		return in.serve(ctx)
	})
}

type intake struct {
	env                service.Env
	term               *service.Term
	vault              *vault.Vault
	files              *filestore.Store
	users              service.Users
	limits             events.Limits
	rejections         *throttle.Rates
	storedEnvironments map[string]bool
	awaiting           map[admission.Answer]*awaited
	applied            recentVerdicts
	sending            sync.WaitGroup
}

// awaited is a request that waits for the matcher, and the latest of the messages that have brought it.
type awaited struct {
	request  *admission.Request
	messages []*nats.Msg
}

// maxAskers bounds the messages kept for one request, which a client repeats for as long as the matcher is away.
const maxAskers = 64

// received is a request and the message that its verdict answers.
type received struct {
	*admission.Request
	message *nats.Msg
}

func (in *intake) serve(ctx context.Context) error {
	feed := in.env.Log.Feed()
	defer feed.Close()
	defer in.sending.Wait()
	inbox := make(chan received, maxBatch)
	subscription, err := in.listen(ctx, inbox)
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	if err := in.env.Conn.FlushTimeout(5 * time.Second); err != nil {
		return err
	}
	in.env.Ready()

	var waiting []received
	for {
		waiting = append(in.resume(feed.Take()), waiting...)
		if err := in.term.Decide(ctx, admission.FinishAbandoned); err != nil {
			return err
		}
		expiry, err := in.expire(ctx)
		if err != nil {
			return err
		}
		if len(waiting) == 0 {
			select {
			case <-service.At(expiry):
				continue
			case first := <-inbox:
				waiting = append(waiting, first)
			case <-feed.Wake():
				continue
			case <-ctx.Done():
				return nil
			}
		}
		for len(inbox) > 0 && len(waiting) < maxBatch {
			waiting = append(waiting, <-inbox)
		}
		size, keys := 0, map[string]bool{}
		for size < len(waiting) && waiting[size].Joins(waiting[0].Request, keys) {
			size++
		}
		if err := in.answer(ctx, waiting[:size]); err != nil {
			return err
		}
		waiting = waiting[size:]
	}
}

func (in *intake) read(message *nats.Msg) *admission.Request {
	caller, known := service.CallerOf(in.users, message.Subject)
	if !known {
		caller.Team = events.FleetTeam
	}
	request := admission.Read(caller, headerOf(message), message.Data)
	if message.Header.Get(wire.LoginHeader) != "" {
		limitToLogin(request)
	}
	if !known {
		request.Refusal = service.BadCaller(message.Subject)
	}
	return request
}

// answer replies only once the verdicts are on disk. After an error it replies to nobody,
// and the callers send their requests again.
func (in *intake) answer(ctx context.Context, batch []received) error {
	verdicts := make([]admission.Verdict, len(batch))
	err := in.term.Read(func(st *state.State) {
		var together admission.Batch
		for i, request := range batch {
			if first, found := in.applied.find(request, time.Now()); found {
				verdicts[i] = admission.Verdict{Fact: first, Repeat: true}
			} else {
				verdicts[i] = together.Decide(st, request.Request, time.Now())
			}
		}
		enforceQueueLimits(st, batch, verdicts)
	})
	if err != nil {
		return err
	}
	in.refuseIfFull(batch, verdicts)
	in.requireSnapshots(ctx, batch, verdicts)
	in.limitRejections(batch, verdicts)
	var facts []events.Event
	for i, verdict := range verdicts {
		for _, fact := range verdict.Writes() {
			if err := in.store(ctx, batch[i].Request, fact); err != nil {
				return err
			}
			facts = append(facts, fact)
		}
	}
	if err := in.term.Commit(ctx, facts); err != nil {
		return err
	}
	// A queued job is cancelled by the time that its owner hears so.
	if err := in.term.Decide(ctx, admission.FinishAbandoned); err != nil {
		return err
	}
	var replies []reply
	defer func() { in.send(replies) }()
	for i, verdict := range verdicts {
		if !verdict.Repeat {
			verdict.Fact = facts[0]
		}
		facts = facts[len(verdict.Writes()):]
		in.applied.note(batch[i], verdict, time.Now())
		if verdict.Awaits == nil {
			replies = append(replies, reply{batch[i].message, verdict.Fact})
			continue
		}
		w := cmp.Or(in.awaiting[*verdict.Awaits], &awaited{request: batch[i].Request})
		w.messages = append(w.messages[max(0, len(w.messages)-maxAskers):], batch[i].message)
		in.awaiting[*verdict.Awaits] = w
	}
	return nil
}

// resume answers the requests that the matcher has refused, and returns those to decide again.
func (in *intake) resume(facts []events.Event) (again []received) {
	if len(in.awaiting) == 0 {
		return nil
	}
	facts = slices.DeleteFunc(facts, func(fact events.Event) bool { return fact.Noun() != events.NounReservation })
	for answer, w := range in.awaiting {
		refusal := slices.IndexFunc(facts, answer.RefusedBy)
		if refusal < 0 && !slices.ContainsFunc(facts, answer.SettledBy) {
			continue
		}
		delete(in.awaiting, answer)
		for _, message := range w.messages {
			if refusal >= 0 {
				in.send([]reply{{message, in.withJobsNamed(facts[refusal], w.request.Caller)}})
			} else {
				again = append(again, received{w.request, message})
			}
		}
	}
	return again
}

// store puts into the vault what a fact will only name, before the fact is written.
func (in *intake) store(ctx context.Context, request *admission.Request, fact events.Event) error {
	switch data := fact.Data.(type) {
	case *events.SecretStored:
		return in.vault.PutSecret(ctx, state.KeyOfSecret(fact.Team, data.Secret),
			request.Data.(*events.SecretSet).Value)
	case *events.SecretRemoved:
		return in.vault.DeleteSecret(ctx, state.KeyOfSecret(fact.Team, data.Secret))
	}
	accepted := admission.Acceptance(fact)
	if accepted == nil || len(request.Environment) == 0 {
		return nil
	}
	accepted.Environment = in.vault.EnvironmentName(request.Environment)
	if in.storedEnvironments[accepted.Environment] {
		return nil
	}
	in.storedEnvironments[accepted.Environment] = true
	return in.vault.PutEnvironment(ctx, request.Environment)
}
