package throttle

import (
	"context"
	"sync"
)

// Calls bounds how many calls each user has open, and how many of those are worked on at once.
// The zero value is ready.
type Calls struct {
	mu     sync.Mutex
	byUser map[string]*userCalls
}

type userCalls struct {
	open    int
	working chan struct{}
}

// Call is one open call.
type Call struct {
	all  *Calls
	own  *userCalls
	user string
}

// Open returns nil if the user has too many calls open.
func (c *Calls) Open(user string, maxOpen, maxWorking int) *Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byUser == nil {
		c.byUser = map[string]*userCalls{}
	}
	own := c.byUser[user]
	if own == nil {
		own = &userCalls{working: make(chan struct{}, maxWorking)}
		c.byUser[user] = own
	} else if own.open >= maxOpen {
		return nil
	}
	own.open++
	return &Call{all: c, own: own, user: user}
}

// Close ends a call that does not have a turn.
func (c *Call) Close() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.own.open--
	if c.own.open == 0 {
		delete(c.all.byUser, c.user)
	}
}

type callKey struct{}

// Context returns a context that carries the call, for TakeTurn and PauseTurn.
func (c *Call) Context(parent context.Context) context.Context {
	return context.WithValue(parent, callKey{}, c)
}

func (c *Call) beginTurn() { c.own.working <- struct{}{} }

func (c *Call) endTurn() { <-c.own.working }

// TakeTurn waits until the call in ctx may be worked on.
func TakeTurn(ctx context.Context) (end func()) {
	call := ctx.Value(callKey{}).(*Call)
	call.beginTurn()
	return call.endTurn
}

// PauseTurn lets the user's other calls work while the one in ctx waits for news.
func PauseTurn(ctx context.Context) (resume func()) {
	call := ctx.Value(callKey{}).(*Call)
	call.endTurn()
	return call.beginTurn
}
