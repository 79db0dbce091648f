package client

import (
	"context"
	"crypto/rand"

	"github.com/berth/berth/pkg/events"
)

// Accounts lists the users and the agents. This and ChangeAccount are for admins.
func (c *Client) Accounts(ctx context.Context) (accounts []events.Account, _ error) {
	const limit = 20_000 // which fit in one answer
	for {
		q := events.AccountsQuery{Skip: len(accounts), Limit: limit}
		page, err := query[[]events.Account](ctx, c, events.QueryAccounts, q, false)
		if err != nil {
			return nil, err
		}
		if accounts = append(accounts, page...); len(page) != limit {
			return accounts, nil
		}
	}
}

// ChangeAccount returns once the change is in force, or else with warnings. A change of the
// caller's own account is answered first, since it cuts this connection.
func (c *Client) ChangeAccount(ctx context.Context, change events.AccountChange) (events.AccountChanged, error) {
	return query[events.AccountChanged](ctx, c, events.QueryAccountChange, change, false)
}

// Pass returns the one-time code that stands for the user's token in a link to the dashboard.
func (c *Client) Pass(ctx context.Context, token string) (string, error) {
	pass, err := query[events.Token](ctx, c, events.QueryPass, events.Token{Token: token}, false)
	return pass.Token, err
}

// WithNewCredentials returns the change with a random password and token. The stack keeps only their hashes.
func WithNewCredentials(change events.AccountChange) events.AccountChange {
	change.Password = rand.Text()
	if !change.Agent {
		change.Token = rand.Text()
	}
	return change
}
