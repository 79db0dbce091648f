package test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

type object = map[string]any

func TestEveryCommandHasAnExampleInItsHelp(t *testing.T) {
	home := newHome(t, 1)
	listed := regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`)
	seen := map[string]bool{}
	for paths := []string{"berth"}; len(paths) > 0; paths = paths[1:] {
		path := paths[0]
		help := home.OK(append(strings.Fields(path)[1:], "--help")...)
		_, examples, _ := strings.Cut(help, "Examples:\n")
		examples, _, _ = strings.Cut(examples, "\n\n")
		contains(t, "the examples of "+path, examples, path)
		contains(t, "the help of "+path, help, "--json")
		for _, child := range listed.FindAllStringSubmatch(help, -1) {
			seen[path+" "+child[1]] = true
			if child[1] != "help" {
				paths = append(paths, path+" "+child[1])
			}
		}
	}
	for _, name := range []string{
		"up", "serve", "agent", "env", "run", "submit", "plan", "jobs", "status", "why", "logs", "wait", "cancel",
		"gpus", "nodes", "gpu identify", "events", "secret set", "schema",
	} {
		if !seen["berth "+name] {
			t.Errorf("the help does not list %s", name)
		}
	}
}

// hasFields returns the object, so that a check can go on into it.
func hasFields(t *testing.T, what string, value any, names string) object {
	t.Helper()
	fields, _ := value.(object)
	for _, name := range strings.Fields(names) {
		if _, found := fields[name]; !found {
			t.Fatalf("%s lacks the field %s: %v", what, name, value)
		}
	}
	return fields
}

func firstOf(t *testing.T, what string, value any) any {
	t.Helper()
	list, _ := value.([]any)
	if len(list) == 0 {
		t.Fatalf("%s is no array, or is empty: %v", what, value)
	}
	return list[0]
}

func validate(t *testing.T, home *berthtest.Home, schemaName string, value any) {
	t.Helper()
	schema, err := berthtest.JSON[*jsonschema.Schema](home, "schema", schemaName).Resolve(nil)
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		t.Errorf("against the schema %s: %v\n%v", schemaName, err, value)
	}
}

func TestEveryCommandSpeaksJSON(t *testing.T) {
	const jobFields = "id name team user spec state exit_code reason submitted_at started_at finished_at attempts"
	home := newHome(t, 2)
	ready := func(p *berthtest.Process) any { return berthtest.Decode[object](t, p.Stdout())["status"] }
	equal(t, "up", ready(home.Up("--json", "--fleet", "fleet.yaml")), "ready")
	equal(t, "serve", ready(home.Serve("--json", "matcher")), "ready")
	equal(t, "agent", ready(home.Agent("--json", "--name", "more", "--fleet", home.Write("more.yaml", "nodes: [{name: more, cpu: 1, memory: 1GB}]"))), "ready")
	answer := func(args ...string) any { return berthtest.JSON[any](home, args...) }
	checkTask := func(what string, tasks any) {
		task := hasFields(t, what+"'s task", firstOf(t, what+"'s tasks", tasks), "pool rank node address gpus exit_code")
		hasFields(t, what+"'s GPU", firstOf(t, what+"'s GPUs", task["gpus"]), "id model milli")
	}

	ran := home.Exits(0, "run", "--json", "--name", "done", "--gpu", "1", "--", "echo", "hello")
	equal(t, "the job's output under run --json", ran.Stderr, "hello\n")
	for what, status := range map[string]any{
		"run": berthtest.Decode[any](t, ran.Stdout), "status": answer("status", "done"), "wait": answer("wait", "done"),
		"jobs": firstOf(t, "jobs", answer("jobs", "--all")),
	} {
		job := hasFields(t, what, status, jobFields)
		equal(t, what, []any{job["state"], job["exit_code"], job["user"]}, []any{"succeeded", 0.0, berthtest.User})
		hasFields(t, what+"'s reason", job["reason"], "code message")
		checkTask(what, hasFields(t, what+"'s attempt", firstOf(t, "attempts", job["attempts"]), "number state backend tasks")["tasks"])
	}
	validate(t, home, "status", answer("status", "done"))

	waiting := hasFields(t, "submit", answer("submit", "--name", "waiting", "--wait-for-capacity", "--gpu", "H200", "--", "true"), jobFields)
	equal(t, "a queued job", []any{waiting["state"], waiting["exit_code"], waiting["started_at"], waiting["attempts"]}, []any{"queued", nil, nil, []any{}})
	validate(t, home, "job", waiting["spec"])
	plan := hasFields(t, "plan", answer("plan", "--gpu", "H100:8", "--", "true"), "verdict start tasks reasons remedies")
	checkTask("plan", plan["tasks"])
	why := hasFields(t, "why", answer("why", "waiting"), "verdict start tasks reasons remedies")
	hasFields(t, "why's reason", firstOf(t, "why's reasons", why["reasons"]), "code message")
	validate(t, home, "plan", plan)
	validate(t, home, "plan", why)
	hasFields(t, "cancel", answer("cancel", "waiting"), jobFields)

	equal(t, "logs", hasFields(t, "logs", answer("logs", "done"), "attempt pool rank node stream")["text"], "hello\n")
	equal(t, "gpus", hasFields(t, "gpus", firstOf(t, "gpus", answer("gpus")), "id node model state")["simulated"], true)
	equal(t, "nodes", hasFields(t, "nodes", firstOf(t, "nodes", answer("nodes")), "name state gpus")["simulated"], true)
	hasFields(t, "env", answer("env"), "NATS_URL NATS_USER NATS_PASSWORD BERTH_TEAM BERTH_USER BERTH_HTTP_URL BERTH_TOKEN")
	hasFields(t, "gpu identify", answer("gpu", "identify", "T4"), "model memory_gib mig_profile shared")
	hasFields(t, "secret set", berthtest.JSON[any](home.Reading("value"), "secret", "set", "TOKEN"), "name")
	hasFields(t, "secret list", firstOf(t, "secret list", answer("secret", "list")), "name shared")
	hasFields(t, "secret remove", answer("secret", "remove", "TOKEN"), "name")
	equal(t, "no secrets", answer("secret", "list"), any([]any{}))
	hasFields(t, "events", berthtest.DecodeLines[any](t, home.OK("events", "--json"))[0], "specversion id source type data")
	for _, name := range berthtest.JSON[[]string](home, "schema", "--list") {
		fields := "$schema title"
		if name == "openapi" || name == "asyncapi" {
			fields = name + " info components"
		}
		hasFields(t, "schema "+name, answer("schema", name), fields)
	}
}

func TestRunAndWaitReturnTheTasksCode(t *testing.T) {
	home := newStack(t, 1)
	home.Write("not-executable", "")
	for name, c := range map[string]struct {
		code int
		args []string
	}{
		"success":        {0, []string{"--", "true"}},
		"failure":        {42, []string{"--command", "exit 42"}},
		"signal":         {128 + int(syscall.SIGKILL), []string{"--command", "kill -KILL $$"}},
		"not-found":      {127, []string{"--", "no-such-program"}},
		"not-executable": {126, []string{"--", "./not-executable"}},
		"no-workdir":     {125, []string{"--workdir", "missing", "--", "true"}},
	} {
		result := home.Exits(c.code, append([]string{"run", "--name", name}, c.args...)...)
		equal(t, name+" is explained", result.Stderr != "", c.code != 0)
		home.Exits(c.code, "wait", name)
		home.Exits(0, "status", name)
	}
}

func TestTheReadmesCommandLeavesNothingBehind(t *testing.T) {
	home := newHome(t, 1)
	home.Work = berthtest.Repository
	result := home.Exits(0, "run", "--local", "--fleet", "examples/fleet.yaml", "-f", "examples/gang.yaml")
	lines := sortedLines(result.Stdout)
	if len(lines) != 2 {
		t.Fatalf("want a line from each rank, got %s", result)
	}
	contains(t, "rank 0", lines[0], "[0] rank 0 of 2 on h100-", "0,1,2,3,4,5,6,7")
	contains(t, "rank 1", lines[1], "[1] rank 1 of 2 on h100-")
	equal(t, "standard error", result.Stderr, "")
	nothingIsLeft(t, home)
}

func nothingIsLeft(t *testing.T, home *berthtest.Home) {
	t.Helper()
	if entries, err := os.ReadDir(home.Temp); err != nil || len(entries) > 0 || home.Exists(home.Path) {
		t.Errorf("left in TMPDIR: %v (%v); BERTH_HOME was made: %t", entries, err, home.Exists(home.Path))
	}
	berthtest.Await(t, "the supervisors to end", func() bool { return len(home.Leftovers()) == 0 })
}

func TestRunLocalOnThisMachine(t *testing.T) {
	// What names a real stack must not reach a throwaway one.
	home := newHome(t, 1).With("NATS_USER=other", "NATS_PASSWORD=other", "BERTH_TEAM=team-b", "HF_TOKEN=from-the-shell")
	equal(t, "output", home.Exits(3, "run", "--local", "--clean-env", "--secret", "HF_TOKEN", "--command", "echo $HF_TOKEN; exit 3").Stdout, "from-the-shell\n")
	contains(t, "a missing secret", home.Exits(125, "run", "--local", "--secret", "ABSENT", "--", "true").Stderr, "ABSENT")
	contains(t, "too much", home.Exits(125, "run", "--local", "--gpu", "H100:64", "--", "true").Stderr, "never fits")
	nothingIsLeft(t, home)
}

func TestASignalClearsRunLocalAway(t *testing.T) {
	home := newHome(t, 1)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		run := home.Start("run", "--local", "--fleet", "fleet.yaml", "--command", saveNumber("$$", signal.String()[:4])+"; exec sleep 600")
		task := awaitNumber(t, home, signal.String()[:4])
		equal(t, signal.String(), run.Kill(signal).Code, 125)
		equal(t, "the task lives", berthtest.Alive(task), false)
		nothingIsLeft(t, home)
	}
}

func TestEveryExampleWorks(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--fleet", berthtest.Example("fleet.yaml"), "--config", berthtest.Example("config.yaml"))
	files, err := filepath.Glob(berthtest.Example("*.*"))
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range files {
		switch name := filepath.Base(path); {
		case name == "fleet.yaml" || name == "config.yaml":
		case strings.HasSuffix(name, "-event.json"):
			verdict := dial(t, home).request(nil, json.RawMessage(home.Read(path)))
			equal(t, name, verdict.Type(), events.TypeJobAccepted)
			contains(t, name, home.OK("logs", "--follow", verdict.Subject), "l4-gpu")
		case filepath.Ext(name) == ".yaml":
			contains(t, name, home.OK("run", "-f", path), "[0] rank 0")
		}
	}
	equal(t, "the examples that ran", len(berthtest.JSON[[]events.Job](home, "jobs", "--all")) >= 3, true)
}

func TestOneHomeHoldsOneStack(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	contains(t, "a second up", home.Exits(1, "up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0").Stderr, "another berth up")
	taken := strings.TrimPrefix(home.Config().NATSURL, "nats://")
	contains(t, "a port in use", berthtest.New(t).Exits(1, "up", "--listen", taken, "--http", "127.0.0.1:0").Stderr, "in use", "--listen")

	// What berth env prints is all that another shell needs.
	elsewhere := berthtest.New(t).Under("bash", "-c", home.OK("env")+`exec "$@"`, "bash")
	equal(t, "a job from elsewhere", elsewhere.OK("run", "--", "echo", "hello"), "hello\n")

	stopped := up.Kill(syscall.SIGTERM)
	equal(t, "a clean stop", stopped.Code, 0)
	lacks(t, "its log", stopped.Stderr, "level=WARN", "level=ERROR", "berth:")
	contains(t, "a stopped stack", home.Exits(1, "jobs").Stderr, "is berth up running?")
}
