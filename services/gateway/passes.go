package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

func (g *gateway) pass(_ context.Context, caller state.Caller, own events.Token) (events.Token, error) {
	if owner, _ := g.users.ByToken(own.Token); owner.User != caller.User {
		return events.Token{}, caller.Refuse(events.CodeForbidden, "BERTH_TOKEN is not %s's; berth env prints the right one", caller.User)
	}
	return events.Token{Token: g.vault.Pass(own.Token, time.Now())}, nil
}

// redeemPass gives the page the token that a link stands for.
func (g *gateway) redeemPass(w http.ResponseWriter, r *http.Request) {
	pass, _, _ := g.bearerOf(r)
	token, valid := g.vault.OpenPass(pass, time.Now())
	w.Header().Set("Cache-Control", "no-store")
	if valid {
		writeJSON(w, http.StatusOK, events.Token{Token: token})
	} else {
		askForToken(w, "the link has expired; berth dashboard prints a new one")
	}
}
