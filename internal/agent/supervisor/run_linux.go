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
	if s.lapsed() {
		return errLapsed
	}
	s.launch = launch
	defer s.endVisits()
	defer func() { s.input.close() }()
	stdout, stderr, err := s.openInput(&launch, pipes)
	var pid int
	if err == nil {
		pid, err = startTask(launch, s.record.Mark, stdout, stderr)
	}
	release(launch.stdin)
	if refusal, ok := errors.AsType[*launchError](err); ok {
		s.record.EndedAt, s.record.Error, s.record.ExitCode = time.Now().
			UTC(),
			shorten(refusal.message), refusal.exitCode
		if refusal.exitCode != nil {
			s.output.write(Stderr, []byte("berth: "+s.record.Error+"\n"))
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

// save stores progress. Each record is whole, so the next makes up for a failure.
func (s *supervision) save() {
	if err := s.record.append(s.status); err != nil {
		logTrouble(err)
	}
	wakeAgent(wakeStatus)
}

// finish makes the output and then the result durable.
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
	defer wakeAgent(wakeStatus)
	return syncData(s.status)
}
