package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// stallAfter is how long a stack may say nothing of the jobs that a burst waits for.
const stallAfter = time.Minute

// goal is how far a burst follows its jobs.
type goal int

const (
	accepted goal = iota
	placed        // or told to wait
	finished
)

func (g goal) String() string { return [...]string{"accepted", "placed", "finished"}[g] }

// load sends jobs as any NATS client could, many at a time, and hears their facts.
type load struct {
	conn     *nats.Conn
	config   client.Config
	window   int
	progress func(format string, args ...any)
	// tag is on all its jobs, and begins their names.
	tag, inbox     string
	sent, answered int
	heard          chan *nats.Msg
}

func openLoad(config client.Config, window int, progress func(string, ...any)) (*load, error) {
	l := &load{
		config:   config,
		window:   window,
		progress: progress,
		tag:      "bench-" + strings.ToLower(rand.Text()[:8]),
		heard:    make(chan *nats.Msg, 1<<18),
	}
	return l, l.reconnect()
}

// reconnect is for after a restart. The connection does not come back by itself, since facts would be missed unseen.
func (l *load) reconnect() (err error) {
	l.close()
	l.conn, err = l.config.Dial(nats.NoReconnect())
	if err != nil {
		return err
	}
	l.inbox = l.conn.NewInbox() + "."
	_, err = l.conn.ChanSubscribe(l.inbox+"*", l.heard)
	if err != nil {
		l.close()
	}
	return err
}

func (l *load) close() { l.conn.Close() }

// nameOf names the job that was sent in some position.
func (l *load) nameOf(position int) string { return l.tag + "-" + strconv.Itoa(position) }

func (l *load) jobFacts() string { return "berth.event." + l.config.Team + "." + events.NounJob + ".*" }

// listen has the facts about the team's jobs go to heard.
func (l *load) listen() (stop func(), err error) {
	subscription, err := l.conn.ChanSubscribe(l.jobFacts(), l.heard)
	return func() { _ = subscription.Unsubscribe() }, err
}

// burst is jobs that are sent together.
type burst struct {
	*load
	goal  goal
	first int // its first job's position
	// began has the time of each job's request, until the job has come as far as it will.
	began                []time.Time
	settled              int
	took                 []time.Duration // for each job that has reached the goal
	elapsed              time.Duration
	neverFit, toldToWait int
}

// send returns once each job has reached the goal.
// A job that fits nowhere is counted, and any other failure is an error.
func (l *load) send(ctx context.Context, specs []events.JobSpec, goal goal) (*burst, error) {
	b := &burst{load: l, goal: goal, first: l.sent, began: make([]time.Time, 0, len(specs))}
	if goal != accepted {
		stop, err := l.listen()
		if err != nil {
			return nil, err
		}
		defer stop()
	}
	start := time.Now()
	lastHeard := start
	ticks := time.Tick(time.Second)
	for b.settled < len(specs) || l.answered < l.sent {
		for len(b.began) < len(specs) && l.sent-l.answered < l.window {
			b.began = append(b.began, time.Now())
			if err := l.submit(specs[len(b.began)-1]); err != nil {
				return nil, err
			}
		}
		select {
		case message := <-l.heard:
			if err := b.receive(message); err != nil {
				return nil, err
			}
			lastHeard = time.Now()
		case <-ticks:
			l.progress("%d of %d jobs %s", b.settled, len(specs), goal)
			if time.Since(lastHeard) > stallAfter {
				return nil, fmt.Errorf("the stack has said nothing for %s, and %d jobs are not %s; "+
					"berth why %s may tell why", stallAfter, len(specs)-b.settled, goal, l.nameOf(l.sent-1))
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	b.elapsed = time.Since(start)
	return b, nil
}

func (l *load) submit(job events.JobSpec) error {
	job.Name = l.nameOf(l.sent)
	job.Tags = []string{l.tag}
	data, err := events.Event{ID: job.Name, Source: client.Source, Data: &job}.MarshalJSON()
	if err != nil {
		return err
	}
	l.sent++
	reply := l.inbox + strconv.Itoa(l.sent-1)
	return l.conn.PublishRequest(events.RequestSubject(l.config.Team, l.config.User), reply, data)
}

// mentions reports whether an event has a type, without decoding it, since the bench may share the stack's cores.
func mentions(message *nats.Msg, eventType string) bool {
	attributes, _, _ := bytes.Cut(message.Data, []byte(`"data":`))
	return bytes.Contains(attributes, []byte(eventType))
}

func (b *burst) receive(message *nats.Msg) error {
	if position, isVerdict := strings.CutPrefix(message.Subject, b.inbox); isVerdict {
		return b.receiveVerdict(message, position)
	}
	_, rest, _ := bytes.Cut(message.Data, []byte(`"data":{"name":"`))
	name, _, _ := bytes.Cut(rest, []byte(`"`))
	switch {
	case b.goal == placed && mentions(message, events.TypeJobPlaced):
		b.settle(string(name), true)
	case b.goal == placed && mentions(message, events.TypeJobWaiting) && b.settle(string(name), false):
		b.toldToWait++
	case b.goal == finished && mentions(message, events.TypeJobFinished) && b.settle(string(name), true):
		var fact events.Event
		if err := fact.UnmarshalJSON(message.Data); err != nil {
			return err
		}
		if data, ok := fact.Data.(*events.JobFinished); ok && data.State != events.Succeeded {
			return fmt.Errorf("the job %s has %s: %s", data.Name, data.State, data.Reason.Message)
		}
	}
	return nil
}

func (b *burst) receiveVerdict(message *nats.Msg, position string) error {
	name := b.tag + "-" + position
	b.answered++
	if mentions(message, events.TypeJobAccepted) {
		if b.goal == accepted {
			b.settle(name, true)
		}
		return nil
	}
	var verdict events.Event
	if verdict.UnmarshalJSON(message.Data) != nil || verdict.Refusal() == nil {
		return errors.New("intake does not answer; is it running?")
	}
	refusal := verdict.Refusal()
	if refusal.Reason.Code != events.CodeNeverFits || len(b.began) == 1 {
		return fmt.Errorf("a job was refused: %w", refusal)
	}
	b.neverFit++
	b.settle(name, false)
	return nil
}

// settle reports whether the name is that of a job which the burst was waiting for.
func (b *burst) settle(name string, reached bool) bool {
	position, err := strconv.Atoi(strings.TrimPrefix(name, b.tag+"-"))
	i := position - b.first
	if err != nil || name != b.nameOf(position) || i < 0 || i >= len(b.began) || b.began[i].IsZero() {
		return false
	}
	if reached {
		b.took = append(b.took, time.Since(b.began[i]))
	}
	b.began[i] = time.Time{}
	b.settled++
	return true
}

// awaitVerdicts gives the requests of a burst that has been cut short a moment to become jobs.
func (l *load) awaitVerdicts() {
	late := time.After(10 * time.Second)
	for l.answered < l.sent {
		select {
		case message := <-l.heard:
			if strings.HasPrefix(message.Subject, l.inbox) {
				l.answered++
			}
		case <-late:
			return
		}
	}
}

// one sends a job alone, and returns how long it took to reach the goal.
func (l *load) one(ctx context.Context, job events.JobSpec, goal goal) (time.Duration, error) {
	b, err := l.send(ctx, []events.JobSpec{job}, goal)
	if err != nil {
		return 0, err
	}
	if len(b.took) == 0 {
		return 0, errors.New("a job that was sent alone has to wait; " +
			"the fleet is too small or too busy for this measure")
	}
	return b.took[0], nil
}
