package gateway

import (
	"net/http"
	"time"

	"github.com/berth/berth/pkg/events"
)

// redeemPass gives the page the token that a link stands for.
func (g *gateway) redeemPass(w http.ResponseWriter, r *http.Request) {
	pass, _, _ := g.bearerOf(r)
	token, valid := g.Vault.OpenSignInToken(pass, time.Now())
	w.Header().Set("Cache-Control", "no-store")
	if valid {
		writeJSON(w, http.StatusOK, events.Token{Token: token})
	} else {
		askForToken(w, "the link has expired; berth dashboard prints a new one")
	}
}
