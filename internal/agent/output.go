package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

const (
	// outputBytes stays below the smallest max_payload, also in base64 when it is read.
	outputBytes = 256 << 10
	// outputInFlight keeps many chatty tasks from flooding the launcher.
	outputInFlight = 4
	outputRetry    = 250 * time.Millisecond
	// A task that floods rests after each message, for restFactor times what that took, so that
	// the server's disk and cores are mostly free for placements.
	restFactor     = 2
	longestRest    = 50 * time.Millisecond
	requestTimeout = 5 * time.Second
	// finalOutputWait lets most tasks end with their output stored, so that no reader has to wait for it.
	finalOutputWait = 50 * time.Millisecond
	// mostDraining bounds the tasks that are gone and still have output here. Any more keep their
	// devices meanwhile, or a long queue could fill the disk while the stream takes nothing.
	mostDraining = 32
)

// shipper sends a task's output from its files to the stream. After a restart it begins at
// the start, and the first reply says where the stream really is.
type shipper struct {
	*agent
	task    *task
	process *supervisor.Task
	// due says that there may be more. done is closed once all is stored, or none is wanted.
	due, done chan struct{}

	cursor output.Cursor
	warned bool
}

var errUnwanted = errors.New("the output is not wanted")

func (a *agent) startShipping(ctx context.Context, t *task, process *supervisor.Task) *shipper {
	s := &shipper{agent: a, task: t, process: process, due: make(chan struct{}, 1), done: make(chan struct{})}
	a.lifecycles.Go(func() { s.run(ctx) })
	return s
}

// run tries again after any error, since output must not be lost.
func (s *shipper) run(ctx context.Context) {
	for {
		ended := s.process.Status().Phase == supervisor.Ended
		shipped, err := s.ship(ctx)
		due, retry := s.due, (<-chan time.Time)(nil)
		switch {
		case errors.Is(err, errUnwanted), err == nil && !shipped && ended:
			close(s.done)
			return
		case shipped:
			continue
		case err != nil:
			due, retry = nil, time.After(outputRetry) // a chatty task must not hasten the retries
		}
		select {
		case <-due:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// ship reports whether there was more output, which is now in the stream.
func (s *shipper) ship(ctx context.Context) (bool, error) {
	from := supervisor.Position{File: s.cursor.File, Bytes: s.cursor.Bytes}
	batch, err := s.process.ReadOutput(from, outputBytes)
	if err != nil {
		s.warn(err.Error())
		return false, err
	}
	if batch.To == from {
		return false, nil
	}
	message := s.encode(batch)
	select {
	case s.outputSlots <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	var reply wire.OutputReply
	began := time.Now()
	err = s.request(ctx, wire.TopicOutput, message, &reply)
	<-s.outputSlots
	switch {
	case err != nil:
		return false, err
	case reply.Unwanted && s.task.dismissed.Err() != nil:
		return false, errUnwanted
	case reply.Error != "":
		s.warn(reply.Error)
		return false, errors.New(reply.Error)
	}
	s.cursor = reply.Next
	if from.File > 0 {
		// After an error, the next call or the task's end frees it.
		_ = s.process.FreeOutput(supervisor.Position{File: s.cursor.File})
	}
	if len(message) > outputBytes/2 {
		time.Sleep(min(restFactor*time.Since(began), longestRest))
	}
	return true, nil
}

func (s *shipper) encode(batch supervisor.Batch) []byte {
	output := wire.Output{ID: s.task.ID, From: s.cursor, FileEnd: batch.To.File}
	output.From.Bytes = batch.From.Bytes
	for _, chunk := range batch.Chunks {
		parts := output.Output
		stderr := chunk.Stream == supervisor.Stderr
		last := len(parts) - 1
		if last >= 0 && parts[last].Stderr == stderr {
			parts[last].Data = append(parts[last].Data, chunk.Data...)
		} else {
			output.Output = append(parts, events.Output{Stderr: stderr, Data: slices.Clip(chunk.Data)})
		}
	}
	return output.Encode()
}

func (s *shipper) warn(cause string) {
	if !s.warned {
		s.Logger.Warn("output waits on this host", "task", s.task.ID, "cause", cause)
	}
	s.warned = true
}

// written says how the output of a task without processes stands, when that can be reported as gone.
// Unless it is all stored, the task has one of the agent's drainSlots.
func (s *shipper) written(ctx context.Context) events.Written {
	status := s.process.Status()
	written := events.Written{Bytes: status.OutputBytes, Cut: status.Lost && !status.StartedAt.IsZero()}
	var slots chan struct{}
	// Without the size, as from a supervisor that has died, a reader could not tell when it has all.
	var brief <-chan time.Time
	if written.Bytes > 0 {
		brief = time.After(finalOutputWait)
	}
	for {
		select {
		case <-s.done:
			written.Bytes = max(written.Bytes, s.cursor.Bytes)
			return written
		case <-brief:
			slots = s.drainSlots
		case slots <- struct{}{}:
			written.Unsent = true
			return written
		case <-ctx.Done():
			return written
		}
	}
}

func (a *agent) request(ctx context.Context, topic string, data []byte, reply any) error {
	if !a.Conn.IsConnected() {
		return errors.New("NATS is out of reach")
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := a.Conn.RequestWithContext(ctx, wire.AgentSubject(a.id, topic), data)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer.Data, reply)
}
