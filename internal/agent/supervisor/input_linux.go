package supervisor

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/session"
)

// endOfText is Ctrl-D, with which the input of a terminal ends.
const endOfText = "\x04"

// taskInput is the supervisor's end of a task's standard input: a pipe, or a terminal.
type taskInput struct {
	file     *os.File
	terminal *terminal
	printed  sync.WaitGroup

	mu      sync.Mutex
	current *net.UnixConn
	served  chan struct{} // closed when current has let go

	// Of the visit that is being served.
	offset uint64
	ended  bool
}

// openInput gives a launch the input that it asks for. It returns the descriptors for the task's output,
// which on a terminal are not those of the capture. The caller closes launch.stdin once the task has it.
func (s *supervision) openInput(launch *Launch, pipes *capture) (stdout, stderr int, err error) {
	if launch.Terminal == nil {
		if launch.Stdin {
			s.input = &taskInput{}
			launch.stdin, s.input.file, err = os.Pipe()
		}
		return pipes.stdout, pipes.stderr, err
	}
	s.input = &taskInput{}
	s.input.terminal, launch.stdin, err = newTerminal(*launch.Terminal)
	if err != nil {
		return 0, 0, err
	}
	s.input.file = s.input.terminal.File
	fd, err := unix.FcntlInt(uintptr(pipes.stdout), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return 0, 0, err
	}
	s.input.printed.Go(func() {
		captured := os.NewFile(uintptr(fd), "stdout")
		defer release(captured)
		s.input.terminal.copyTo(captured)
	})
	launch.onTerminal = true
	device := int(launch.stdin.Fd())
	return device, device, nil
}

// close returns once all that was printed on a terminal has gone to the capture.
func (in *taskInput) close() {
	if in == nil {
		return
	}
	if in.terminal != nil {
		in.terminal.drain()
		in.printed.Wait()
	}
	release(in.file)
}

func (in *taskInput) serve(conn *net.UnixConn) {
	defer close(in.takeOver(conn))
	if binary.Write(conn, binary.LittleEndian, in.offset) != nil {
		return
	}
	for !in.ended {
		var next message
		err := binary.Read(conn, binary.LittleEndian, &next)
		if err == nil {
			err = in.take(next, conn)
		}
		if errors.Is(err, unix.EPIPE) { // the task has closed its end
			in.ended = true
		} else if err != nil {
			return
		}
	}
	_, _ = conn.Write([]byte{inputEnd}) // else the next visit is told
}

// takeOver ends the visit before, which may be stuck in a write. The caller closes served when it lets go.
func (in *taskInput) takeOver(conn *net.UnixConn) (served chan struct{}) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.current != nil {
		_ = in.current.Close()
		_ = in.file.SetWriteDeadline(time.Now())
		<-in.served
		_ = in.file.SetWriteDeadline(time.Time{})
	}
	in.current, in.served = conn, make(chan struct{})
	return in.served
}

func (in *taskInput) take(next message, conn io.Reader) (err error) {
	switch {
	case next.Kind == inputData:
		var written int64
		// The wrapper keeps Go from splicing, which would lose count of a write that is cut short.
		written, err = io.CopyN(struct{ io.Writer }{in.file}, conn, int64(next.A))
		in.offset += uint64(written)
	case next.Kind == inputResize && in.terminal != nil:
		in.terminal.resize(session.Size{Columns: next.A, Rows: next.B})
	case next.Kind == inputEnd && in.terminal != nil:
		_, err = in.file.WriteString(endOfText)
	case next.Kind == inputEnd:
		in.ended = true
		err = in.file.Close()
	}
	return err
}
