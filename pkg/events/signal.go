package events

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Signal is a signal's name without SIG, like USR1. Numbers differ between systems, so none is taken.
type Signal string

// Signals lists those that a job can be sent.
func Signals() []string {
	return []string{
		"HUP",
		"INT",
		"QUIT",
		"ABRT",
		"KILL",
		"USR1",
		"USR2",
		"ALRM",
		"TERM",
		"CONT",
		"STOP",
		"TSTP",
		"URG",
		"XCPU",
		"WINCH",
	}
}

// UnmarshalText reads a name in any case, with or without SIG.
func (s *Signal) UnmarshalText(text []byte) error {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(string(text))), "SIG")
	if !slices.Contains(Signals(), name) {
		return fmt.Errorf("%.20q is not the name of a signal; give one of %s", text, strings.Join(Signals(), ", "))
	}
	*s = Signal(name)
	return nil
}

// DefaultWarning is how long before the time limit a Warn without a time comes.
const DefaultWarning = Duration(time.Minute)

// Warn is a signal that tells a job that it will soon be stopped. As text it is like USR1@90s.
type Warn struct {
	Signal Signal
	// Before is how long before the time limit it comes.
	Before Duration
}

// MarshalText implements encoding.TextMarshaler.
func (w Warn) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%s@%s", w.Signal, w.Before), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (w *Warn) UnmarshalText(text []byte) error {
	name, before, timed := strings.Cut(string(text), "@")
	*w = Warn{Before: DefaultWarning}
	if err := w.Signal.UnmarshalText([]byte(name)); err != nil {
		return err
	}
	if w.Signal == "KILL" || w.Signal == "STOP" {
		return errors.New(
			"no program can catch " + string(w.Signal) + ", so it warns of nothing; write it like USR1@90s")
	}
	if !timed {
		return nil
	}
	return w.Before.UnmarshalText([]byte(before))
}
