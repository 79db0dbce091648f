package stack

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/pkg/client"
)

const (
	enrolPatience = 20 * time.Second
	enrolTry      = 5 * time.Second
)

var errRevoked = errors.New("the stack refuses this agent's credentials; to let it in again, an admin runs berth user add --agent NAME, or rotate, and gives it the command that prints")

// IsForAgent reports whether the ticket is an invitation to join, and no user's login.
func (t Ticket) IsForAgent() bool {
	return strings.HasPrefix(t.Config.NATSUser, directory.InvitationUser)
}

// agentLogin gets an agent its connection.
type agentLogin struct {
	Process
	offer  Offer
	folder *agent.Folder
	path   string // of the folder
}

// server returns where to connect, with the login that can get the agent an account, if there is one.
func (l agentLogin) server() (client.Config, error) {
	if l.offer.Join != nil {
		config, err := l.offer.Join.unpack(l.path)
		config.NATSURL = cmp.Or(l.NATSURL, config.NATSURL)
		return config, err
	}
	target, err := l.target()
	if known := l.folder.Identity.NATSURL; errors.Is(err, client.ErrNoStack) && known != "" {
		target.NATSURL, target.NATSCA, err = known, l.Getenv("NATS_CA"), nil
	}
	kept := filepath.Join(l.path, authorityFile)
	if _, missing := os.Stat(kept); target.NATSCA == "" && missing == nil {
		target.NATSCA = kept
	}
	return target, err
}

// open uses the agent's own account. It needs a token or an admin's credentials only once, to get one.
func (l agentLogin) open(ctx context.Context) (*nats.Conn, error) {
	identity := &l.folder.Identity
	server, err := l.server()
	if err != nil {
		return nil, err
	}
	as := func(user, password string) (*nats.Conn, error) {
		return l.connect(ctx, Agent, client.Config{NATSURL: server.NATSURL, NATSCA: server.NATSCA, NATSUser: user, NATSPassword: password})
	}
	if identity.NATSUser != "" {
		conn, err := as(identity.NATSUser, identity.NATSPassword)
		if !errors.Is(err, nats.ErrAuthorization) {
			return conn, err
		} else if server.NATSUser == "" {
			return nil, errRevoked
		}
	}
	var options []nats.Option
	if l.offer.Join != nil {
		// It is meant to be cut.
		options = []nats.Option{nats.NoReconnect(), nats.DisconnectErrHandler(nil), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}
	}
	conn, err := l.connect(ctx, Agent, server, options...)
	if errors.Is(err, nats.ErrAuthorization) && l.offer.Join != nil {
		return nil, errors.New("the token has been used or revoked; an admin gets a new one from berth user add --agent NAME, or rotate")
	} else if err != nil {
		return nil, err
	}
	account, err := l.enrol(ctx, conn, server)
	if err == nil && account == nil {
		return conn, nil
	}
	defer conn.Close()
	if err != nil {
		return nil, fmt.Errorf("get an account for this agent: %w", err)
	}
	identity.NATSURL, identity.NATSUser, identity.NATSPassword = server.NATSURL, account.User, account.Password
	if l.offer.Join != nil {
		identity.Invited, identity.InvitedFor = true, l.offer.Join.Owner
	}
	if err := errors.Join(l.folder.SaveIdentity(), keepAuthority(l.path, server.NATSCA)); err != nil {
		return nil, err
	}
	// The end of an invitation's connection shows that the server has the new account.
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		if l.offer.Join != nil && !conn.IsClosed() && time.Since(began) < enrolTry {
			continue
		}
		if own, err := as(account.User, account.Password); !errors.Is(err, nats.ErrAuthorization) || time.Since(began) > enrolPatience || ctx.Err() != nil {
			return own, err
		}
	}
}

// keepAuthority lets an agent start again with nothing but its folder.
func keepAuthority(folder, authority string) error {
	certificates, err := readCertificates(authority)
	if err == nil {
		_, err = saveCertificates(filepath.Join(folder, authorityFile), certificates)
	}
	return err
}

// enrol returns no account on a server whose accounts berth does not set, where the agent shares that of the services.
func (l agentLogin) enrol(ctx context.Context, conn *nats.Conn, server client.Config) (*wire.Enrolled, error) {
	ctx, cancel := context.WithTimeout(ctx, enrolPatience)
	defer cancel()
	asked := wire.Enrol{Agent: l.folder.Identity.ID, Name: l.offer.Name, OwnNodeOnly: l.offer.Fleet == nil, Password: rand.Text()}
	request, err := json.Marshal(asked)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	subject := wire.EnrolSubject(server.Team, server.User)
	if l.offer.Join != nil {
		subject = wire.JoinSubject(strings.TrimPrefix(server.NATSUser, directory.InvitationUser))
	}
	for {
		try, cancelTry := context.WithTimeout(ctx, enrolTry)
		reply, err := conn.RequestWithContext(try, subject, request)
		cancelTry()
		if err == nil {
			account := &wire.Enrolled{}
			if err := json.Unmarshal(reply.Data, account); err != nil || account.Error == "" {
				return account, err
			}
			return nil, errors.New(account.Error)
		}
		// An invitation's account ends as it is used, perhaps before the answer has come.
		if conn.IsClosed() && l.offer.Join != nil {
			return &wire.Enrolled{User: directory.Agent{ID: asked.Agent}.NATSUser(), Password: asked.Password}, nil
		}
		// Only the services' account has JetStream.
		if _, err := js.AccountInfo(ctx); err == nil {
			return nil, nil
		}
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("the stack does not answer %s; a server that berth init set up needs berth doorkeeper beside it, "+
				"and without --join, BERTH_TEAM and BERTH_USER must be what berth env prints (%w)", server.NATSUser, ctx.Err())
		}
	}
}
