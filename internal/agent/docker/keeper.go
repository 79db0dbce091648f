package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/internal/agent/signals"
	"github.com/berth/berth/pkg/events"
)

// Command is the hidden first argument that makes the berth binary a keeper.
const Command = "keep-container"

// RetryPause is the time between two tries at a daemon that does not answer.
const RetryPause = 250 * time.Millisecond

// BeginGrace has a keeper start its container's grace period ahead of SIGTERM.
const BeginGrace = syscall.SIGUSR1

// stopStepTimeout keeps a container that is too busy to list its processes from holding up its stop.
const stopStepTimeout = 10 * time.Second

// exitLost is the exit code that Docker gives a container of which it has lost track.
const exitLost = 255

// KeeperArgs are the arguments of a keeper for a container that has been created. It leaves its Result in dir.
func (c *Client) KeeperArgs(name, dir string, grace time.Duration) []string {
	return []string{Command, c.address, name, dir, grace.String()}
}

// Main is the keeper process. It starts a container at most once, prints its output, stops it
// on SIGTERM, and exits as it does. It waits for a daemon that is away, however long.
func Main(args []string) int {
	// The name would be "exe". Without "berth" in it, `pkill berth` spares tasks.
	_ = os.WriteFile("/proc/self/comm", []byte(Command), 0)
	grace, err := time.ParseDuration(strings.Join(args[min(3, len(args)):], " "))
	if err != nil {
		fmt.Fprintf(os.Stderr, "berth %s is for berth's own use: an agent starts one for each container\n", Command)
		return 2
	}
	k := &keeper{client: NewClient(args[0]), name: args[1], stdout: relay{to: os.Stdout}, stderr: relay{to: os.Stderr}}
	terminated, warned := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	signal.Notify(warned, BeginGrace)
	go func() {
		<-terminated
		k.stopping.Store(true)
		k.terminate()
		k.killAfter(grace)
	}()
	go func() {
		<-warned
		k.stopping.Store(true)
		k.killAfter(grace)
	}()
	var result Result
	store, err := reserveResult(args[2])
	if err == nil {
		// If the supervisor sent the signal, it knows why, and its word counts.
		result = k.keep(context.Background())
		if k.stopping.Load() {
			result.Failure, result.Detail = events.CodeTaskLost, "the process that kept its container got SIGTERM, and stopped it"
		}
		err = store(result)
	}
	if err != nil {
		k.note("the container's result cannot be stored: %v", err)
		return 1
	}
	return result.exitCode
}

type keeper struct {
	client         *Client
	name           string
	stdout, stderr relay
	stopping       atomic.Bool

	mayRun bool // a start has been sent
	away   bool // the daemon has been away since it last answered, and the output says so
}

// state is what the daemon knows of a container.
type state struct {
	ID    string
	State struct {
		Status    string
		Running   bool
		OOMKilled bool
		ExitCode  int
	}
}

func (k *keeper) note(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "berth: "+format+"\n", args...)
}

func (k *keeper) inspect(ctx context.Context) (found state, err error) {
	err = k.client.call(ctx, onContainer(http.MethodGet, k.name, "/json", nil), &found)
	return found, err
}

func (k *keeper) keep(ctx context.Context) Result {
	for ; ; time.Sleep(RetryPause) {
		if k.stopping.Load() && !k.mayRun {
			return Result{Unstarted: true}
		}
		found, err := k.inspect(ctx)
		if hasStatus(err, http.StatusNotFound) {
			return Result{Failure: events.CodeTaskLost, Detail: "its container was removed from outside berth", Unstarted: !k.mayRun}
		}
		if err == nil {
			var result Result
			result, err = k.follow(ctx, found.ID)
			if err == nil {
				return result
			}
		}
		if !k.away {
			k.note("%v; waiting for it", err)
		}
		k.away = true
	}
}

// follow sees the container to its end, unless the daemon goes away first.
func (k *keeper) follow(ctx context.Context, id string) (Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The events come first, so that none can fall between them and the state.
	happenings, err := k.client.open(ctx, request{method: http.MethodGet, path: "/events", query: url.Values{"since": {"1"}, "filters": {filter("container", id)}}})
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = happenings.Close() }()
	found, err := k.inspect(ctx)
	if err != nil {
		return Result{}, err
	}
	fresh := found.State.Status == "created"
	if !fresh && !found.State.Running {
		return k.endedUnseen(ctx, found)
	}

	// Attaching gives the very bytes, at once. The log holds a line back until it ends.
	source := k.log(true)
	if fresh {
		source = onContainer(http.MethodPost, k.name, "/attach", url.Values{"stream": {"1"}, "stdout": {"1"}, "stderr": {"1"}})
	}
	copying, stopCopying := context.WithCancel(ctx)
	defer stopCopying()
	copied, err := k.startCopying(copying, source)
	if err != nil {
		return Result{}, err
	}
	defer func() { stopCopying(); _ = copied() }() // the relays serve one source at a time
	k.away = false
	if fresh {
		k.mayRun = true
		if err := k.client.call(ctx, onContainer(http.MethodPost, k.name, "/start", nil), nil); errors.Is(err, ErrUnreachable) {
			return Result{}, err
		} else if err != nil {
			return refusedStart(err), nil
		}
	}
	result, err := k.awaitDeath(json.NewDecoder(happenings))
	if err != nil {
		return Result{}, k.client.unreachable(err)
	}
	if !fresh {
		stopCopying() // to follow the log is to risk its last lines
	}
	if err := copied(); !fresh || err != nil {
		k.catchUp(ctx)
	}
	// The kernel's word on memory can come after the death. A daemon that is gone by now has no more to say.
	if found, err := k.inspect(ctx); err == nil && found.State.OOMKilled && result.Failure == "" && result.exitCode != 0 {
		result.Failure = events.CodeOutOfMemory
	}
	return result, nil
}

// refusedStart tells trouble with a node's GPUs, which another node may not have, from the job's own.
func refusedStart(err error) Result {
	result := Result{Failure: events.CodeStartFailed, Detail: err.Error(), Unstarted: true}
	if strings.Contains(result.Detail, "nvidia-container") || strings.Contains(result.Detail, "device driver") || strings.Contains(result.Detail, "CDI") {
		result.Failure = events.CodeLaunchFailed
	}
	return result
}

// awaitDeath does not take a container's exit code for the job's if someone else stopped it,
// as the daemon does when it shuts down: a program that saves its work then often exits with 0.
func (k *keeper) awaitDeath(happenings *json.Decoder) (result Result, err error) {
	for short := false; ; {
		var event struct {
			Action string
			Actor  struct{ Attributes map[string]string }
		}
		if err := happenings.Decode(&event); err != nil {
			return result, err
		}
		switch attributes := event.Actor.Attributes; event.Action {
		case "oom":
			short = true
		case "kill":
			if number, _ := strconv.Atoi(attributes["signal"]); !k.stopping.Load() && (number == int(syscall.SIGTERM) || number == int(syscall.SIGKILL)) {
				result.Failure, result.Detail = events.CodeTaskLost, "its container was stopped from outside berth, as when Docker at "+k.client.address+" shuts down"
			}
		case "die":
			result.exitCode, err = strconv.Atoi(attributes["exitCode"])
			if short && result.Failure == "" && result.exitCode != 0 {
				result.Failure = events.CodeOutOfMemory
			}
			return result, err
		}
	}
}

// endedUnseen gives the result of a container that ended while the daemon was away.
func (k *keeper) endedUnseen(ctx context.Context, found state) (Result, error) {
	daemon, err := k.client.Describe(ctx)
	if err != nil {
		return Result{}, err
	}
	k.catchUp(ctx)
	k.note("the container ended while Docker was away, and Docker drops what was printed meanwhile")
	result := Result{exitCode: found.State.ExitCode}
	switch {
	case !daemon.LiveRestore || result.exitCode == exitLost:
		result.Failure, result.Detail = events.CodeTaskLost, "Docker at "+k.client.address+" restarted, and did not keep its container running"
	case found.State.OOMKilled && result.exitCode != 0:
		result.Failure = events.CodeOutOfMemory
	}
	return result, nil
}

func (k *keeper) log(follow bool) request {
	return onContainer(http.MethodGet, k.name, "/logs", url.Values{"follow": {strconv.FormatBool(follow)}, "stdout": {"1"}, "stderr": {"1"}})
}

// startCopying prints what a source has that is new. Copied waits for its end.
func (k *keeper) startCopying(ctx context.Context, source request) (copied func() error, err error) {
	frames, err := k.client.open(ctx, source)
	if err != nil {
		return nil, err
	}
	k.stdout.rewind()
	k.stderr.rewind()
	done := make(chan error, 1)
	go func() {
		defer func() { _ = frames.Close() }()
		done <- split(frames, &k.stdout, &k.stderr)
	}()
	return sync.OnceValue(func() error { return <-done }), nil
}

// catchUp prints the rest of a dead container's output.
func (k *keeper) catchUp(ctx context.Context) {
	copied, err := k.startCopying(ctx, k.log(false))
	if err == nil {
		err = copied()
	}
	if err != nil {
		k.note("the end of this output may be missing: %v", err)
	} else if k.stdout.skip != (position{}) || k.stderr.skip != (position{}) {
		k.note("the end of this output may be missing: Docker has emptied its copy")
	}
}

// terminate returns once the first processes have had SIGTERM, which is when the grace begins.
func (k *keeper) terminate() {
	stop := signals.Stop{Table: Processes{Address: k.client.address, Container: k.name, withWrapper: true}}
	try := func(step func(context.Context) (bool, error)) (bool, error) {
		ctx, cancel := context.WithTimeout(context.Background(), stopStepTimeout)
		defer cancel()
		return step(ctx)
	}
	handled, err := try(stop.Begin)
	for errors.Is(err, ErrUnreachable) && k.client.Ping(context.Background()) != nil {
		time.Sleep(RetryPause)
		handled, err = try(stop.Begin)
	}
	if !handled || err != nil {
		k.send("TERM")
		k.send("CONT") // a stopped process cannot act on SIGTERM
		return
	}
	go func() {
		for done := false; !done; done, _ = try(stop.Continue) { // after an error, it is tried again
			time.Sleep(2 * RetryPause)
		}
	}()
}

// killAfter is cut short by the keeper's exit.
func (k *keeper) killAfter(grace time.Duration) {
	time.Sleep(grace)
	k.send("KILL")
}

// send insists, since a signal is refused while the container has yet to start.
func (k *keeper) send(signal string) {
	for k.client.kill(context.Background(), k.name, signal) != nil {
		time.Sleep(RetryPause)
	}
}
