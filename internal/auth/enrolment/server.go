// Package enrolment gets an agent an account of its own. The agent makes up a password and asks for it to be
// accepted, once, with an admin's login or with an invitation. Read agent.go for its side, and server.go for the
// stack's.
package enrolment

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

const (
	// queueGroup is shared by all the processes that enrol agents.
	queueGroup = "doorkeeper"
	// mostWaiting bounds the requests that wait. An agent whose request is dropped asks again.
	mostWaiting = 4096
	// batchSize bounds the requests that share a change of the directory.
	batchSize = 256
)

// Serve enrols agents in the background until ctx ends. Those that ask together, as a rack does, share one
// change of the directory, and so one reload of each server.
func Serve(ctx context.Context, conn *nats.Conn, users *auth.Store, logger *slog.Logger) error {
	waiting := make(chan *nats.Msg, mostWaiting)
	for _, subject := range []string{wire.EnrolSubject("*", "*"), wire.JoinSubject("*")} {
		subscription, err := conn.QueueSubscribe(subject, queueGroup, func(message *nats.Msg) {
			select {
			case waiting <- message:
			case <-ctx.Done():
			}
		})
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() })
	}
	go enroller{users, logger}.run(ctx, waiting)
	return nil
}

type enroller struct {
	users  *auth.Store
	logger *slog.Logger
}

func (e enroller) run(ctx context.Context, waiting <-chan *nats.Msg) {
	for {
		var messages []*nats.Msg
		select {
		case first := <-waiting:
			messages = append(messages, first)
		case <-ctx.Done():
			return
		}
		for len(waiting) > 0 && len(messages) < batchSize {
			messages = append(messages, <-waiting)
		}
		// A change has one author. Those with an invitation have none.
		byAdmin := map[string][]*request{}
		for _, message := range messages {
			r := e.decode(message)
			if r.refusal != nil {
				r.answer()
			} else {
				byAdmin[r.caller.User] = append(byAdmin[r.caller.User], r)
			}
		}
		for admin, batch := range byAdmin {
			e.enrol(ctx, admin, batch)
		}
	}
}

// request is an agent's request for an account.
type request struct {
	wire.Enrol
	message    *nats.Msg
	caller     state.Caller
	invitation string
	invited    bool
	refusal    error
}

func (e enroller) decode(message *nats.Msg) *request {
	r := &request{message: message}
	r.invitation, r.invited = strings.CutPrefix(message.Subject, wire.JoinSubject(""))
	r.caller, _ = service.CallerOf(e.users, message.Subject)
	err := json.Unmarshal(message.Data, &r.Enrol)
	nameIsOptional := r.invited && r.Name == "" // the invitation has one
	switch {
	case err != nil, !nameIsOptional && !jobspec.ValidNodeName(r.Name):
		r.refusal = auth.Refuse(events.CodeInvalid, "the request names no agent")
	case !r.invited && !r.caller.Admin:
		r.refusal = r.notAdmin()
	}
	return r
}

func (r *request) notAdmin() error {
	return r.caller.Refuse(events.CodeForbidden, "only an admin can add an agent")
}

func (e enroller) enrol(ctx context.Context, admin string, batch []*request) {
	_, err := e.users.Change(ctx, admin, func(d *auth.Directory) error {
		for _, r := range batch {
			r.refusal = r.applyTo(d)
		}
		return nil
	})
	if err != nil {
		e.logger.Warn("an agent could not be enrolled, and will ask again", "cause", err)
		return
	}
	var afterAnnouncing []*request
	anyJoined := false
	for _, r := range batch {
		if r.refusal == nil {
			anyJoined = true
			e.logger.Info("an agent has joined", "id", r.Agent)
		}
		// The announcement closes an invitation's own connection, so there the answer must come first.
		if r.refusal != nil || r.invited {
			r.answer()
		} else {
			afterAnnouncing = append(afterAnnouncing, r)
		}
	}
	if anyJoined {
		e.users.Announce(ctx)
	}
	for _, r := range afterAnnouncing {
		r.answer()
	}
}

func (r *request) applyTo(d *auth.Directory) error {
	now := time.Now().UTC()
	if r.invited {
		return d.Join(r.invitation, r.Agent, r.Password, now)
	}
	if d.CheckAdmin(r.caller) != nil {
		return r.notAdmin()
	}
	return d.Enrol(auth.Agent{ID: r.Agent, Name: r.Name, OwnNodeOnly: r.OwnNodeOnly}, r.Password, now)
}

func (r *request) answer() {
	reply := accepted(r.Enrol)
	if r.refusal != nil {
		reply = &wire.Enrolled{Error: r.refusal.Error()}
	}
	data, _ := json.Marshal(reply) // strings always encode
	_ = r.message.Respond(data)    // if it is lost, the agent asks again
}

func accepted(asked wire.Enrol) *wire.Enrolled {
	return &wire.Enrolled{User: auth.Agent{ID: asked.Agent}.NATSUser(), Password: asked.Password}
}
