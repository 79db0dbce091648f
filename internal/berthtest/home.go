package berthtest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/agent"
	"github.com/berth/berth/pkg/client"
)

// User is the first user of every stack that a Home starts.
const User = "user-a"

// SharedAccount is a line of settings that lets members run jobs when the tests do not run as root.
const SharedAccount = "hosts: {share_with: [user-b, user-c, user-d]}\n"

// Home is one user's place on one machine: a BERTH_HOME, a working folder and an environment.
type Home struct {
	// Path is BERTH_HOME. It does not exist until berth or the test makes it.
	Path string
	// Work is the folder in which commands run.
	Work string
	// Temp is TMPDIR.
	Temp string
	// Env is the whole environment of commands.
	Env []string

	t      testing.TB
	root   string
	binary string
	prefix []string
	stdin  string
	// withoutRoot says that commands run as nobody.
	withoutRoot bool
}

// New returns a home that knows no stack. For a second machine or user, make another and
// give it the first one's Credentials.
func New(t testing.TB) *Home {
	t.Helper()
	if Binary == "" {
		t.Fatal("call berthtest.Main from TestMain")
	}
	// The test cache notes what a test lists, and main is the one package that cannot be imported.
	if _, err := os.ReadDir(filepath.Join(Repository, "cmd", "berth")); err != nil {
		t.Fatal(err)
	}
	// Unlike t.TempDir, this has no odd characters from the test's name.
	root, err := os.MkdirTemp("", "berth-test-")
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		t.Fatal(err)
	}
	h := &Home{
		t:    t,
		root: root,
		Path: filepath.Join(root, "home"),
		Work: filepath.Join(root, "work"),
		Temp: filepath.Join(root, "tmp"),
	}
	h.binary = Binary
	t.Cleanup(h.remove)
	// Under root, the tasks of any user but the first run as another account.
	if err := errors.Join(os.Mkdir(h.Temp, 0o700), os.Mkdir(h.Work, 0o700), os.Chmod(h.Work, 0o777),
		os.Chmod(root, 0o711)); err != nil {
		t.Fatal(err)
	}
	h.Env = []string{
		"PATH=" + filepath.Dir(Binary) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + root, "USER=" + User, "TMPDIR=" + h.Temp, "BERTH_HOME=" + h.Path,
		// A test reaches no Docker but one that it has started.
		"DOCKER_HOST=unix://" + filepath.Join(root, "no-docker.sock"), "DOCKER_CONFIG=" + filepath.Join(root, "docker"),
		"GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(root, "race"),
	}
	return h
}

func (h *Home) remove() {
	h.endLeftovers()
	h.removeTaskRemains()
	reports, _ := filepath.Glob(filepath.Join(h.root, "race.*")) // the pattern is valid
	for _, path := range reports {
		report, _ := os.ReadFile(path) // that it exists is the failure
		h.t.Errorf("a berth process had a data race:\n%s", report)
	}
	if err := agent.RemoveTree(h.root); err != nil {
		h.t.Error(err)
	}
}

// With returns the same home with more NAME=VALUE entries in its environment.
func (h *Home) With(entries ...string) *Home {
	changed := *h
	changed.Env = slices.Concat(h.Env, entries)
	return &changed
}

// Under returns the same home with a prefix for commands, such as ip netns exec NAME. The
// prefix must exec its command, or signals will not reach it.
func (h *Home) Under(prefix ...string) *Home {
	changed := *h
	changed.prefix = prefix
	return &changed
}

// WithoutRoot returns the same home with commands that do not run as root, whoever runs the test.
func (h *Home) WithoutRoot() *Home {
	h.t.Helper()
	if os.Geteuid() != 0 {
		return h
	}
	if err := os.Chmod(filepath.Dir(Binary), 0o755); err != nil {
		h.t.Fatal(err)
	}
	changed := h.Under("setpriv", "--reuid", nobody, "--regid", nobody, "--clear-groups", "--pdeathsig", "keep")
	changed.withoutRoot = true
	changed.giveAway()
	return changed
}

const nobody = "65534"

// giveAway makes what the test has written the commands' own.
func (h *Home) giveAway() {
	if h.withoutRoot {
		_ = exec.Command("chown", "-R", nobody, h.root).
			Run()
		// a file may go meanwhile; a command tells of any other trouble
	}
}

// Using returns the same home with another berth binary for commands, such as an earlier release's.
func (h *Home) Using(binary string) *Home {
	changed := *h
	changed.binary = binary
	return &changed
}

// Reading returns the same home with a standard input for commands.
func (h *Home) Reading(stdin string) *Home {
	changed := *h
	changed.stdin = stdin
	return &changed
}

// For returns the same home for a subtest, which gets the failures and ends what it starts.
func (h *Home) For(t testing.TB) *Home {
	changed := *h
	changed.t = t
	return &changed
}

// Getenv looks a variable up in Env.
func (h *Home) Getenv(name string) string {
	for _, entry := range slices.Backward(h.Env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

func (h *Home) resolve(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(h.Work, name)
}

// Write writes a file and returns its path. Here and below, a relative name is in Work.
func (h *Home) Write(name, content string) string {
	h.t.Helper()
	path := h.resolve(name)
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = os.WriteFile(path, []byte(content), 0o600)
	}
	if err != nil {
		h.t.Fatal(err)
	}
	h.giveAway()
	return path
}

// Settings writes the settings file that long-running commands read at their start.
func (h *Home) Settings(content string) {
	h.t.Helper()
	h.Write(filepath.Join(h.Path, "config.yaml"), content)
}

// Read returns a file's content, or nothing if it does not exist.
func (h *Home) Read(name string) string {
	h.t.Helper()
	content, err := os.ReadFile(h.resolve(name))
	if err != nil && !os.IsNotExist(err) {
		h.t.Fatal(err)
	}
	return string(content)
}

// Exists reports whether a file or a folder does.
func (h *Home) Exists(name string) bool {
	_, err := os.Lstat(h.resolve(name))
	return err == nil
}

// Credentials returns what berth env prints, as entries for With.
func (h *Home) Credentials() []string {
	h.t.Helper()
	var entries []string
	for name, value := range JSON[map[string]string](h, "env") {
		entries = append(entries, name+"="+value)
	}
	return entries
}

// Config says how commands in this home reach their stack.
func (h *Home) Config() client.Config {
	h.t.Helper()
	config, err := client.LoadConfig(h.Getenv)
	if err != nil {
		h.t.Fatal(err)
	}
	return config
}

// Client connects to the home's stack for the rest of the test.
func (h *Home) Client() *client.Client {
	h.t.Helper()
	berth, err := client.Connect(h.Config())
	if err != nil {
		h.t.Fatal(err)
	}
	h.t.Cleanup(berth.Close)
	return berth
}
