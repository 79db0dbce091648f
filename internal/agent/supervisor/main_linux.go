package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Main is the supervisor process. The berth binary calls it before anything
// else when its first argument is Command, and exits with what it returns.
func Main() int {
	if !isFIFO(wakeFD) || !isFIFO(controlFD) {
		fmt.Fprintf(os.Stderr, "berth %s is for berth's own use: an agent starts it to run tasks\n", Command)
		return 2
	}
	p := &post{status: os.NewFile(statusFD, statusName), outputFile: os.NewFile(outputFD, outputName)}
	// The first thread is kept out of the work: on cgroup v1, its group is charged for the whole process.
	runtime.LockOSThread()
	served := make(chan error)
	go func() { served <- p.serve() }()
	if err := <-served; err != nil {
		logTrouble(err)
		return 1
	}
	return 0
}

// post is what a supervisor process keeps from one task to the next.
type post struct {
	status, outputFile  *os.File
	shutdowns, children chan os.Signal
	requests            chan request
	alarm               alarm
}

// syncResultAfter spares a busy host a sync: the next task comes only once the result of this one is in the log.
const syncResultAfter = 500 * time.Millisecond

// serve runs one task after another, until the agent lets go or a signal comes between two.
func (p *post) serve() error {
	if err := p.isolate(); err != nil {
		return err
	}
	self, err := readProcess(os.Getpid())
	boot, bootErr := bootID()
	if err := errors.Join(err, bootErr); err != nil {
		return fmt.Errorf("read /proc: %w", err)
	}
	p.alarm, err = newAlarm()
	if err != nil {
		return err
	}
	launches := make(chan Launch)
	p.requests = make(chan request)
	go receiveLaunches(launches)
	go receiveRequests(p.requests)
	for syncAt := (<-chan time.Time)(nil); ; {
		select {
		case <-p.shutdowns:
			return syncData(p.status)
		case <-syncAt:
			if err := syncData(p.status); err != nil {
				return err
			}
		case launch, more := <-launches:
			if !more {
				return syncData(p.status)
			}
			s := supervision{
				post: p, cgroup: launch.Cgroup, output: newOutputLog(p.outputFile, launch),
				record: record{Mark: launch.mark, BootID: boot, Session: self.pid, SinceTicks: self.startTicks},
				warner: warner{warning: launch.Warning}, freezer: freezer{lease: launch.Lease},
			}
			if err := s.run(launch); err != nil {
				s.record.lose("the task's supervisor could not start it: " + err.Error())
			}
			if err := s.finish(); err != nil {
				return err
			}
			syncAt = time.After(syncResultAfter)
		}
	}
}

// receiveLaunches drops a launch that the agent's death has cut short.
func receiveLaunches(launches chan<- Launch) {
	defer close(launches)
	for pipe := bufio.NewReader(pollable(launchFD, "launches")); ; {
		launch, err := decodeLaunch(pipe)
		if err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				logTrouble(fmt.Errorf("receive a command from the agent: %w", err))
			}
			return
		}
		launches <- launch
	}
}

func receiveRequests(requests chan<- request) {
	for control := bufio.NewReader(pollable(controlFD, controlName)); ; {
		text, err := control.ReadString('\n')
		if err != nil {
			logTrouble(err)
			return
		}
		var asked request
		if _, err := fmt.Sscanf(text, requestFormat, &asked.mark, &asked.kind, &asked.limit); err == nil {
			requests <- asked
		}
	}
}

func isFIFO(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO
}

func logTrouble(err error) { fmt.Fprintf(os.Stderr, "berth %s: %v\n", Command, err) }

// wakeAgent never blocks. If the FIFO is full, the agent will wake anyway.
func wakeAgent(reason byte) { _, _ = unix.Write(wakeFD, []byte{reason}) }

// isolate sheds what the agent's surroundings passed down and takes charge of
// signals and orphans.
func (p *post) isolate() error {
	// The name would be "exe". Without "berth" in it, `pkill berth` spares tasks.
	_ = os.WriteFile("/proc/self/comm", []byte(Command), 0)
	if err := closeStrayDescriptors(); err != nil {
		return err
	}
	resetIgnoredSignals()
	p.shutdowns = make(chan os.Signal, 1)
	p.children = make(chan os.Signal, 1)
	signal.Notify(p.shutdowns, unix.SIGTERM, unix.SIGINT)
	signal.Notify(p.children, unix.SIGCHLD)
	// Ignoring a signal would pass to the task; catching it does not.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP)
	return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// closeStrayDescriptors keeps the supervisor's descriptors from the task, and
// closes any that came from the agent's parent, such as a lock or a pipe.
func closeStrayDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if fd < inheritedFDs {
			unix.CloseOnExec(fd)
		} else if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return err
}

// resetIgnoredSignals undoes nohup and the like, which last through exec.
// The signal package can only go back to the disposition that the process was born with.
func resetIgnoredSignals() {
	const lastSignal, maskBytes, ignore = 64, 8, 1
	// The kernel's struct sigaction starts with the handler, and zero is the default.
	type action [4]uint64
	for number := uintptr(1); number <= lastSignal; number++ {
		var current, standard action
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, 0, uintptr(unsafe.Pointer(&current)), maskBytes,
			0, 0)
		if errno == 0 && *(*uintptr)(unsafe.Pointer(&current)) == ignore {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&standard)), 0, maskBytes,
				0, 0)
		}
	}
}
