package newbackend

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/cli"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/pkg/events"
)

// TestMain makes the test's own binary a berth with one more kind.
func TestMain(m *testing.M) {
	stack.Kinds = append(stack.Kinds, echoKind) // this stands for the one line in stack.Kinds

	if os.Getenv("RUN_AS_BERTH") != "" {
		system := console.System{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Environ: os.Environ()}
		os.Exit(cli.Main(context.Background(), os.Args[1:], system))
	}
	self, err := os.Executable()
	if err != nil {
		panic(err)
	}
	berthtest.Binary = self
	berthtest.Repository = "../.."
	m.Run()
}

func TestAKindNeedsOnlyItsPackageAndOneLine(t *testing.T) {
	home := berthtest.New(t).With("RUN_AS_BERTH=1")
	expect := func(want string, args ...string) {
		t.Helper()
		if result := home.Run(args...); !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("want %q from %v", want, result)
		}
	}

	expect("what each task prints", "schema", "settings")
	home.Settings("backends:\n- {name: toy, kind: echo}\nvolumes: {data: {toy: {path: /data}}}")
	expect("config.yaml:2: backends[0].greeting: there is nothing to print", "doctor")
	expect("config.yaml:3: volumes.data.toy: echo has no storage", "doctor")
	home.Settings("backends: [{name: lab, kind: kubernetes, greeting: hello}]")
	expect("this is for a backend of kind echo, not kubernetes", "doctor")

	home.Settings("backends: [{name: toy, kind: echo, greeting: hello}]")
	expect("it says hello", "doctor")
	expect("print: hello", "render", "echo", "--image", "any")

	home.Up("--without", "agent")
	expect("echo cannot be quiet", "submit", "--image", "any", "--env", "QUIET=1", "--backend", "toy")
	expect("echo cannot be quiet", "submit", "--image", "any", "--env", "QUIET=1")
	job := home.Submit("--image", "any")
	home.AwaitState(job, events.Succeeded)
	expect("hello", "logs", job)
}
