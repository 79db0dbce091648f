package gateway

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// lastWrite is how long a stream whose token is revoked has to end in good order.
const lastWrite = time.Second

type handler func(http.ResponseWriter, *http.Request, state.Caller)

// authenticated serves only callers whom the directory knows.
func (g *gateway) authenticated(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		token = strings.TrimSpace(token)
		if caller, known := g.users.ByToken(token); known && strings.EqualFold(scheme, "Bearer") {
			g.whileValid(w, r, token, caller, handle)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		writeJSON(w, http.StatusUnauthorized, events.QueryReply{
			Error: state.Caller{}.Refuse(events.CodeForbidden, "send the header Authorization: Bearer TOKEN, with the BERTH_TOKEN that berth env prints"),
		})
	}
}

// whileValid serves a call within the limits, and cuts it off when its token is revoked, even halfway through a read or a write.
func (g *gateway) whileValid(w http.ResponseWriter, r *http.Request, token string, caller state.Caller, handle handler) {
	call, refusal := g.open(caller, 0)
	if refusal != nil {
		writeRefusal(w, refusal)
		return
	}
	defer call.Close()
	ctx, cancel := g.users.WhileValid(context.WithValue(r.Context(), callKey{}, call), token, caller)
	defer cancel()
	cut := make(chan struct{})
	keep := context.AfterFunc(ctx, func() {
		defer close(cut)
		connection := http.NewResponseController(w)
		_, _ = connection.SetReadDeadline(time.Now()), connection.SetWriteDeadline(time.Now().Add(lastWrite)) // it may have closed
	})
	if handle(w, r.WithContext(ctx), caller); !keep() {
		<-cut
	}
}
