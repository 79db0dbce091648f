package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/api"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/vault"
)

func TestADownloadTicketIsGoodUntilItExpires(t *testing.T) {
	secrets, err := vault.Open(t.Context(), natstest.Start(t).Connect(), "key")
	natstest.Must(t, err)
	g := &gateway{Server: &api.Server{Vault: secrets}}
	expires := time.Now().Add(-time.Second)
	sealed := g.sealTicket(downloadTicket{Token: "token", Expires: expires})
	if ticket, valid := g.openTicket(sealed, expires.Add(-time.Millisecond)); !valid || ticket.Token != "token" {
		t.Errorf("just before it expires, the ticket is %+v, and valid: %v", ticket, valid)
	}
	if _, valid := g.openTicket(sealed, expires); valid {
		t.Error("the ticket is valid when it has expired")
	}
	answer := httptest.NewRecorder()
	g.serveDownload(answer, httptest.NewRequest(http.MethodGet, downloadsPath+"?ticket="+sealed, nil))
	if answer.Code != http.StatusForbidden || !strings.Contains(answer.Body.String(), "has expired") {
		t.Errorf("a late download gets %d %s", answer.Code, answer.Body)
	}
}
