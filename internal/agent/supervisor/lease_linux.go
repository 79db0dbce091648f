package supervisor

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/agent/lease"
)

const (
	// frozenPoll is the time between two looks at a frozen task and its lease.
	frozenPoll = 500 * time.Millisecond
	// dockerTimeout keeps a daemon that hangs from holding the supervisor up.
	dockerTimeout = 10 * time.Second
)

var errLapsed = errors.New("its host's lease had lapsed")

// freezer is the part of a supervision that lets the task run only while its lease holds.
type freezer struct {
	lease  *Lease // nil if the task needs none
	frozen bool
	// paused is the processes that get SIGCONT at the thaw, parents first. One that a user had stopped stays so.
	paused []identity
	// refusals brings the time from which every server refused a connection, or 0. It is set while that is tried.
	refusals <-chan time.Duration
}

// alarm is a timer on the lease's clock. Go's own would ring late by as long as the host was suspended.
type alarm struct {
	fd    int
	rings chan struct{}
}

func newAlarm() (alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_BOOTTIME, unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}, os.NewSyscallError("create a timer", err)
	}
	a := alarm{fd: fd, rings: make(chan struct{})}
	go func() {
		timer := pollable(fd, "alarm")
		for count := make([]byte, 8); ; a.rings <- struct{}{} {
			_, _ = timer.Read(count) // a ring too many does no harm
		}
	}()
	return a, nil
}

func (a alarm) set(at time.Duration) {
	_ = unix.TimerfdSettime(a.fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at))},
		nil) // both are valid
}

// lapsed reports whether the task may not run now.
func (s *supervision) lapsed() bool {
	if s.lease == nil {
		return false
	}
	if !s.lease.Held.Holds(lease.Now()) {
		s.readLease()
	}
	return !s.lease.Held.Holds(lease.Now())
}

func (s *supervision) readLease() {
	if agents, intact := lease.Read(s.lease.Path); intact {
		s.lease.Held.Follow(agents)
	}
}

// keepLease freezes or thaws the task, and sets the alarm for the next look.
func (s *supervision) keepLease() {
	if s.lease == nil {
		return
	}
	s.readLease()
	if s.lapsed() {
		s.freeze()
	} else if s.frozen {
		s.thaw()
	}
	if s.frozen && s.killAt != nil {
		s.killFrozen()
	}
	if s.refusals == nil && s.lease.Held.WantsEvidence(lease.Now()) {
		s.checkWhetherBerthIsDown()
	}
	s.setAlarm()
}

func (s *supervision) setAlarm() {
	switch {
	case s.frozen:
		s.alarm.set(lease.Now() + frozenPoll)
	case s.lease != nil && s.lease.Held.Term > 0:
		s.alarm.set(min(s.lease.Held.Until, lease.Now()+s.lease.Held.Term/8))
	}
}

// checkWhetherBerthIsDown finds out whether berth is down, for an agent that was stopped along with it.
func (s *supervision) checkWhetherBerthIsDown() {
	found, held := make(chan time.Duration, 1), s.lease.Held
	s.refusals = found
	go func() {
		sought := lease.Now()
		ctx, cancel := context.WithTimeout(context.Background(), held.Term/8)
		defer cancel()
		mayListen := func(address string) bool { return !lease.Refuses(ctx, address) }
		if len(held.Servers) == 0 || slices.ContainsFunc(held.Servers, mayListen) {
			sought = 0
		}
		found <- sought
	}()
}

func (s *supervision) takeRefusals(sought time.Duration) {
	s.refusals = nil
	if sought > 0 {
		s.lease.Held.Extend(sought, lease.Now())
	}
}

// freeze is repeated while the lease is lapsed, since something may have continued the task.
func (s *supervision) freeze() {
	s.frozen = true
	if s.lease.Container != nil {
		s.pauseContainer(true)
		return
	}
	// A process can fork until the signal has reached it.
	for seen, more := map[identity]bool{}, true; more; {
		more = false
		all, _ := descendants(s.record.supervisor()).walk() // the next look gets what this one misses
		for _, p := range all {
			if p.dead || p.stopped || seen[p.identity] {
				continue
			}
			seen[p.identity], more = true, true
			if p.signal(unix.SIGSTOP) && !slices.Contains(s.paused, p.identity) {
				s.paused = append(s.paused, p.identity)
			}
		}
	}
}

// thaw continues children first, so that no shell finds one of them stopped.
func (s *supervision) thaw() {
	for _, p := range slices.Backward(s.paused) {
		p.signal(unix.SIGCONT)
	}
	s.paused = nil
	s.frozen = s.lease.Container != nil && !s.pauseContainer(false)
}

func (s *supervision) pauseContainer(frozen bool) (answered bool) {
	ctx, cancel := context.WithTimeout(context.Background(), dockerTimeout)
	defer cancel()
	return s.lease.Container.Pause(ctx, frozen)
}

// killFrozen gives no grace period, in which the task would save its work over that of the next attempt.
func (s *supervision) killFrozen() {
	s.terminated = true
	if s.lease.Container != nil && s.killDelays == nil {
		ctx, cancel := context.WithTimeout(context.Background(), dockerTimeout)
		defer cancel()
		_ = s.lease.Container.Kill(ctx) // else the agent removes it by force
	}
	s.kill()
}
