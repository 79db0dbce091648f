//go:build e2e

package agent_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// newSharedRig has a work folder and a scratch folder that other accounts can reach.
func newSharedRig(t *testing.T) *rig {
	r := newRig(t)
	for folder, mode := range map[string]os.FileMode{filepath.Dir(r.work): 0o711, r.work: 0o777, r.scratch: 0o755} {
		natstest.Must(t, os.Chmod(folder, mode))
	}
	return r
}

func (r *rig) as(user, job, script string) wire.TaskOrder {
	order := r.starting(job, script)
	order.Needs.User = user
	return order
}

func TestEachUserGetsTheAccountThatTheRulesGive(t *testing.T) {
	r := newSharedRig(t)
	daemon, err := exec.Command("sh", "-c", "echo $(id -u daemon) $(id -G daemon) daemon ~daemon").Output()
	natstest.Must(t, err)
	const own = "an ID of its own"
	for i, test := range []struct {
		rules      config.HostSettings
		user, want string
	}{
		{config.HostSettings{}, owner, "0 "},
		{config.HostSettings{}, "root", own},
		{config.HostSettings{}, "", own},
		{config.HostSettings{}, "nobody", own},
		{config.HostSettings{SameName: true}, "nobody", "65534 65534 nobody " + r.scratch},
		{config.HostSettings{SameName: true}, "root", own},
		{config.HostSettings{SameName: true}, "daemon", own},
		{config.HostSettings{SameName: true, Fallback: "nobody"}, "user-b", "65534 "},
		{config.HostSettings{Accounts: map[string]string{"user-b": "daemon"}}, "user-b", string(daemon)},
		{config.HostSettings{Accounts: map[string]string{owner: "2001:2002"}}, owner, "2001 2002 2001 "},
	} {
		r.rules = test.rules
		r.restart()
		task := r.as(test.user, fmt.Sprint("job-", i), `touch "$BERTH_SCRATCH/file" && echo $(id -u) $(id -G) $USER $HOME >/dev/stdout`)
		task.Launch.Env, task.Launch.Inherited = [][]byte{[]byte("HOME=/callers")}, 1
		got := r.run(task)
		if id, _, _ := strings.Cut(got, " "); len(id) == len("1879048192") && strings.HasPrefix(got, id+" "+id+" ") {
			got = own
		}
		if !strings.HasPrefix(got, test.want) {
			t.Errorf("with %+v, %q runs as %q, want %q", test.rules, test.user, got, test.want)
		}
	}
}

func TestWorkdirAndCommandAreCheckedAsTheTasksAccount(t *testing.T) {
	r := newSharedRig(t)
	closed := filepath.Join(r.work, "closed")
	natstest.Must(t, os.Mkdir(closed, 0o700))
	natstest.Must(t, os.WriteFile(filepath.Join(closed, "id"), []byte("#!/bin/sh\necho hidden\n"), 0o755))
	inside, passing := r.as("user-b", "inside", "true"), r.as("user-b", "passing", "")
	inside.Needs.Workdir = closed
	r.order(inside)
	r.expectFailure("inside", events.CodeStartFailed, "is closed to user ID")
	passing.Launch.Command, passing.Launch.Env = events.Command{Args: []string{"id", "-u"}}, [][]byte{[]byte("PATH=" + closed + ":/usr/bin:/bin")}
	if got := r.run(passing); strings.Contains(got, "hidden") {
		t.Errorf("it printed %q", got)
	}
}

func TestATaskCannotReadOrSignalAnotherUsers(t *testing.T) {
	r := newSharedRig(t)
	holder := r.as("user-b", "holder", `echo "$TOKEN" >"$BERTH_SCRATCH/note"; echo $$ "$BERTH_SCRATCH" >holder; `+untilReleased)
	holder.Launch.Env = [][]byte{[]byte("TOKEN=planted")}
	r.order(holder)
	r.awaitFile("holder")
	const look = `read pid scratch <holder
grep -qs planted /proc/$pid/environ && echo environment; grep -qs planted $scratch/note && echo scratch; kill -0 $pid 2>/dev/null && echo signal; true`
	for user, want := range map[string]string{"user-b": "environment\nscratch\nsignal\n", "user-c": ""} {
		r.order(goal("holder", attempts.Watch), r.as(user, user, look))
		r.expectExit(user, 0)
		if r.printed(user) != want {
			t.Errorf("a task of %s got at %q, want %q", user, r.printed(user), want)
		}
	}
	r.release()
	r.expectExit("holder", 0)
}
