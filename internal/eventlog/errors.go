package eventlog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrFull says that there is no room to store more.
var ErrFull = errors.New("berth's storage is full")

var errNoLeader = errors.New("the NATS cluster has no leader for the log")

const restoreAdvice = "the state cannot be rebuilt, so restore a backup with berth restore"

// askTimeout is short on a cluster, where a question to a leader that has gone is never answered.
func askTimeout(conn *nats.Conn) time.Duration {
	if Replicas(conn) > 1 {
		return time.Second
	}
	return writeTimeout
}

// Passing reports whether an error may be gone once a server is back, or a cluster has chosen its leaders.
func Passing(conn *nats.Conn, err error) bool {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	const tooFewPeers, unavailable, streamOffline = 10005, 10008, 10118
	hasJetStream, _ := conn.ConnectedServerJetStream()
	return is(errNoLeader, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrDisconnected, jetstream.ErrNoHeartbeat, jetstream.ErrMsgIteratorClosed, nats.ErrReconnectBufExceeded) ||
		slices.Contains([]jetstream.ErrorCode{tooFewPeers, unavailable, streamOffline}, ErrorCode(err)) ||
		// A server also says so for a moment while it reloads its accounts.
		((hasJetStream || !conn.IsConnected()) && is(nats.ErrNoResponders, jetstream.ErrNoStreamResponse)) ||
		// Another service is making it.
		(Replicas(conn) > 1 && is(jetstream.ErrStreamNotFound, jetstream.ErrStreamNameAlreadyInUse))
}

func ErrorCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

func IsFenced(err error) bool {
	code := ErrorCode(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}

func isFull(err error) bool {
	const accountLimit, serverLimit, storeFailed = 10002, 10023, 10077
	return slices.Contains([]jetstream.ErrorCode{accountLimit, serverLimit, storeFailed}, ErrorCode(err))
}
