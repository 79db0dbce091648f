package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/pkg/events"
)

func TestTheLogFileHasBothStreamsOfEveryAttempt(t *testing.T) {
	home := newStack(t, 2)
	home.Exits(1, "run", "--name", "../a/b", "--retries", "1", "--log-file", "logs/%x/%j%%.out", "--command",
		`echo out $BERTH_ATTEMPT; echo err >&2; exit 1`)
	id := home.Job("../a/b").ID
	equal(t, "the file", sortedLines(home.Read("logs/.._a_b/"+id+"%.out")), []string{"err", "err", "out 1", "out 2"})
	equal(t, "the logs", home.OK("logs", id), "out 2\n")

	home.OK("wait", home.Submit("--name", "..", "--array", "7", "--nodes", "2", "--log-file", "%x/%a-%n", "--command", "echo $NODE_RANK"))
	equal(t, "the ranks' files", home.Read("_/7-0")+home.Read("_/7-1"), "0\n1\n")

	home.Under("sh", "-c", `umask 077; exec "$@"`, "sh").Exits(127, "run", "--log-file", "private", "--", "absent")
	contains(t, "a command that cannot start", home.Read("private"), "command not found")
	if info, err := os.Stat(filepath.Join(home.Work, "private")); err != nil || info.Mode() != 0o600 {
		t.Errorf("under the umask 077 the file is %v (%v)", info, err)
	}
}

func TestALogFileThatCannotBeWrittenKeepsTheCommandFromRunning(t *testing.T) {
	home := newStack(t, 1)
	for path, cause := range map[string]string{"%u": "not known", "a%": "not known", "%a": "array", "logs/": "folder", "~/a": "shell"} {
		contains(t, path, home.Exits(2, "submit", "--log-file", path, "--", "true").Stderr, cause)
	}
	contains(t, "in a container", home.Exits(2, "submit", "--log-file", "a", "--image", "a").Stderr, "on the host")
	for path, cause := range map[string]string{"fleet.yaml/a": "not a directory", "/dev/zero": "not a regular file"} {
		job := home.AwaitState(home.Submit("--log-file", path, "--", "touch", "ran"), events.Failed)
		endedAs(t, job, events.Failed, events.CodeStartFailed, 1)
		contains(t, path, job.Reason.Message, "log_file", cause)
	}
	equal(t, "it ran", home.Exists("ran"), false)
}
