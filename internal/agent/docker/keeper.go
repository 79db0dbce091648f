package docker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/moby/moby/api/types/container"
	dockerevents "github.com/moby/moby/api/types/events"
	moby "github.com/moby/moby/client"

	"github.com/berth/berth/pkg/events"
)

// Command is the hidden first argument that makes the berth binary a keeper.
const Command = "keep-container"

// RetryPause is the time between two tries at a daemon that does not answer.
const RetryPause = 250 * time.Millisecond

// BeginGrace has a keeper start its container's grace period ahead of SIGTERM.
const BeginGrace = syscall.SIGUSR1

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
	terminated := make(chan os.Signal, 1)
	warned := make(chan os.Signal, 1)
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
			result.Failure = events.CodeTaskLost
			result.Detail = "the process that kept its container got SIGTERM, and stopped it"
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

	takesInput, onTerminal bool
	midInput               atomic.Bool // the container has had some of its input, and not the end

	mayRun bool // a start has been sent
	away   bool // the daemon has been away since it last answered, and the output says so
}

func (k *keeper) note(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "berth: "+format+"\n", args...)
}

func (k *keeper) keep(ctx context.Context) Result {
	for ; ; time.Sleep(RetryPause) {
		if k.stopping.Load() && !k.mayRun {
			return Result{Unstarted: true}
		}
		found, err := k.client.inspect(ctx, k.name)
		if statusOf(err) == http.StatusNotFound {
			return Result{
				Failure:   events.CodeTaskLost,
				Detail:    "its container was removed from outside berth",
				Unstarted: !k.mayRun,
			}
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
	filter := moby.EventsListOptions{Since: "1", Filters: moby.Filters{}.Add("container", id)}
	happenings, err := callDaemon(ctx, k.client, subscribe, filter)
	if err != nil {
		return Result{}, err
	}
	found, err := k.client.inspect(ctx, k.name)
	if err != nil {
		return Result{}, err
	}
	k.takesInput, k.onTerminal = found.Config.OpenStdin, found.Config.Tty
	fresh := found.State.Status == container.StateCreated
	if !fresh && k.midInput.Load() { // it must not succeed on half of its input
		detail := "Docker at " + k.client.address + " restarted, which cut its standard input short"
		return Result{Failure: events.CodeTaskLost, Detail: detail}, nil
	}
	if !fresh && !found.State.Running {
		return k.endedUnseen(ctx, found)
	}

	// Attaching gives the very bytes, at once. The log holds a line back until it ends.
	source := k.followLog
	if fresh {
		source = k.attach
	}
	copying, stopCopying := context.WithCancel(ctx)
	defer stopCopying()
	copied, err := k.startCopying(copying, source)
	if err != nil {
		return Result{}, err
	}
	defer func() { stopCopying(); _ = copied() }() // the relays serve one source at a time
	k.away = false
	started := k.followTerminal(ctx)
	if fresh {
		k.mayRun = true
		if err := k.client.start(ctx, k.name); errors.Is(err, ErrUnreachable) {
			return Result{}, err
		} else if err != nil {
			return refusedStart(err), nil
		}
	}
	started()
	result, err := k.awaitDeath(happenings)
	if err != nil {
		return Result{}, unreachable(k.client.address, err)
	}
	if !fresh {
		stopCopying() // to follow the log is to risk its last lines
	}
	if err := copied(); !fresh || err != nil {
		k.catchUp(ctx)
	}
	// The kernel's word on memory can come after the death. A daemon that is gone by now has no more to say.
	if found, err := k.client.inspect(ctx, k.name); err == nil && found.State.OOMKilled && result.Failure == "" &&
		result.exitCode != 0 {
		result.Failure = events.CodeOutOfMemory
	}
	return result, nil
}

// refusedStart tells trouble with a node's GPUs, which another node may not have, from the job's own.
func refusedStart(err error) Result {
	result := Result{Failure: events.CodeStartFailed, Detail: err.Error(), Unstarted: true}
	if isGPUFault(err) {
		result.Failure = events.CodeLaunchFailed
	}
	return result
}

// awaitDeath does not take a container's exit code for the job's if someone else stopped it,
// as the daemon does when it shuts down: a program that saves its work then often exits with 0.
func (k *keeper) awaitDeath(happenings moby.EventsResult) (result Result, err error) {
	outOfMemory := false
	for {
		var event dockerevents.Message
		select {
		case event = <-happenings.Messages:
		case err := <-happenings.Err:
			return result, err
		}
		switch event.Action {
		case dockerevents.ActionOOM:
			outOfMemory = true
		case dockerevents.ActionKill:
			number, _ := strconv.Atoi(event.Actor.Attributes["signal"])
			isFatal := number == int(syscall.SIGTERM) || number == int(syscall.SIGKILL)
			if isFatal && !k.stopping.Load() {
				result.Failure = events.CodeTaskLost
				result.Detail = "its container was stopped from outside berth, as when Docker at " +
					k.client.address + " shuts down"
			}
		case dockerevents.ActionDie:
			result.exitCode, err = strconv.Atoi(event.Actor.Attributes["exitCode"])
			if outOfMemory && result.Failure == "" && result.exitCode != 0 {
				result.Failure = events.CodeOutOfMemory
			}
			return result, err
		}
	}
}

func subscribe(api *moby.Client, ctx context.Context, filter moby.EventsListOptions) (moby.EventsResult, error) {
	return api.Events(ctx, filter), nil
}

// endedUnseen gives the result of a container that ended while the daemon was away.
func (k *keeper) endedUnseen(ctx context.Context, found container.InspectResponse) (Result, error) {
	daemon, err := k.client.Describe(ctx)
	if err != nil {
		return Result{}, err
	}
	k.catchUp(ctx)
	k.note("the container ended while Docker was away, and Docker drops what was printed meanwhile")
	result := Result{exitCode: found.State.ExitCode}
	switch {
	case !daemon.LiveRestore || result.exitCode == exitLost:
		result.Failure = events.CodeTaskLost
		result.Detail = "Docker at " + k.client.address + " restarted, and did not keep its container running"
	case found.State.OOMKilled && result.exitCode != 0:
		result.Failure = events.CodeOutOfMemory
	}
	return result, nil
}
