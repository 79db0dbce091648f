package supervisor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/internal/support/json"
)

// host is the part of a supervision that serves visits. Its channels and map are made at the first.
type host struct {
	launch Launch
	input  *taskInput // nil if the task has none
	// errands is what visits need done by the goroutine that owns the supervision, and over says that it is too late.
	errands chan func()
	over    chan struct{}
	// guests has the connections of the sessions' processes that have yet to be reaped, by pid.
	guests map[int]*net.UnixConn
}

// call begins a visit.
func (s *supervision) call(number time.Duration) {
	if s.errands == nil {
		s.errands = make(chan func())
		s.over = make(chan struct{})
		s.guests = map[int]*net.UnixConn{}
	}
	go func() {
		if err := s.serveVisit(number); err != nil {
			logTrouble(err)
		}
	}()
}

// endVisits comes once the task has no process left.
func (s *supervision) endVisits() {
	if s.over != nil {
		close(s.over)
	}
}

// errand runs a function on the goroutine that reaps, where a pid is safe to signal.
func (s *supervision) errand(do func()) (done bool) {
	finished := make(chan struct{})
	select {
	case s.errands <- func() { do(); close(finished) }:
	case <-s.over:
		return false
	}
	select {
	case <-finished:
		return true
	case <-s.over:
		return false
	}
}

func (s *supervision) serveVisit(number time.Duration) error {
	folder, err := os.Open(s.launch.OutputDir)
	if err != nil {
		return err
	}
	conn, err := net.DialUnix("unix", nil, socketIn(folder, number))
	release(folder)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	opening, files, err := receiveOpening(conn)
	switch {
	case err != nil:
		return nil // the session has ended meanwhile
	case opening.Kind == openInput && s.input != nil:
		s.input.serve(conn)
	case len(files) == 3:
		s.serveGuest(conn, files, opening.Kind == openTerminal)
	}
	return nil
}

func receiveOpening(conn *net.UnixConn) (opening message, files []*os.File, err error) {
	data, control := opening.encode(), make([]byte, unix.CmsgSpace(3*4))
	n, controlBytes, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return opening, nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]) // the kernel has written them
	for _, received := range messages {
		descriptors, _ := unix.ParseUnixRights(&received)
		for _, fd := range descriptors {
			files = append(files, os.NewFile(uintptr(fd), "session"))
		}
	}
	_, err = binary.Decode(data[:n], binary.LittleEndian, &opening)
	return opening, files, err
}

// serveGuest starts a session's process and passes signals on to it. If the agent goes first, it gets SIGHUP.
func (s *supervision) serveGuest(conn *net.UnixConn, files []*os.File, onTerminal bool) {
	asked, err := decodeLaunch(conn)
	var pid int
	started := err == nil && s.errand(func() { pid = s.startGuest(conn, asked, files, onTerminal) })
	release(files...)
	if !started || pid == 0 {
		return
	}
	signal := func(number unix.Signal) {
		s.errand(func() {
			if s.guests[pid] == conn {
				_ = unix.Kill(-pid, number)
			}
		})
	}
	for next := (message{}); binary.Read(conn, binary.LittleEndian, &next) == nil; {
		signal(unix.Signal(next.A))
	}
	signal(unix.SIGHUP)
}

// startGuest returns 0 if it has answered that the process cannot start.
func (s *supervision) startGuest(conn *net.UnixConn, asked Launch, files []*os.File, onTerminal bool) int {
	if s.exited || s.killDelays != nil || s.frozen || s.lapsed() {
		answer(conn, guestResult{Error: "the task is ending, or is frozen because its lease has lapsed"})
		return 0
	}
	launch := s.launch
	launch.Argv, launch.Shell = asked.Argv, asked.Shell
	launch.Env = slices.Concat(launch.Env, asked.Env)
	launch.stdin, launch.onTerminal, launch.isGuest = files[0], onTerminal, true
	pid, err := startTask(launch, s.record.Mark, int(files[1].Fd()), int(files[2].Fd()))
	if err != nil {
		result := guestResult{Error: shorten(err.Error())}
		if refusal, ok := errors.AsType[*launchError](err); ok {
			result.ExitCode = refusal.exitCode
		}
		answer(conn, result)
		return 0
	}
	s.guests[pid] = conn
	return pid
}

// answer never blocks, since it is short and the first that is written.
func answer(conn *net.UnixConn, result guestResult) {
	data, _ := json.Marshal(result) // it has only a number and a string
	_, _ = conn.Write(data)
	_ = conn.CloseWrite()
}

// reapGuest reports the exit of a child, if that is a session's.
func (s *supervision) reapGuest(pid int, status unix.WaitStatus) {
	if conn := s.guests[pid]; conn != nil {
		delete(s.guests, pid)
		answer(conn, guestResult{ExitCode: new(exitCodeOf(status))})
	}
}

// hangUpGuests comes when the task's own command has exited. An interactive shell ignores SIGTERM.
func (s *supervision) hangUpGuests() {
	for pid := range s.guests {
		_ = unix.Kill(-pid, unix.SIGHUP)
	}
}

// withoutGuests leaves out what sessions have started. That must not take a signal which is meant for the job.
func withoutGuests(all []process, supervisor int) []process {
	guests := withDescendants(all, func(p process) bool {
		if p.parent != supervisor || p.session == supervisor {
			return false
		}
		environment, _ := os.ReadFile(procPath(p.pid, "environ")) // it may have gone
		return bytes.Contains(environment, []byte("\x00"+session.Variable+"="))
	})
	return slices.DeleteFunc(all, func(p process) bool { return slices.Contains(guests, p) })
}
