package client

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/pkg/events"
)

// OpenSession asks for a stream to a running task. It waits for a job that has been placed and is starting.
func (c *Client) OpenSession(ctx context.Context, q events.SessionQuery) (events.Session, error) {
	return query[events.Session](ctx, c, events.QuerySession, q, false)
}

// NATS is the client's connection, which a session's stream uses.
func (c *Client) NATS() *nats.Conn { return c.conn }
