//go:build e2e

package install

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// machine is a root folder of the test's own, for dpkg.
type machine struct {
	t    *testing.T
	home *berthtest.Home
	root string
}

func (m machine) path(path string) string { return filepath.Join(m.root, path) }

// dpkg runs the package's scripts with DPKG_ROOT, by which they leave this machine alone.
func (m machine) dpkg(args ...string) string {
	m.t.Helper()
	return run(m.t, m.root, nil, "dpkg", append([]string{"--root", m.root, "--log", m.path("dpkg.log"), "--force-script-chrootless", "--force-depends"}, args...)...)
}

// unit returns the settings of a unit, with their paths under the root.
func (m machine) unit(name string) map[string]string {
	settings, paths := map[string]string{}, regexp.MustCompile(`/(usr|etc|var)/`)
	for line := range strings.Lines(m.home.Read(m.path("/usr/lib/systemd/system/" + name))) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[key] = paths.ReplaceAllString(value, m.root+"$0")
	}
	return settings
}

// environment is that of a unit, as systemd would put it together.
func (m machine) environment(unit map[string]string) *berthtest.Home {
	entries := strings.Fields(unit["Environment"])
	for line := range strings.Lines(m.home.Read(strings.TrimPrefix(unit["EnvironmentFile"], "-"))) {
		if line[0] != '#' {
			entries = append(entries, strings.TrimSpace(line))
		}
	}
	return m.home.With(entries...)
}

// start stands in for systemd: it makes the state folder, and runs the unit's own line as the unit's user.
func (m machine) start(name string) *berthtest.Process {
	m.t.Helper()
	unit, uid, gid := m.unit(name), "0", "0"
	if unit["User"] != "" {
		account := regexp.MustCompile(`(?m)^` + unit["User"] + `:x:(\d+):(\d+):`).FindStringSubmatch(m.home.Read(m.path("/etc/passwd")))
		if account == nil {
			m.t.Fatalf("the package has not made the account %s", unit["User"])
		}
		uid, gid = account[1], account[2]
	}
	run(m.t, m.root, nil, "install", "-d", "-o", uid, "-g", gid, "-m", unit["StateDirectoryMode"], "var/lib/"+unit["StateDirectory"])
	asUser := []string{"setpriv", "--reuid", uid, "--regid", gid, "--clear-groups", "--pdeathsig", "keep"}
	return m.environment(unit).Under(append(asUser, "sh", "-c", "exec "+unit["ExecStart"])...).Start().AwaitReady()
}

func (m machine) setFlags(file, flags string) {
	m.home.Write(m.path(file), m.home.Read(m.path(file))+"BERTH_FLAGS="+flags+"\n")
}

func tryPackage(t *testing.T, deb string) {
	home := berthtest.New(t)
	m := machine{t, home, filepath.Join(home.Work, "root")}
	run(t, home.Work, nil, "install", "-d", m.path("/var/lib/dpkg"))
	m.dpkg("--install", deb)
	expect(t, m.dpkg("--listfiles", "berth"), "/usr/share/doc/berth/copyright")
	t.Run("units", m.verifyUnits)

	// The steps of docs/operating/install.md.
	binary := m.path("/usr/bin/berth")
	m.setFlags("/etc/berth/server.env", "--listen 127.0.0.1:0 --http 127.0.0.1:0")
	server, operator := m.start("berth.service"), using(m.environment(m.unit("berth.service")), binary)
	type issued struct{ Token string }
	m.setFlags("/etc/berth/agent.env", "--name gpu-7 --join "+berthtest.JSON[issued](operator, "user", "add", "--agent", "gpu-7").Token)
	agent, user := m.start("berth-agent.service"), using(home, binary)
	user.OK("login", berthtest.JSON[issued](operator, "user", "add", "user-b", "--admin").Token)
	id := user.Submit("--name", "long-run", "--command", `until [ -e release ]; do sleep 0.05; done; [ $(id -u) != 0 ] && touch "$BERTH_SCRATCH/file" && echo "on $BERTH_NODE"`)
	user.AwaitState(id, events.Running)

	// An upgrade keeps the settings, and restarts both. KillMode=process signals the main process alone.
	m.dpkg("--install", deb)
	server.Kill(syscall.SIGTERM)
	server = m.start("berth.service")
	agent.Kill(syscall.SIGTERM)
	agent = m.start("berth-agent.service")
	home.Write("release", "")
	user.OK("wait", id)
	if user.OK("logs", id) != "on gpu-7\n" || len(user.Job(id).Attempts) != 1 {
		t.Errorf("the job has not run through the restarts:\n%s", user.OK("status", id))
	}
	t.Run("completions", m.tryShells)

	agent.Kill(syscall.SIGTERM)
	server.Kill(syscall.SIGTERM)
	expect(t, m.dpkg("--purge", "berth"), "the data in /var/lib/berth is kept")
	if home.Exists(binary) || home.Exists(m.path("/etc/berth")) || !home.Exists(m.path("/var/lib/berth/nats")) || !home.Exists(m.path("/var/lib/berth-agent/agents")) {
		t.Errorf("a purge has left:\n%s", run(t, m.root, nil, "find", ".", "-maxdepth", "4"))
	}
}

func (m machine) verifyUnits(t *testing.T) {
	// The one target that systemd insists on finding in the root.
	m.home.Write(m.path("/etc/systemd/system/sysinit.target"), "[Unit]\n")
	printed := run(t, m.root, nil, "systemd-analyze", "verify", "--man=no", "--root", m.root, "berth.service", "berth-agent.service")
	tooNew := func(line string) bool { return strings.Contains(line, "'DelegateSubgroup'") } // before systemd 254
	if complaints := slices.DeleteFunc(slices.Collect(strings.Lines(printed)), tooNew); len(complaints) > 0 {
		t.Errorf("systemd-analyze says:\n%s", printed)
	}
	if agent := m.unit("berth-agent.service"); agent["KillMode"] != "process" || agent["Delegate"] != "yes" {
		t.Errorf("systemd would end the agent's tasks, or keep their cgroups from it: %v", agent)
	}
}

// tryShells has each shell complete a job's name, with the script at the place where it looks for one.
func (m machine) tryShells(t *testing.T) {
	share := m.path("/usr/share")
	home := m.home.For(t).With("PATH="+m.path("/usr/bin")+":"+os.Getenv("PATH"), "XDG_DATA_DIRS="+share, "SHARE="+share)
	for _, shell := range [][]string{
		{"bash", "-c", `. /usr/share/bash-completion/bash_completion; _completion_loader berth
			COMP_WORDS=(berth logs long-) COMP_CWORD=2 COMP_LINE='berth logs long-' COMP_POINT=16; __start_berth berth long- logs; echo "${COMPREPLY[@]}"`},
		{"fish", "-c", `complete -C 'berth logs long-'`},
		// zsh completes only on a terminal. The typed line ends up as the arguments of echo.
		{"zsh", "-f", "-c", `zmodload zsh/zpty; zpty shell zsh -f -i
			zpty -w shell 'fpath=($SHARE/zsh/vendor-completions $fpath); autoload compinit; compinit -u -D; bindkey -e; echo set-$((1+1))'
			zpty -r shell text '*set-2*'
			zpty -w shell $'berth logs long-\t\C-aecho done-$((1+1)) '
			zpty -r shell text '*done-2*'; zpty -r shell rest; print -r -- "$text$rest"; zpty -d shell`},
	} {
		// A completion gives up on a slow answer.
		berthtest.Await(t, shell[0]+" to complete the name", func() bool { return strings.Contains(home.Under(shell...).OK(), "long-run") })
	}
}
