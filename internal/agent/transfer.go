package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/files"
)

const (
	transferTry   = 20 * time.Second
	transferPause = 250 * time.Millisecond
	// transferPatience outlasts an upgrade of the server. It bounds how long outputs keep their task's GPUs in vain.
	transferPatience = 30 * time.Minute
	// transfersInFlight keeps the many tasks of an array from flooding the gateway.
	transfersInFlight = 8
)

// transfer reaches the files of one task's job through the gateway. It is a files.Store.
type transfer struct {
	*agent
	task output.TaskID
}

// ask repeats a request for as long as the gateway is away.
func (x transfer) ask(ctx context.Context, request wire.FilesRequest, data []byte) (wire.FilesReply, []byte, error) {
	request.Task = x.task
	message := wire.EncodeFiles(request, data)
	var reply wire.FilesReply
	try := func() (data []byte, err error) {
		reply, data, err = x.askOnce(ctx, message)
		return data, err
	}
	data, err := retry.While(ctx, isPassing, transferPause, try, backoff.WithMaxElapsedTime(transferPatience))
	return reply, data, err
}

func isPassing(err error) bool {
	refusal, isRefusal := errors.AsType[*events.Refusal](err)
	return !isRefusal || refusal.Reason.Code == events.CodeUnavailable
}

func (x transfer) askOnce(ctx context.Context, message []byte) (reply wire.FilesReply, data []byte, _ error) {
	select {
	case x.transferSlots <- struct{}{}:
		defer func() { <-x.transferSlots }()
	case <-ctx.Done():
		return reply, nil, ctx.Err()
	}
	if !x.Conn.IsConnected() {
		return reply, nil, errors.New("NATS is out of reach")
	}
	ctx, cancel := context.WithTimeout(ctx, transferTry)
	defer cancel()
	answer, err := x.Conn.RequestWithContext(ctx, wire.AgentSubject(x.id, wire.TopicFiles), message)
	if err != nil {
		return reply, nil, fmt.Errorf("the gateway does not answer: %w", err)
	}
	reply, data, err = wire.DecodeFiles[wire.FilesReply](answer.Data)
	if reply.Error != nil {
		err = reply.Error
	}
	return reply, data, err
}

func (x transfer) get(ctx context.Context, piece events.Piece) ([]byte, error) {
	return files.Getter(func(ctx context.Context, piece events.Piece) ([]byte, error) {
		_, data, err := x.ask(ctx, wire.FilesRequest{Action: wire.GetPiece, Piece: piece}, nil)
		return data, err
	}).Checked(ctx, piece)
}

func (x transfer) Missing(ctx context.Context, pieces []events.Piece) ([]events.Piece, error) {
	reply, _, err := x.ask(ctx, wire.FilesRequest{Action: wire.MissingPieces, Pieces: pieces}, nil)
	return reply.Missing, err
}

func (x transfer) Put(ctx context.Context, data []byte) error {
	_, _, err := x.ask(ctx, wire.FilesRequest{Action: wire.PutPiece}, data)
	return err
}
