package test

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/berth/berth/internal/berthtest"
)

type homeKey struct{}

// TestScripts runs the user stories in testdata. Besides testscript's own commands they have:
//
//	up ARGS...           start berth up, and wait until it is ready
//	exits CODE berth ... like exec, for a command that must have this exit code
//	keep NAME            put the last standard output into a variable
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir:      "testdata",
		Deadline: time.Now().Add(5 * berthtest.Deadline),
		Setup: func(env *testscript.Env) error {
			home := berthtest.New(env.T().(testing.TB))
			home.Work, env.Values[homeKey{}] = env.WorkDir, home
			env.Vars = append(append(env.Vars, home.Env...), "FLEET="+berthtest.Example("fleet.yaml"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"up": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Value(homeKey{}).(*berthtest.Home).Up(args...)
			},
			"keep": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
			"exits": exits,
		},
	})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("want exit code %s, got %d", args[0], code)
	}
}
