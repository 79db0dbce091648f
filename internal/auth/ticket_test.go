package auth

import (
	"testing"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/client"
)

func TestATicketHasThePublicAddressAndNoneOfTheIssuersCredentials(t *testing.T) {
	ticket, err := NewTicket(client.Config{
		NATSURL: "tls://admin:secret@127.0.0.1:1, other.example:2", NATSUser: "admin", NATSPassword: "secret", Token: "secret", NATSCreds: "admin.creds",
		HTTPURL: "https://127.0.0.1:3", PublicHost: "berth.example", PublicHTTPHost: "2001:db8::1",
	})
	natstest.Must(t, err)
	if want := (client.Config{Version: 1, NATSURL: "tls://berth.example:1,nats://other.example:2", HTTPURL: "https://[2001:db8::1]:3"}); ticket.Config != want {
		t.Errorf("got %+v, want %+v", ticket.Config, want)
	}
}

func FuzzParseTicket(f *testing.F) {
	whole := Ticket{Config: client.Config{NATSURL: "nats://127.0.0.1:1", NATSPassword: "p", NATSCreds: "/a/path", NATSCA: "/a/path", OwnServer: true}, Agent: "gpu-7"}.String()
	for _, seed := range []string{whole, whole[:len(whole)/2], ticketPrefix, "berth2.e30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ticket, err := ParseTicket(text)
		if err != nil {
			return
		}
		if config := ticket.Config; config.NATSCreds+config.NATSCA+config.HTTPCA != "" || config.OwnServer {
			t.Errorf("a ticket has set a path or claimed a home: %+v", config)
		}
		if again, err := ParseTicket(ticket.String()); err != nil || again != ticket {
			t.Errorf("%+v came back as %+v, %v", ticket, again, err)
		}
	})
}
