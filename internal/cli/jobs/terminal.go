package jobs

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/berth/berth/internal/session"
)

// inputDescriptor is -1 if standard input is no file.
func (a *app) inputDescriptor() int {
	if file, isFile := a.In.(*os.File); isFile {
		return int(file.Fd())
	}
	return -1
}

func (a *app) inputIsTerminal() bool { return term.IsTerminal(a.inputDescriptor()) }

func (a *app) terminalSize() session.Size {
	columns, rows, err := term.GetSize(a.inputDescriptor())
	if err != nil || columns == 0 || rows == 0 {
		return session.Size{Columns: 80, Rows: 24}
	}
	return session.Size{Columns: uint32(columns), Rows: uint32(rows)}
}

// lendTerminal lets each key and each new size of the user's terminal reach a process, until it is taken back.
func (a *app) lendTerminal(to session.Process) (takeBack func()) {
	before, err := term.MakeRaw(a.inputDescriptor())
	if err != nil {
		return func() {} // it is no terminal
	}
	resized := make(chan os.Signal, 1)
	resized <- syscall.SIGWINCH // the size may have changed while the job waited
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for range resized {
			to.Resize(a.terminalSize())
		}
	}()
	return func() {
		signal.Stop(resized)
		close(resized)
		_ = term.Restore(a.inputDescriptor(), before) // it may have hung up
	}
}
