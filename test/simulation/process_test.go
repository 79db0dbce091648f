package simulation_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/agent/lease"
	"github.com/berth/berth/internal/agent/wire"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/internal/output"
	"github.com/berth/berth/pkg/events"
)

// process is a task under its supervisor. It is what really happened, against which the log is checked.
type process struct {
	host         *agent
	id           output.TaskID
	placed       events.Task
	startedAt    time.Duration
	limit, grace time.Duration
	warnBefore   time.Duration
	warned       bool
	signals      []string // that users have had sent to it
	// patient makes it wait for what the log has in store for it, so that a run is stuck if that never comes.
	patient bool
	// signalled is why it has had SIGTERM, if it has.
	signalled events.Code
	// ownFailure says that it failed through nobody's doing but its job's.
	ownFailure bool
	seen       attempts.Observation

	leased, frozen bool
	held           lease.Lease
	alarm          time.Duration
}

func (p *process) runs() bool { return p.seen.Phase == attempts.Running }

func (a *agent) spawn(id output.TaskID, how *wire.Launch) *process {
	p := &process{host: a, id: id, startedAt: a.elapsed, grace: how.Grace, seen: attempts.Observation{Phase: attempts.Running, Started: true}}
	p.warnBefore, p.patient = how.WarnBefore, a.chance(0.5)
	a.tracef("%s spawns %s", a.id, id)
	a.checker.spawned(p)
	a.processes = append(a.processes, p)
	p.leased, p.held = how.Leased && !a.unleased, a.lease
	p.keepLease()
	p.setLimit(how.TimeLimit)
	code := 0
	if a.mix.failures && a.chance(0.2) {
		code = 2 + a.IntN(100)
	}
	if code == 0 && p.placed.Role == events.Reducer {
		return p // it serves until it is stopped
	}
	p.after(a.between(0, pick(a.world, time.Second, a.mix.longestTask, a.mix.longestTask)), func() {
		p.ownFailure = p.ownFailure || code != 0
		p.exit(code)
	})
	return p
}

// after has the process do something, if it still runs then.
func (p *process) after(delay time.Duration, do func()) {
	p.host.after(delay, func() {
		switch {
		case !p.runs():
		case p.frozen || p.host.outage || (p.patient && p.host.checker.owes(p)):
			p.after(time.Second, do)
		default:
			do()
		}
	})
}

func (p *process) setLimit(limit time.Duration) {
	if limit == p.limit {
		return
	}
	p.limit = limit
	ahead := func(lead time.Duration, do func()) {
		p.host.after(p.startedAt+limit-lead-p.host.elapsed, func() {
			if p.limit == limit {
				do()
			}
		})
	}
	if limit > 0 {
		ahead(0, func() { p.signal(events.CodeTimeLimit) })
	}
	if limit > 0 && p.warnBefore > 0 {
		ahead(p.warnBefore, p.warn)
	}
}

// warn may have it give way, as a task does that has saved its work.
func (p *process) warn() {
	p.warned = true
	if p.runs() && !p.frozen && p.signalled == "" && p.host.chance(0.5) {
		p.ownFailure = true
		p.exit(85)
	}
}

// deliver takes all the signals that have ever been asked for. Its supervisor knows which it has had.
func (p *process) deliver(signals []string) {
	if p.runs() && len(signals) > len(p.signals) {
		p.signals = append(p.signals, signals[len(p.signals):]...)
		p.host.checker.delivered(p)
	}
}

func (p *process) kill() {
	if p.runs() {
		p.host.checker.killed(p)
		p.signalled = cmp.Or(p.signalled, events.CodeCancelled)
		p.exit(137)
	}
}

func (p *process) stop() {
	if p.runs() && p.signalled == "" {
		p.host.checker.stopped(p)
		p.signal(events.CodeCancelled)
	}
}

func (p *process) signal(why events.Code) {
	if !p.runs() || p.signalled != "" {
		return
	}
	p.signalled, p.ownFailure = why, why == events.CodeTimeLimit
	if p.frozen {
		p.exit(137)
	} else if p.host.chance(0.5) {
		p.after(p.grace, func() { p.exit(137) })
	} else {
		p.after(p.host.latency(), func() { p.exit(pick(p.host.world, 0, 143)) })
	}
}

func (p *process) exit(code int) {
	if !p.runs() {
		return
	}
	a := p.host
	a.tracef("%s exits with %d %s", p.id, code, p.signalled)
	p.seen.Phase, p.seen.ExitCode, p.seen.ExitedAt, p.seen.Failure = attempts.Exited, &code, a.now().Add(a.skew), p.signalled
	p.seen.Warned = p.warned
	// Its children or its output may hold it up.
	if a.chance(0.3) {
		a.after(a.between(0, 2*time.Second), p.vanish)
		a.notice()
	} else {
		p.vanish()
	}
}

func (p *process) vanish() {
	p.seen.Phase = attempts.Gone
	p.host.notice()
}

func (a *agent) notice() {
	if !a.down {
		a.after(0, a.advance)
	}
}

// bringDownPeers has the other ranks crash for lack of this one, as they do in a collective.
func (p *process) bringDownPeers() {
	for _, a := range p.host.agents {
		for _, peer := range a.processes {
			if peer != p && peer.id.Job == p.id.Job && peer.id.Attempt == p.id.Attempt {
				a.after(a.between(0, 3*time.Second), func() { peer.exit(1) })
			}
		}
	}
}

func (a *agent) reboot(after time.Duration) {
	a.restart(after)
	for _, p := range a.processes {
		if p.runs() {
			a.tracef("%s dies with its host", p.id)
			p.seen.Failure = events.CodeTaskLost
			p.bringDownPeers()
		}
		p.seen.Phase = attempts.Gone
	}
}

func (a *agent) breakGPU() {
	beat := *a.beat
	beat.revision++
	broken := events.GPUError{GPU: pick(a.world, beat.node.GPUs...).ID, ID: fmt.Sprint("xid-", beat.revision), Message: "it fell off the bus"}
	a.tracef("%s breaks", broken.GPU)
	beat.node.GPUErrors = append(slices.Clip(beat.node.GPUErrors), broken)
	a.beat = &beat
	if len(beat.node.GPUs) > 1 && a.chance(0.3) {
		a.hide(broken.GPU, a.between(0, 30*time.Second))
	}
	for _, p := range a.processes {
		if p.runs() && slices.ContainsFunc(p.placed.GPUs, func(gpu events.TaskGPU) bool { return gpu.ID == broken.GPU }) {
			p.seen.GPUFault = broken.Message
			p.exit(1)
			p.bringDownPeers()
		}
	}
}

// hide takes a card out of the node's reports for a while.
func (a *agent) hide(id string, length time.Duration) {
	a.counts["GPUs that vanished"]++
	change := func(gpus []events.GPU) {
		beat := *a.beat
		beat.revision, beat.node.GPUs = beat.revision+1, gpus
		a.beat = &beat
	}
	at := slices.IndexFunc(a.beat.node.GPUs, func(gpu events.GPU) bool { return gpu.ID == id })
	hidden := a.beat.node.GPUs[at]
	change(slices.Delete(slices.Clone(a.beat.node.GPUs), at, at+1))
	a.after(length, func() {
		gpus := append(slices.Clone(a.beat.node.GPUs), hidden)
		slices.SortFunc(gpus, func(x, y events.GPU) int { return x.Index - y.Index })
		change(gpus)
	})
}
