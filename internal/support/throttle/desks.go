package throttle

import "sync"

// Desks bounds how many calls each user has open, and how many of those are at work at once.
// The zero value is ready.
type Desks struct {
	mu    sync.Mutex
	desks map[string]*desk
}

type desk struct {
	open    int
	working chan struct{}
}

// Call is one open call.
type Call struct {
	desks *Desks
	desk  *desk
	user  string
}

// Open returns nil if the user has too many calls open.
func (d *Desks) Open(user string, maxOpen, maxWorking int) *Call {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.desks == nil {
		d.desks = map[string]*desk{}
	}
	own := d.desks[user]
	if own == nil {
		own = &desk{working: make(chan struct{}, maxWorking)}
		d.desks[user] = own
	} else if own.open >= maxOpen {
		return nil
	}
	own.open++
	return &Call{desks: d, desk: own, user: user}
}

// Work waits for the call's turn.
func (c *Call) Work() { c.desk.working <- struct{}{} }

// Rest ends its turn.
func (c *Call) Rest() { <-c.desk.working }

// Close ends a call that is at rest.
func (c *Call) Close() {
	c.desks.mu.Lock()
	defer c.desks.mu.Unlock()
	c.desk.open--
	if c.desk.open == 0 {
		delete(c.desks.desks, c.user)
	}
}
