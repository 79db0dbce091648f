package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/backup"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/pkg/events"
)

// patiently waits out a restart of the server or a cluster's election, so that processes can start in any order.
func patiently[T any](ctx context.Context, p Process, conn *nats.Conn, open func() (T, error)) (T, error) {
	var warning sync.Once
	return retry(ctx, open, func(err error) bool {
		passing := ctx.Err() == nil && eventlog.Passing(conn, err)
		if passing {
			warning.Do(func() { p.Logger.Warn("waiting for JetStream", "cause", err) })
		}
		return passing
	})
}

func retry[T any](ctx context.Context, try func() (T, error), mayPass func(error) bool) (T, error) {
	for {
		result, err := try()
		if err == nil || !mayPass(err) {
			return result, err
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return result, ctx.Err()
		}
	}
}

func (p Process) openLog(ctx context.Context, conn *nats.Conn) (*eventlog.Log, error) {
	p.paceCollector()
	log, err := patiently(ctx, p, conn, func() (*eventlog.Log, error) { return eventlog.Open(ctx, conn, Kinds.Rules()) })
	if err == nil {
		for _, warning := range log.Warnings() {
			p.Logger.Warn(warning)
		}
	}
	return log, err
}

func (w wiring) openOutput(ctx context.Context) (*output.Stream, error) {
	stream, err := patiently(ctx, w.Process, w.conn, func() (*output.Stream, error) { return output.Open(ctx, w.conn, w.Settings.Storage.Output) })
	if err == nil {
		stream.Disk = func() (output.Disk, bool) { return backup.In(w.Home).Disk(w.reserve()) }
	}
	return stream, err
}

// compactor is the part of intake that takes snapshots and trims the log.
const compactor = "compactor"

func (w wiring) keepCompact(ctx context.Context, env service.Env) error {
	return env.Lead(ctx, compactor, func(ctx context.Context, _ *service.Term) error {
		env.Ready()
		w.log.KeepCompact(ctx, cmp.Or(w.Settings.Storage.Facts, eventlog.DefaultFacts), func(err error) {
			env.Logger.Warn("the log grows until a snapshot can be taken", "cause", err)
		})
		return nil
	})
}

// room knows only of the embedded server's disk.
func (p Process) room() error { return backup.In(p.Home).Room(p.reserve()) }

func (p Process) reserve() events.Size {
	return cmp.Or(p.Settings.Storage.Reserve, backup.DefaultReserve)
}

var errWriteFailed = errors.New("the server must start again after a failed write")

// isWriteFailure knows the messages after which the server stores nothing until it has been started again.
// It does not go by their text, which can quote a client.
func isWriteFailure(format string, args []any) bool {
	return strings.HasPrefix(format, "JetStream stream '%s > %s' critical write error") || strings.HasPrefix(format, "JetStream out of") ||
		slices.ContainsFunc(args, func(arg any) bool {
			err, _ := arg.(error)
			return errors.Is(err, syscall.ENOSPC)
		})
}

// awaitRecovery returns errWriteFailed once a write has failed and the disk has room.
func (p Process) awaitRecovery(ctx context.Context, writeFailed <-chan error) error {
	select {
	case cause := <-writeFailed:
		p.Logger.Error("a write to the disk has failed; berth starts again once there is room, and tasks run on", "cause", cause)
	case <-ctx.Done():
		return nil
	}
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
			if p.room() == nil {
				return errWriteFailed
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// checkRecovered keeps berth from making anew a stream that the server has passed over.
func (e *embedded) checkRecovered(streams []string) error {
	info, err := e.JszAccount(&server.JSzOptions{Account: coreAccount, Streams: true})
	if err != nil {
		return err
	}
	recovered := map[string]bool{}
	for _, stream := range info.Streams {
		recovered[stream.Name] = true
	}
	for _, name := range streams {
		if !recovered[name] {
			return backup.In(e.home).Damaged(fmt.Errorf("the server cannot open the stream %s", name))
		}
	}
	return nil
}
