// Package gateway is the service that answers queries, over NATS and HTTP, and forwards
// HTTP requests to intake. It decides nothing, so any number can run.
//
// The queries themselves are in internal/api. Read gateway.go first.
package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/api"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/sso"
	"github.com/berth/berth/internal/filestore"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/throttle"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/files"
)

type gateway struct {
	*api.Server

	knownLimits atomic.Pointer[events.Limits]
	rates       throttle.Rates
	calls       throttle.Calls
	strangers   strangers
	signOn      *sso.Service
	spent       sync.Map // of net.Conn
}

// Run serves until ctx ends. Without a listener it serves NATS alone.
func Run(
	ctx context.Context,
	env service.Env,
	output *output.Stream,
	users *auth.Store,
	secrets *vault.Vault,
	stored *filestore.Store,
	signOn sso.Options,
	listener net.Listener,
) error {
	g := &gateway{Server: &api.Server{Env: env, Output: output, Users: users, Vault: secrets, Started: time.Now()}}
	g.Files, g.Index = stored, env.Log.NewIndex()
	env.Log.Read(g.noteLimits)
	env.Monitor.OnScrape(g.measure)
	g.signOn = &sso.Service{Options: signOn, Users: users, Log: env.Log, Vault: secrets, Logger: env.Logger}
	if err := g.signOn.Open(); err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait() // a refresh token that is on its way must be stored
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	background.Go(func() { g.signOn.KeepRenewing(ctx) })
	background.Go(func() { g.keepIndex(ctx) })
	g.Sessions.Until = ctx
	subscription, err := env.Conn.QueueSubscribe(events.QuerySubject("*", "*", "*"), "gateway",
		func(message *nats.Msg) {
			g.takeMessage(ctx, message)
		})
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	readings, err := env.Conn.Subscribe(wire.AgentSubject("*", wire.TopicLoad), g.Loads.Take)
	if err != nil {
		return err
	}
	defer func() { _ = readings.Unsubscribe() }()
	transfers, err := g.serveFiles(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = transfers.Unsubscribe() }()
	if err := g.serveLogins(ctx); err != nil {
		return err
	}
	if err := env.Conn.FlushTimeout(5 * time.Second); err != nil {
		return err
	}
	if listener != nil {
		server := &http.Server{
			Handler: g.monitored(g.routes()), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
			BaseContext: func(net.Listener) context.Context { return ctx },
			ConnContext: withConnection, ConnState: g.closeIfSpent,
			ErrorLog: slog.NewLogLogger(env.Logger.Handler(), slog.LevelWarn),
		}
		defer func() { _ = server.Close() }()
		go func() { fail(server.Serve(listener)) }()
	}
	env.Ready()
	if err := g.followLimits(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func (g *gateway) takeMessage(ctx context.Context, message *nats.Msg) {
	caller, known := service.CallerOf(g.Users, message.Subject)
	if !known {
		respondTo(message, events.QueryReply{Error: service.BadCaller(message.Subject)})
		return
	}
	g.answerMessage(ctx, caller, message.Subject[strings.LastIndexByte(message.Subject, '.')+1:], message)
}

func (g *gateway) answerMessage(ctx context.Context, caller state.Caller, name string, message *nats.Msg) {
	size := len(message.Data)
	if name == events.QueryPutPiece && size <= files.MaxPieceBytes {
		size = 0 // a piece has a limit of its own
	}
	call, refusal := g.open(caller, size)
	if refusal != nil {
		respondTo(message, events.QueryReply{Error: refusal})
		return
	}
	go func() { // a query may wait for news
		defer call.Close()
		respondTo(message, g.Answer(call.Context(ctx), caller, name, message.Data))
	}()
}

func respondTo(message *nats.Msg, reply events.QueryReply) {
	respond := func(reply events.QueryReply) error {
		if reply.Error == nil { // Marshal would read all of the result once more
			end := "}"
			if reply.Raw != nil {
				end += "\x00"
			}
			return message.Respond(slices.Concat([]byte(`{"result":`), reply.Result, []byte(end), reply.Raw))
		}
		data, err := json.Marshal(reply)
		if err != nil {
			return err
		}
		return message.Respond(data)
	}
	if errors.Is(respond(reply), nats.ErrMaxPayload) {
		_ = respond(events.QueryReply{
			Error: state.Caller{}.Refuse(events.CodeTooLarge,
				"the answer is larger than the NATS server's max_payload; raise that to 8MB"),
		})
	}
}

// keepIndex goes on after a failure, since searches are only slower without the index.
func (g *gateway) keepIndex(ctx context.Context) {
	const pause = time.Second // also at the start, which has more urgent work
	for {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := g.Index.Keep(ctx); err != nil && ctx.Err() == nil {
			g.Logger.Debug("the index of the log is behind", "cause", err)
		}
	}
}
