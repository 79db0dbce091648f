package supervisor

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/session"
)

// drainPause is the silence that ends a terminal's output after its command has exited. Something in the
// background may keep the terminal open for ever.
const drainPause = 50 * time.Millisecond

// terminal is the master side of a pseudo-terminal.
type terminal struct {
	*os.File
	draining atomic.Bool
}

// newTerminal also returns the device for the command, which the caller closes.
func newTerminal(size session.Size) (_ *terminal, device *os.File, err error) {
	master, device, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer release(master)
	// The package leaves the file blocking, so that neither a deadline nor Close would end a read.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		release(device)
		return nil, nil, err
	}
	_ = syscall.SetNonblock(fd, true) // the descriptor is valid
	t := &terminal{File: os.NewFile(uintptr(fd), master.Name())}
	t.resize(size)
	return t, device, nil
}

// resize fails only for a terminal that has been closed.
func (t *terminal) resize(size session.Size) {
	if raw, err := t.SyscallConn(); err == nil {
		window := &unix.Winsize{Col: uint16(size.Columns), Row: uint16(size.Rows)}
		_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, window) })
	}
}

// copyTo passes on what is printed, until nobody has the terminal open or it has been drained.
func (t *terminal) copyTo(to io.Writer) {
	for buffer := make([]byte, 32<<10); ; {
		draining := t.draining.Load()
		if draining {
			_ = t.SetReadDeadline(time.Now().Add(drainPause))
		}
		n, err := t.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) && !draining {
			continue
		} else if err != nil {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// drain has copyTo return at the next silence.
func (t *terminal) drain() {
	t.draining.Store(true)
	_ = t.SetReadDeadline(time.Now().Add(drainPause))
}
