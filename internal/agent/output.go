package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/bus"
	"github.com/berth/berth/pkg/events"
)

const (
	// outputBytes, once in base64, stays below the smallest max_payload.
	outputBytes = 256 << 10
	// outputInFlight keeps many chatty tasks from flooding the launcher.
	outputInFlight = 4
	outputRetry    = 250 * time.Millisecond
	requestTimeout = 5 * time.Second
)

// shipper sends a task's output from its file to the stream. After a restart it begins at
// the start, and the first reply says where the stream really is.
type shipper struct {
	*agent
	task    *task
	process *supervisor.Task
	cursor  bus.Cursor
	pending *wire.Output
	broken  bool
	warned  bool
}

// load reports whether there is output to ship.
func (s *shipper) load() bool {
	if s.broken || s.task.dismissed.Err() != nil {
		return false
	}
	if s.pending != nil {
		return true
	}
	chunks, next, err := s.process.ReadOutput(s.cursor.File, outputBytes)
	if err != nil {
		s.Logger.Warn("the rest of a task's output is lost", "task", s.task.ID, "cause", err)
		s.broken = true
	}
	if len(chunks) == 0 {
		return false
	}
	s.pending = &wire.Output{ID: s.task.ID, From: s.cursor, FileEnd: next}
	for _, chunk := range chunks {
		parts, stderr := s.pending.Output, chunk.Stream == supervisor.Stderr
		if last := len(parts) - 1; last >= 0 && parts[last].Stderr == stderr {
			parts[last].Data = append(parts[last].Data, chunk.Data...)
		} else {
			s.pending.Output = append(parts, events.Output{Stderr: stderr, Data: append([]byte(nil), chunk.Data...)})
		}
	}
	return true
}

// ship reports whether the loaded output is now in the stream.
func (s *shipper) ship(ctx context.Context) bool {
	select {
	case s.outputSlots <- struct{}{}:
		defer func() { <-s.outputSlots }()
	case <-ctx.Done():
		return false
	}
	var reply wire.OutputReply
	if err := s.request(ctx, wire.TopicOutput, s.pending, &reply); err != nil {
		return false
	}
	if reply.Error != "" {
		if !s.warned {
			s.Logger.Warn("output waits on this host", "task", s.task.ID, "cause", reply.Error)
		}
		s.warned = true
		return false
	}
	s.cursor, s.pending = reply.Next, nil
	return true
}

func (a *agent) request(ctx context.Context, topic string, request, reply any) error {
	if !a.Conn.IsConnected() {
		return errors.New("NATS is out of reach")
	}
	data, err := json.Marshal(request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := a.Conn.RequestWithContext(ctx, wire.AgentSubject(a.id, topic), data)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer.Data, reply)
}
