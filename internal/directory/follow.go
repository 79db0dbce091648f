package directory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	changedSubject = "berth.directory.changed.v1"
	// rereadEvery bounds how long a process that has missed an announcement lags.
	rereadEvery = 2 * time.Second
	retryAfter  = 250 * time.Millisecond
	// confirmWithin is below the time for which a client waits before it asks again.
	confirmWithin = 3 * time.Second
)

// Door is a NATS server whose accounts follow the directory.
type Door struct {
	Server string
	// Servers is how many its cluster has, itself included.
	Servers int
	// Apply returns once the server lets in those of this directory, and nobody else.
	Apply func(context.Context, *Directory) error
}

type confirmation struct {
	Server  string `json:"server"`
	Servers int    `json:"servers"`
	Error   string `json:"error,omitempty"`
}

// Follow keeps the view current until ctx ends, and with it the door if there is one.
func (s *Shared) Follow(ctx context.Context, logger *slog.Logger, door *Door, ready func()) error {
	announcements := make(chan *nats.Msg, 4096)
	subscription, err := s.conn.ChanSubscribe(changedSubject, announcements)
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	var asking []*nats.Msg
	var applied, kept *Directory
	for failing, retried := false, false; ctx.Err() == nil; {
		_, _, err := s.read(ctx)
		if errors.Is(err, ErrUnreadable) {
			return err
		}
		if current := s.Current(); s.Keep != nil && current != kept {
			s.Keep(current)
			kept = current
		}
		if current := s.Current(); door != nil && current != applied {
			failed := door.Apply(ctx, current)
			if failed == nil {
				applied = current
			} else if !failing && ctx.Err() == nil {
				logger.Warn("the NATS server's accounts are out of date", "server", door.Server, "cause", failed)
			}
			failing, err = failed != nil, errors.Join(err, failed)
		}
		pause := retryAfter
		if err == nil {
			pause = rereadEvery
			ready()
		}
		// A server answers no read while it reloads, so one failure is not yet worth a report.
		retried = err != nil && !retried
		if !retried {
			if door != nil {
				door.confirm(asking, err)
			}
			asking = nil
		}
		select {
		case first := <-announcements:
			// One reload serves all that have piled up.
			for asking = append(asking, first); len(announcements) > 0; {
				asking = append(asking, <-announcements)
			}
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return nil
}

func (d *Door) confirm(asking []*nats.Msg, failure error) {
	answer := confirmation{Server: d.Server, Servers: d.Servers}
	if failure != nil {
		answer.Error = failure.Error()
	}
	data, _ := json.Marshal(answer) // strings and a number always encode
	for _, message := range asking {
		_ = message.Respond(data) // one that is lost becomes a warning
	}
}

// Nudge has every process read the directory now.
func (s *Shared) Nudge() {
	_ = s.conn.Publish(changedSubject, nil) // Follow reads again in any case
}

// Announce is Nudge, and waits until each NATS server has
// put it in force. It returns a warning for those that have not.
func (s *Shared) Announce(ctx context.Context) (warnings []string) {
	if !s.Closed {
		s.Nudge()
		return []string{"berth does not set this NATS server's accounts, so the change holds for HTTP and for who is an admin, but not for NATS logins; see berth init"}
	}
	confirmed, servers := map[string]string{}, 1
	ctx, cancel := context.WithTimeout(ctx, confirmWithin)
	defer cancel()
	inbox := s.conn.NewInbox()
	replies, err := s.conn.SubscribeSync(inbox)
	if err == nil {
		defer func() { _ = replies.Unsubscribe() }()
		err = s.conn.PublishRequest(changedSubject, inbox, nil)
	}
	for err == nil && len(confirmed) < servers {
		var reply *nats.Msg
		var answer confirmation
		reply, err = replies.NextMsgWithContext(ctx)
		if err == nil && json.Unmarshal(reply.Data, &answer) == nil {
			confirmed[answer.Server], servers = answer.Error, max(servers, answer.Servers)
		}
	}
	names := slices.Sorted(maps.Keys(confirmed))
	for _, server := range names {
		if confirmed[server] != "" {
			warnings = append(warnings, fmt.Sprintf("the NATS server %s does not have the change yet: %s", server, confirmed[server]))
		}
	}
	if len(confirmed) == 0 {
		return []string{"no NATS server has confirmed the change; it reaches NATS logins once berth doorkeeper runs beside each"}
	} else if len(confirmed) < servers {
		warnings = append(warnings, fmt.Sprintf("of %d NATS servers only %v have answered; the others get the change once their berth doorkeeper is back", servers, names))
	}
	return warnings
}
