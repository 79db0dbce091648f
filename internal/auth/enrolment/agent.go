package enrolment

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/auth/certs"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/client"
)

const (
	// patience is how long an agent waits for an account, and then for the server to know of it.
	patience       = 20 * time.Second
	requestTimeout = 5 * time.Second
	requestPause   = 250 * time.Millisecond
	loginPause     = 50 * time.Millisecond
)

// ErrRevoked says that the stack has refused an agent that has no way to get a new account.
var ErrRevoked = errors.New("the stack refuses this agent's credentials; to let it in again, an admin runs " +
	"berth user add --agent NAME, or rotate, and gives it the command that prints")

// errUnanswered is a request that may be sent again.
var errUnanswered = errors.New("the request has had no answer")

// Agent is an agent that is about to connect.
type Agent struct {
	Name string
	// OwnNodeOnly is false for one that offers a simulated fleet.
	OwnNodeOnly bool
	Folder      *agent.Folder
	// Path is that of the folder.
	Path string
	// Server is where to connect, with the login that can get the agent an account, if there is one.
	Server client.Config
	// Invitation is the ticket from which that login comes. It is nil if the login is an admin's.
	Invitation *auth.Ticket
	Dial       func(client.Config, ...nats.Option) (*nats.Conn, error)
}

// Connect logs in with the agent's own account. If it has none that works, it first gets one.
func (a Agent) Connect(ctx context.Context) (*nats.Conn, error) {
	if a.Folder.Identity.NATSUser != "" {
		conn, err := a.dialOwnAccount()
		if !errors.Is(err, nats.ErrAuthorization) {
			return conn, err
		}
		if a.Server.NATSUser == "" {
			return nil, ErrRevoked
		}
	}
	conn, err := a.dialToEnrol()
	if err != nil {
		return nil, err
	}
	account, err := a.requestAccount(ctx, conn)
	if err == nil && account == nil {
		return conn, nil
	}
	defer conn.Close()
	if err != nil {
		return nil, fmt.Errorf("get an account for this agent: %w", err)
	}
	if err := a.save(account); err != nil {
		return nil, err
	}
	if a.Invitation != nil {
		// The server closes the invitation's connection once it has the new account.
		closed := conn.StatusChanged(nats.CLOSED)
		if !conn.IsClosed() {
			select {
			case <-closed:
			case <-time.After(requestTimeout):
			case <-ctx.Done():
			}
		}
	}
	isRefused := retry.On(nats.ErrAuthorization)
	return retry.While(ctx, isRefused, loginPause, a.dialOwnAccount, backoff.WithMaxElapsedTime(patience))
}

func (a Agent) dialOwnAccount() (*nats.Conn, error) {
	return a.Dial(client.Config{
		NATSURL:      a.Server.NATSURL,
		NATSCA:       a.Server.NATSCA,
		NATSUser:     a.Folder.Identity.NATSUser,
		NATSPassword: a.Folder.Identity.NATSPassword,
	})
}

func (a Agent) dialToEnrol() (*nats.Conn, error) {
	if a.Invitation == nil {
		return a.Dial(a.Server)
	}
	// The server is going to close this connection, which is no cause for a warning.
	ignore := func(*nats.Conn, *nats.Subscription, error) {}
	conn, err := a.Dial(a.Server, nats.NoReconnect(), nats.DisconnectErrHandler(nil), nats.ErrorHandler(ignore))
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, errors.New("the token has been used or revoked; " +
			"an admin gets a new one from berth user add --agent NAME, or rotate")
	}
	return conn, err
}

// save lets the agent start again with nothing but its folder.
func (a Agent) save(account *wire.Enrolled) error {
	identity := &a.Folder.Identity
	identity.NATSURL = a.Server.NATSURL
	identity.NATSUser = account.User
	identity.NATSPassword = account.Password
	if a.Invitation != nil {
		identity.Invited = true
		identity.InvitedFor = a.Invitation.Owner
	}
	return errors.Join(a.Folder.SaveIdentity(), certs.CopyAuthority(a.Server.NATSCA, a.Path))
}

// requestAccount returns no account on a server whose accounts berth does not manage. There the agent shares
// that of the services.
func (a Agent) requestAccount(ctx context.Context, conn *nats.Conn) (*wire.Enrolled, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	asked := wire.Enrol{Agent: a.Folder.Identity.ID, Name: a.Name, OwnNodeOnly: a.OwnNodeOnly, Password: rand.Text()}
	account, err := retry.While(ctx, retry.On(errUnanswered), requestPause, func() (*wire.Enrolled, error) {
		return a.requestOnce(ctx, conn, asked)
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		return nil, fmt.Errorf("the stack does not answer %s; a server that berth init set up needs "+
			"berth doorkeeper beside it, and without --join, BERTH_TEAM and BERTH_USER must be "+
			"what berth env prints (%w)", a.Server.NATSUser, err)
	}
	return account, err
}

func (a Agent) requestOnce(ctx context.Context, conn *nats.Conn, asked wire.Enrol) (*wire.Enrolled, error) {
	subject := wire.EnrolSubject(a.Server.Team, a.Server.User)
	if a.Invitation != nil {
		subject = wire.JoinSubject(strings.TrimPrefix(a.Server.NATSUser, auth.InvitationPrefix))
	}
	data, _ := json.Marshal(asked) // strings always encode
	waiting, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := conn.RequestWithContext(waiting, subject, data)
	switch {
	case err == nil:
		account := &wire.Enrolled{}
		if err := json.Unmarshal(reply.Data, account); err != nil || account.Error == "" {
			return account, err
		}
		return nil, errors.New(account.Error)
	case a.Invitation != nil && conn.IsClosed():
		// An invitation's account ends as it is used, perhaps before the answer has come.
		return accepted(asked), nil
	case isServicesAccount(ctx, conn):
		return nil, nil
	}
	return nil, errUnanswered
}

// isServicesAccount goes by JetStream, which no other account has.
func isServicesAccount(ctx context.Context, conn *nats.Conn) bool {
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = js.AccountInfo(ctx)
	}
	return err == nil
}
