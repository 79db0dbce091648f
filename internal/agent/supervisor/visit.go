package supervisor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"time"
)

// A visit is a connection between the agent and a supervisor on behalf of a session. The supervisor has the task's
// environment in its memory and is the parent of all its processes, so it starts a session's processes too.
// It listens on nothing: the agent does, in the supervisor's folder, and asks through the control FIFO to be called.

// visitPatience is how long a supervisor has to call.
const visitPatience = 10 * time.Second

// message is what the agent says during a visit. The first is one of the openings.
type message struct {
	Kind byte
	A, B uint32
}

const (
	// These two come with three descriptors, and a launch follows.
	openCommand  = 'c'
	openTerminal = 't'
	sendSignal   = 's' // A is its number

	// The answer to openInput is the input's offset, and later one byte if the task takes no more.
	openInput   = 'i'
	inputData   = 'd' // A bytes follow
	inputResize = 'w' // to A columns and B rows
	inputEnd    = 'e'
)

func (m message) encode() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, m) // it has a fixed size
	return data
}

// socketIn names a visit's socket through its open folder, since a socket's path may have only 107 bytes.
func socketIn(folder *os.File, number time.Duration) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/visit-%d", folder.Fd(), number)}
}

// visit has the supervisor call. The connection is closed when ctx ends.
func (t *Task) visit(ctx context.Context) (*net.UnixConn, error) {
	folder, err := os.Open(t.dir)
	if err != nil {
		return nil, err
	}
	defer release(folder)
	number := time.Duration(rand.Int64())
	listener, err := net.ListenUnix("unix", socketIn(folder, number))
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.SetDeadline(time.Now()) })()
	_ = listener.SetDeadline(time.Now().Add(visitPatience))
	t.ask(controlVisit, number)
	conn, err := listener.AcceptUnix()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, errors.New(
			"the task's supervisor does not answer: the task has ended, or an older berth started it")
	} else if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, nil
}
