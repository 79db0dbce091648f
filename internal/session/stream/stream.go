// Package stream is a byte stream with flow control over two subjects of core NATS.
//
// NATS keeps the order of messages, but may drop some. So each frame says how much its sender has written and read
// so far: a gap ends the stream with an error, and a writer waits for a reader that is a window behind.
//
// Read stream.go first.
package stream

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// window is the most that is sent and not yet read.
	window     = 2 << 20
	frameBytes = 64 << 10
	// Each end speaks at least every heartbeat, and gives up on one that has been silent for longestSilence.
	heartbeat      = time.Second
	longestSilence = 20 * time.Second
)

// A frame is its kind, the bytes that its sender had written before it, the bytes that it has read, and a payload.
const (
	kindData    = 'D'
	kindClose   = 'C' // its payload is the reason, if any
	headerBytes = 1 + 8 + 8
)

// ErrBroken says that a stream has ended because a message or the other end was lost.
var ErrBroken = errors.New("the connection was lost")

// Subjects is where one end of a stream sends, and where it receives.
type Subjects struct{ Send, Receive string }

// Reversed gives the subjects of the other end.
func (s Subjects) Reversed() Subjects { return Subjects{Send: s.Receive, Receive: s.Send} }

// Conn is one end of a stream. It is a net.Conn without deadlines.
type Conn struct {
	conn         *nats.Conn
	subjects     Subjects
	subscription *nats.Subscription
	joined       chan struct{} // closed once the other end is known to listen
	ended        chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	unread  bytes.Buffer
	frame   []byte
	heardAt time.Time
	err     error
	// sent and acknowledged count this end's bytes. The rest count those of the other end.
	sent, acknowledged       uint64
	received, read, reported uint64
}

// Listen opens the end that comes first. It writes nothing until the other has dialled.
func Listen(conn *nats.Conn, subjects Subjects) (*Conn, error) {
	c := &Conn{conn: conn, subjects: subjects, heardAt: time.Now()}
	c.joined = make(chan struct{})
	c.ended = make(chan struct{})
	c.changed.L = &c.mu
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	c.subscription, err = conn.Subscribe(subjects.Receive, c.receive)
	if err != nil {
		return nil, err
	}
	// An end that ignores the window fills this, and then its stream has a gap.
	_ = c.subscription.SetPendingLimits(-1, 4*window) // it fails only for a closed subscription
	go c.keepAlive(conn.Stats().Reconnects)
	return c, nil
}

// Dial opens the end that comes second.
func Dial(conn *nats.Conn, subjects Subjects) (*Conn, error) {
	c, err := Listen(conn, subjects)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.join()
	c.send(kindData, nil)
	return c, nil
}

// AwaitDial returns once the other end has dialled.
func (c *Conn) AwaitDial(ctx context.Context) error {
	select {
	case <-c.joined:
		return nil
	case <-c.ended:
		return c.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Conn) hasJoined() bool {
	select {
	case <-c.joined:
		return true
	default:
		return false
	}
}

func (c *Conn) join() {
	if !c.hasJoined() {
		close(c.joined)
	}
}

func (c *Conn) receive(message *nats.Msg) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.changed.Broadcast()
	if c.err != nil || len(message.Data) < headerBytes {
		return
	}
	offset := binary.BigEndian.Uint64(message.Data[1:])
	read := binary.BigEndian.Uint64(message.Data[9:])
	payload := message.Data[headerBytes:]
	c.join()
	c.heardAt = time.Now()
	switch {
	case offset != c.received || read > c.sent:
		c.fail(fmt.Errorf("%w: a message is missing", ErrBroken))
	case message.Data[0] == kindClose && len(payload) == 0:
		c.end(io.EOF)
	case message.Data[0] == kindClose:
		c.end(errors.New(string(payload)))
	case c.unread.Len()+len(payload) > window:
		c.fail(errors.New("more was sent than the stream's window allows"))
	default:
		c.acknowledged = read
		c.received += uint64(len(payload))
		c.unread.Write(payload)
	}
}

func (c *Conn) keepAlive(reconnects uint64) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-c.ended:
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		if time.Since(c.heardAt) > longestSilence || !c.conn.IsConnected() || c.conn.Stats().Reconnects != reconnects {
			c.fail(ErrBroken)
		} else if c.hasJoined() && c.err == nil {
			c.send(kindData, nil)
		}
		c.mu.Unlock()
	}
}

// send, fail and end are called with the lock held.
func (c *Conn) send(kind byte, payload []byte) {
	c.frame = append(c.frame[:0], kind)
	c.frame = binary.BigEndian.AppendUint64(c.frame, c.sent)
	c.frame = binary.BigEndian.AppendUint64(c.frame, c.read)
	c.frame = append(c.frame, payload...)
	c.sent += uint64(len(payload))
	c.reported = c.read
	if err := c.conn.Publish(c.subjects.Send, c.frame); err != nil {
		c.end(fmt.Errorf("%w: %w", ErrBroken, err))
	}
}

func (c *Conn) fail(cause error) {
	if c.err != nil {
		return
	}
	var reason []byte
	if !errors.Is(cause, net.ErrClosed) {
		reason = []byte(cause.Error())
	}
	c.send(kindClose, reason)
	c.end(cause)
}

func (c *Conn) end(cause error) {
	if c.err == nil {
		c.err = cause
		close(c.ended)
		_ = c.subscription.Unsubscribe() // the connection may have closed
		c.changed.Broadcast()
	}
}

// Read returns all that has arrived before it returns the stream's error.
func (c *Conn) Read(into []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.unread.Len() == 0 {
		if c.err != nil {
			return 0, c.err
		}
		c.changed.Wait()
	}
	n, _ := c.unread.Read(into) // it is not empty
	c.read += uint64(n)
	if c.read-c.reported >= window/4 && c.err == nil {
		c.send(kindData, nil)
	}
	return n, nil
}

func (c *Conn) Write(data []byte) (written int, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(data) && c.err == nil {
		size := min(len(data)-written, frameBytes, int(window-(c.sent-c.acknowledged)))
		if size == 0 || !c.hasJoined() {
			c.changed.Wait()
			continue
		}
		c.send(kindData, data[written:written+size])
		written += size
	}
	if written < len(data) {
		return written, c.err
	}
	return written, nil
}

// Close ends the stream. The other end can still read what has been written.
func (c *Conn) Close() error {
	c.Fail(net.ErrClosed)
	return nil
}

// Fail is Close with a reason, which becomes the other end's error.
func (c *Conn) Fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(cause)
}

// Ended is closed once Err is set.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

// Err says why the stream has ended: io.EOF if the other end has closed it. It is nil until then.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

type address string

func (address) Network() string  { return "nats" }
func (a address) String() string { return string(a) }

func (c *Conn) LocalAddr() net.Addr              { return address(c.subjects.Receive) }
func (c *Conn) RemoteAddr() net.Addr             { return address(c.subjects.Send) }
func (c *Conn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (c *Conn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (c *Conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// Relay passes on what arrives at one stream to the other, and then its end.
func Relay(to, from *Conn) {
	if _, err := io.CopyBuffer(to, from, make([]byte, frameBytes)); err != nil {
		to.Fail(err)
	}
	_ = to.Close()
}
