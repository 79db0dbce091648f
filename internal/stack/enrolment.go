package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// An agent whose request is dropped asks again.
const mostEnrolling, enrolBatch = 4096, 256

// serveEnrolment gives an account to an agent for which an admin asks, or that has an invitation. Those that
// ask together, as a rack does, share one change of the directory.
func (w wiring) serveEnrolment(ctx context.Context) error {
	asking := make(chan *nats.Msg, mostEnrolling)
	for _, subject := range []string{wire.EnrolSubject("*", "*"), wire.JoinSubject("*")} {
		subscription, err := w.conn.QueueSubscribe(subject, doorkeeper, func(message *nats.Msg) {
			select {
			case asking <- message:
			case <-ctx.Done():
			}
		})
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() })
	}
	go func() {
		for {
			select {
			case first := <-asking:
				batch := []*applicant{w.applicantOf(first)}
				for len(asking) > 0 && len(batch) < enrolBatch {
					batch = append(batch, w.applicantOf(<-asking))
				}
				w.enrol(ctx, batch)
			case <-ctx.Done():
				return
			}
		}
	}()
	return nil
}

// applicant is an agent that asks for an account.
type applicant struct {
	wire.Enrol
	message    *nats.Msg
	caller     state.Caller
	invitation string
	invited    bool
	refusal    error
}

func (w wiring) applicantOf(message *nats.Msg) *applicant {
	a := &applicant{message: message}
	a.invitation, a.invited = strings.CutPrefix(message.Subject, wire.JoinSubject(""))
	a.caller, _ = service.CallerOf(w.users, message.Subject)
	if json.Unmarshal(message.Data, &a.Enrol) != nil || (a.Name != "" && !jobspec.ValidNodeName(a.Name)) {
		a.refusal = state.Caller{}.Refuse(events.CodeInvalid, "the request names no agent")
	} else if !a.invited && !a.caller.Admin {
		a.refusal = a.notAdmin()
	}
	a.Password = cmp.Or(a.Password, rand.Text()) // an older agent brings none
	return a
}

func (a *applicant) notAdmin() error {
	return a.caller.Refuse(events.CodeForbidden, "only an admin can add an agent")
}

func (a *applicant) enter(d *directory.Directory) error {
	if a.invited {
		return d.Join(a.invitation, a.Agent, a.Password, time.Now().UTC())
	} else if d.CheckAdmin(a.caller) != nil {
		return a.notAdmin()
	}
	return d.Enrol(directory.Agent{ID: a.Agent, Name: a.Name, OwnNodeOnly: a.OwnNodeOnly}, a.Password, time.Now().UTC())
}

func (a *applicant) answer() {
	reply := wire.Enrolled{User: directory.Agent{ID: a.Agent}.NATSUser(), Password: a.Password}
	if a.refusal != nil {
		reply = wire.Enrolled{Error: a.refusal.Error()}
	}
	data, _ := json.Marshal(reply) // strings always encode
	_ = a.message.Respond(data)    // if it is lost, the agent asks again
}

func (w wiring) enrol(ctx context.Context, batch []*applicant) {
	// answer returns those that are left.
	answer := func(due func(*applicant) bool) []*applicant {
		return slices.DeleteFunc(batch, func(a *applicant) bool {
			if due(a) {
				a.answer()
			}
			return due(a)
		})
	}
	isRefused := func(a *applicant) bool { return a.refusal != nil }
	batch = answer(isRefused)
	if len(batch) == 0 {
		return
	}
	_, err := w.users.Change(ctx, func(d *directory.Directory) error {
		for _, a := range batch {
			before := slices.Clone(d.Agents)
			a.refusal = a.enter(d)
			if a.refusal != nil {
				d.Agents = before
			}
		}
		return nil
	})
	if err != nil {
		w.Logger.Warn("an agent could not be enrolled, and will ask again", "cause", err)
		return
	} else if batch = answer(isRefused); len(batch) == 0 {
		return
	}
	for _, a := range batch {
		w.Logger.Info("an agent has joined", "id", a.Agent)
	}
	// The change ends an invitation's own account, so there the answer goes first.
	batch = answer(func(a *applicant) bool { return a.invited })
	w.users.Announce(ctx)
	answer(func(*applicant) bool { return true })
}
