package natsserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"syscall"
)

// serverLog implements server.Logger. It passes on the server's warnings and errors, and hands those that call
// for action to Embedded.
type serverLog struct {
	logger *slog.Logger
	// fatal has the cause of a failed start.
	fatal chan error
	// diskFull has a message whose cause is that, and failures any other error message.
	diskFull, failures chan string
}

func newServerLog(logger *slog.Logger) *serverLog {
	return &serverLog{
		logger:   logger,
		fatal:    make(chan error, 1),
		diskFull: make(chan string, 1),
		failures: make(chan string, 1),
	}
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

// routineWarning matches warnings that call for no action, and so are logged at a lower level. The services'
// passwords are in the home in any case, and after a kill the server rebuilds its index from verified messages.
var routineWarning = regexp.MustCompile(`^Plaintext passwords detected|` +
	`^Filestore \S+ (Stream state outdated|Recovering stream state from index errored)`)

func (l *serverLog) Warnf(format string, args ...any) {
	level := slog.LevelWarn
	if routineWarning.MatchString(format) {
		level = slog.LevelDebug
	}
	l.logger.Log(context.Background(), level, fmt.Sprintf(format, args...))
}

func (l *serverLog) Errorf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.logger.Error(message)
	channel := l.failures
	if slices.ContainsFunc(args, isDiskFull) {
		channel = l.diskFull
	}
	select {
	case channel <- message:
	default:
	}
}

func isDiskFull(arg any) bool {
	err, _ := arg.(error)
	return errors.Is(err, syscall.ENOSPC)
}

func (l *serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}
