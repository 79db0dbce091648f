package supervisor

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// run starts the task and returns once all its processes are dead. An error
// means that the task did not start and that this is not its own fault.
func (s *supervision) run(launch Launch) error {
	pipes, err := newCapture(s.output)
	if err != nil {
		return err
	}
	defer pipes.close()
	// This record is the first that is not Unlaunched.
	if err := s.record.append(s.status); err != nil {
		return err
	}
	s.launch = launch
	defer s.endVisits()
	defer func() { s.input.close() }()
	pid, err := s.start(launch, pipes)
	if refusal, ok := errors.AsType[*launchError](err); ok {
		s.record.EndedAt = time.Now().UTC()
		s.record.Error, s.record.ExitCode = shorten(refusal.message), refusal.exitCode
		if refusal.exitCode != nil {
			notice := []byte("berth: " + s.record.Error + "\n")
			s.output.write(Stderr, notice)
			pipes.logFile.write(notice, s.output)
		}
		return nil
	}
	if err != nil {
		return err
	}
	s.record.Group, s.record.StartedAt = pid, time.Now().UTC()
	s.save()
	pipes.start()
	s.supervise(launch.TimeLimit, launch.Grace)
	s.input.close()
	pipes.finish()
	return nil
}

// start looks at the lease last, since a log file can be slow to open.
func (s *supervision) start(launch Launch, pipes *capture) (pid int, err error) {
	pipes.logFile, err = openLogFile(launch)
	if err != nil {
		return 0, err
	}
	if s.lapsed() {
		return 0, errLapsed
	}
	stdout, stderr, err := s.openInput(&launch, pipes)
	defer release(launch.stdin)
	if err != nil {
		return 0, err
	}
	return startTask(launch, s.record.Mark, stdout, stderr)
}

// save stores progress. Each record is whole, so the next makes up for a failure.
func (s *supervision) save() {
	if err := s.record.append(s.status); err != nil {
		logTrouble(err)
	}
	wakeAgent(wakeStatus)
}

// finish makes the output durable, and then stores the result.
func (s *supervision) finish() error {
	s.record.OutputEnd = s.output.finish()
	s.record.Final = true
	// A copy-on-write file system that is full can refuse even a reserved slot.
	// Then the result waits here for room.
	for delays := retryDelays(firstRetryDelay); ; {
		err := s.record.append(s.status)
		if err == nil {
			break
		}
		if !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
			return err
		}
		delay := delays.NextBackOff()
		if delay == firstRetryDelay {
			logTrouble(err)
		}
		time.Sleep(delay)
	}
	wakeAgent(wakeStatus)
	return nil
}
