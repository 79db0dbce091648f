package test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// noise is so many bytes that no flow control's window holds them.
func noise(megabytes int) string {
	data := make([]byte, megabytes<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func digestOf(text string) string { return fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(text))) }

func TestExecRunsInsideATask(t *testing.T) {
	home := newHome(t, 2)
	up := home.Up("--fleet", "fleet.yaml")
	home.Reading("hunter2-secret").OK("secret", "set", "TOKEN")
	id := home.Submit("--name", "lab", "--nodes", "2", "--gpu", "2", "--secret", "TOKEN", "--command", untilFile("release"))
	const describe = `echo $NODE_RANK $CUDA_VISIBLE_DEVICES $TOKEN $PWD "$1"; echo aside >&2; exit 7`
	expectInside := func() {
		t.Helper()
		result := home.Exits(7, "exec", "lab", "--rank", "1", "--", "sh", "-c", describe, "sh", "a $b 'c'")
		equal(t, "the output", result.Stdout, "1 0,1 hunter2-secret "+home.Work+" a $b 'c'\n")
		contains(t, "standard error", result.Stderr, "aside\n")
	}
	expectInside()
	fact := home.Facts("--type", "session.opened")[0].Data.(*events.SessionOpened)
	equal(t, "the fact", []string{fact.Job, fact.By, fact.Purpose}, []string{id, berthtest.User, "exec"})

	data := noise(12)
	equal(t, "what has gone there and back", digestOf(home.Reading(data).OK("exec", "lab", "-i", "--", "cat")), digestOf(data))
	equal(t, "a shell's output", home.Reading("echo $NNODES").OK("exec", "lab"), "2\n")
	contains(t, "a missing command", home.Exits(127, "exec", "lab", "--", "nosuch").Stderr, "nosuch: command not found")
	contains(t, "a missing rank", home.Exits(125, "exec", "lab", "--rank", "2", "--", "true").Stderr, "no rank 2")

	sleep := func(name string) (*berthtest.Process, int) {
		process := home.Start("exec", "lab", "--", "sh", "-c", saveNumber("$$", name)+"; echo in; exec sleep 600")
		process.AwaitOutput("in")
		return process, awaitNumber(t, home, name)
	}
	terminated, _ := sleep("terminated")
	equal(t, "the code after SIGTERM", terminated.Kill(syscall.SIGTERM).Code, 143)

	cutOff, pid := sleep("cut-off")
	up.Kill(syscall.SIGKILL)
	equal(t, "the code of a lost session", cutOff.Wait().Code, 125)
	awaitDeath(t, pid)
	home.Up("--fleet", "fleet.yaml")
	expectInside()

	home.OK("exec", "lab", "--", "sh", "-c", "setsid sleep 600 >/dev/null 2>&1 & "+saveNumber("$!", "detached"))
	last, _ := sleep("last")
	home.Write("release", "")
	equal(t, "the code when the task ends", last.Wait().Code, 129)
	awaitDeath(t, awaitNumber(t, home, "detached"))
	home.OK("wait", id)
	endedAs(t, home.Job(id), events.Succeeded, home.Job(id).Reason.Code, 1)
	contains(t, "an ended job", home.Exits(125, "exec", id, "--", "true").Stderr, "already ended")
}

func TestASignalForTheJobSparesItsSessions(t *testing.T) {
	home := newStack(t, 1)
	id := home.Submit("--command", noting)
	home.AwaitFile("ready-0")
	guest := home.Start("exec", id, "--", "bash", "-c", "trap 'echo got it' USR1; echo in; "+untilFile("leave"))
	guest.AwaitOutput("in")
	home.OK("signal", id, "USR1")
	awaitNotes(t, home, "notes-0", "USR1")
	home.Write("leave", "")
	equal(t, "the session's output", guest.Wait().Stdout, "in\n")
}

func TestOnlyAJobsUserAndAdminsEnterIt(t *testing.T) {
	admin, owner := newTeams(t)
	teammate := logIn(t, changeUser(t, admin, "add", "user-c", "--team", "team-b"))
	id := owner.Submit("--command", "id -u; cat /proc/self/cgroup; echo end; sleep 600")
	berthtest.Await(t, "the job's output", func() bool { return strings.HasSuffix(owner.OK("logs", id), "end\n") })
	for _, home := range []*berthtest.Home{owner, admin} {
		inside := home.OK("exec", id, "--", "sh", "-c", "id -u; cat /proc/self/cgroup; echo end")
		equal(t, "the account and the cgroup", inside, owner.OK("logs", id))
	}
	contains(t, "a teammate's refusal", teammate.Exits(125, "exec", id, "--", "true").Stderr, "only the user who submitted")

	open := owner.Start("exec", id, "--", "sh", "-c", "echo $$; exec sleep 600")
	open.AwaitOutput("\n")
	pid, err := strconv.Atoi(strings.TrimSpace(open.Stdout()))
	natstest.Must(t, err)
	changeUser(t, admin, "remove", "user-b")
	equal(t, "the code after the removal", open.Wait().Code, 125)
	awaitDeath(t, pid)
	newcomer := logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))
	contains(t, "a newcomer's refusal", newcomer.Exits(125, "exec", id, "--", "true").Stderr, "only the user who submitted")
}

// keyboard is a terminal at which a command runs.
type keyboard struct {
	*os.File
	t       *testing.T
	screen  *bufio.Reader
	process *berthtest.Process
}

func atKeyboard(t *testing.T, home *berthtest.Home, command string) *keyboard {
	terminal, device := openTerminal(t)
	k := &keyboard{File: terminal, t: t, screen: bufio.NewReader(terminal)}
	k.resize(100, 30)
	k.process = home.Under("setsid", "--wait", "bash", "-c", "exec "+command+" <>"+device+" >&0 2>&0").Start()
	giveUp := time.AfterFunc(30*time.Second, func() { k.process.Signal(syscall.SIGKILL) })
	t.Cleanup(func() { giveUp.Stop() })
	return k
}

func (k *keyboard) resize(columns, rows uint16) {
	natstest.Must(k.t, unix.IoctlSetWinsize(int(k.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: columns, Row: rows}))
}

// expect types some keys, and reads on until a text has been shown.
func (k *keyboard) expect(keys, text string) {
	k.t.Helper()
	_, err := k.WriteString(keys)
	var shown []byte
	for err == nil && !strings.HasSuffix(string(shown), text) {
		var next byte
		next, err = k.screen.ReadByte()
		shown = append(shown, next)
	}
	if err != nil {
		k.t.Fatalf("%q was not shown: %v\n%s", text, err, shown)
	}
}

func TestATerminalHasItsSizeKeysAndExitCode(t *testing.T) {
	home := newStack(t, 1)
	home.Submit("--name", "lab", "--", "sleep", "600")
	for _, command := range []string{"berth exec lab -it", "berth run -it"} {
		k := atKeyboard(t, home, command+" -- env 'PS1=ready>' sh")
		k.expect("", "ready>")
		k.expect("stty size\n", "30 100")
		k.resize(120, 40)
		k.expect(`until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; echo re""sized`+"\n", "resized")
		k.expect(`sh -c 'echo as""leep; exec sleep 600'`+"\n", "asleep")
		k.expect("\x03", "ready>")
		k.expect("echo code $?\n", "code 130")
		k.expect(`echo by""e; exit 5`+"\n", "bye")
		equal(t, "the code of "+command, k.process.Wait().Code, 5)
	}
}

func TestRunPassesStandardInputToRankZero(t *testing.T) {
	home := newStack(t, 2)
	data := noise(24)
	equal(t, "the digest", home.Reading(data).OK("run", "--", "sha256sum"), digestOf(data))
	equal(t, "a gang's counts", sortedLines(home.Reading("abc").OK("run", "--nodes", "2", "--", "wc", "-c")), []string{"[0] 3", "[1] 0"})
	equal(t, "the count with -n", home.Reading("abc").OK("run", "-n", "--", "wc", "-c"), "0\n")
	equal(t, "the output of a throwaway stack", home.Reading("echo 1").OK("run", "--local", "--fleet", "fleet.yaml", "--", "sh"), "1\n")
	equal(t, "an endless input", bash(home, "berth run -- head -n 1 < <(yes)"), "y\n")
	equal(t, "an idle pipe", bash(home, "mkfifo idle; berth run -- echo done <>idle"), "done\n")
	equal(t, "a late input", bash(home, "{ "+untilFile("began")+"; echo late; } | berth run --command 'touch began; cat'"), "late\n")

	const failsOnce = "sha256sum; [ $BERTH_ATTEMPT = 2 ]"
	equal(t, "both attempts' digests", home.Reading("abc").OK("run", "--retries", "1", "--command", failsOnce), strings.Repeat(digestOf("abc"), 2))
	tooLong := home.Reading(data).Exits(125, "run", "--retries", "1", "--command", failsOnce)
	contains(t, "an input too long to repeat", tooLong.Stderr, "cannot be passed on again")
	equal(t, "the digests of that", tooLong.Stdout, digestOf(data))

	id := home.Submit("-f", home.Write("job.yaml", "{stdin: true, command: cat}"))
	equal(t, "the output for one who attaches", home.Reading("attached").OK("attach", id), "attached")
}

// echoServer answers a first line on a port with its attempt. Perl is on every Debian, as bash is.
const echoServer = `exec perl -MIO::Socket::INET -e '
$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ENV{BERTH_PORT_WEB}", Listen => 9, ReuseAddr => 1) or die;
while ($peer = $server->accept) { print $peer "$ENV{BERTH_ATTEMPT} ", <$peer>; close $peer }'`

func TestAForwardAndAnInputOutlastARestart(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	id := home.Submit("--ports", "web", "--command", echoServer)
	port := home.AwaitState(id, events.Running).Attempts[0].Tasks[0].Ports["web"]
	contains(t, "the status", home.OK("status", id), fmt.Sprint("ports on node-1: web=", port))
	contains(t, "a port in use", home.Exits(125, "run", "--ports", fmt.Sprint(port), "--", "true").Stderr, "is in use")
	contains(t, "a bad name", home.Exits(2, "submit", "--ports", "a b", "--", "true").Stderr, "neither a number")
	contains(t, "an unknown name", home.Exits(2, "forward", id, "wbe").Stderr, "has no port")

	forward := home.Start("forward", id, "web")
	forward.AwaitOutput("leads to")
	expectAnswer := func(want string) {
		t.Helper()
		berthtest.Await(t, "the answer "+want, func() bool {
			conn, err := net.Dial("tcp", strings.Fields(forward.Stdout())[0])
			natstest.Must(t, err)
			defer func() { _ = conn.Close() }()
			_, _ = io.WriteString(conn, "hello")
			_ = conn.(*net.TCPConn).CloseWrite()
			answer, _ := io.ReadAll(conn) // the server may not listen yet
			return string(answer) == want
		})
	}
	expectAnswer("1 hello")

	data := noise(12)
	run := home.Reading(data).Start("run", "--command", "{ head -c 100000; touch began; "+untilFile("release")+"; cat; } | sha256sum")
	home.AwaitFile("began")
	up.Kill(syscall.SIGKILL)
	home.Up("--fleet", "fleet.yaml")
	expectAnswer("1 hello")
	home.Write("release", "")
	equal(t, "the digest of the input", run.Wait().Stdout, digestOf(data))

	home.OK("requeue", id)
	expectAnswer("2 hello")
	home.OK("cancel", id)
	equal(t, "the forward's code", forward.Wait().Code, 0)
}

func TestCopyingWithARunningJob(t *testing.T) {
	home := newStack(t, 1)
	data := noise(6)
	home.Write("remote/keep", "")
	home.Write("tree/-a b/模型", data)
	bash(home, "mkdir tree/empty; ln -s ../elsewhere tree/link; echo >tree/tool; chmod 755 tree/tool")
	home.Submit("--name", "lab", "--workdir", home.Work+"/remote", "--", "sleep", "600")
	home.OK("cp", "tree", "lab:")
	home.Write("tree/added", "later")
	home.OK("cp", "tree", "lab:")
	home.OK("cp", "tree/added", "lab:new/folder/")
	home.OK("cp", "lab:tree", "back")
	home.OK("cp", "lab:tree/", "again/")
	home.OK("cp", "lab:new/folder/added", ".")
	bash(home, `set -e; for copy in remote/tree back again/tree; do diff -r --no-dereference tree $copy; test -x $copy/tool; done`)
	equal(t, "a single file", home.Read("added"), "later")
	contains(t, "a missing file", home.Exits(1, "cp", "lab:nosuch", ".").Stderr, "nosuch")
	contains(t, "a file onto a folder", home.Exits(1, "cp", "tree", "lab:keep").Stderr, "keep")
	equal(t, "what is left over", bash(home, "find . -name '.berth-cp*'"), "")
}
