package supervisor

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// capture copies the task's two pipes to its output file. It has a goroutine to
// itself, so that a slow disk delays no signal. It reads through an epoll set of
// its own, which reports the pipes in the order in which they became readable.
type capture struct {
	stdout, stderr int // the task's ends

	log     *outputLog
	logFile *logWriter
	epollFD int
	epoll   *os.File
	buffer  []byte
	pipes   []int // both ends of each
	done    chan struct{}
}

func newCapture(log *outputLog) (*capture, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create", err)
	}
	c := &capture{log: log, epollFD: fd, epoll: pollable(fd, "epoll"), done: make(chan struct{})}
	c.stdout, err = c.addPipe(Stdout)
	if err == nil {
		c.stderr, err = c.addPipe(Stderr)
	}
	if err != nil {
		c.close()
	}
	return c, os.NewSyscallError("make a pipe", err)
}

// close leaves the next task no pipe that an outsider may hold.
func (c *capture) close() {
	for _, fd := range c.pipes {
		_ = unix.Close(fd)
	}
	release(c.epoll)
	c.logFile.close()
}

// addPipe returns the end to write to.
func (c *capture) addPipe(stream Stream) (int, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	c.pipes = append(c.pipes, ends[:]...)
	if err := unix.SetNonblock(ends[0], true); err != nil {
		return 0, err
	}
	return ends[1], c.arm(unix.EPOLL_CTL_ADD, unix.EpollEvent{Fd: int32(ends[0]), Pad: int32(stream)})
}

// arm asks for one report. A pipe that stayed armed would keep its old place in
// the ready list, ahead of a pipe that was written first.
func (c *capture) arm(operation int, pipe unix.EpollEvent) error {
	pipe.Events = unix.EPOLLIN | unix.EPOLLONESHOT
	return unix.EpollCtl(c.epollFD, operation, int(pipe.Fd), &pipe)
}

// start begins copying. The supervisor keeps the task's ends open, so a pipe
// never reaches its end of file, and only finish decides when copying is over.
func (c *capture) start() {
	go func() {
		defer close(c.done)
		var err error
		for err == nil {
			err = whenReadable(c.epoll, c.copyReady)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			logTrouble(err)
		}
	}()
}

// finish copies what the dead task left in the pipes. It waits for no more, as
// a process outside the task, such as an ssh master, may have been given one.
func (c *capture) finish() {
	_ = c.epoll.SetReadDeadline(time.Unix(1, 0))
	<-c.done
	c.copyReady()
}

// copyReady copies what the pipes hold now, and says whether there was anything.
func (c *capture) copyReady() bool {
	var ready [2]unix.EpollEvent
	count, err := unix.EpollWait(c.epollFD, ready[:], 0)
	for err == unix.EINTR {
		count, err = unix.EpollWait(c.epollFD, ready[:], 0)
	}
	if count <= 0 {
		return false
	}
	for _, pipe := range ready[:count] {
		if err := c.copyPipe(pipe); err != nil {
			logTrouble(err)
		}
	}
	wakeAgent(wakeOutput)
	return true
}

func (c *capture) copyPipe(pipe unix.EpollEvent) error {
	// TIOCINQ is FIONREAD. A task can enlarge its pipe beyond one frame.
	waiting, err := unix.IoctlGetUint32(int(pipe.Fd), unix.TIOCINQ)
	for left := int(waiting); left > 0 && err == nil; {
		size := min(left, maxFrameBytes)
		if len(c.buffer) < size {
			c.buffer = make([]byte, min(2*size, maxFrameBytes))
		}
		var n int
		n, err = unix.Read(int(pipe.Fd), c.buffer[:size])
		if n <= 0 {
			break
		}
		c.log.write(Stream(pipe.Pad), c.buffer[:n])
		c.logFile.write(c.buffer[:n], c.log)
		left -= n
	}
	return errors.Join(err, c.arm(unix.EPOLL_CTL_MOD, pipe))
}
