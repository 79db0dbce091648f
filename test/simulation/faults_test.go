package simulation_test

import (
	"time"

	"github.com/berth/berth/pkg/events"
)

type fault int

const (
	dropped fault = iota
	duplicated
	delayed
	slowWrite
	lostWrite
	lateWrite
	lostAck
	brokenWrite
	slowFold
	suspicion
	crash
	pause
	agentRestart
	partition
	reboot
	gpuError
	failedLaunch
	faultKinds
)

// faults has the highest rate of each: per message, write, fold or launch, and from crash to gpuError per second.
var faults = [faultKinds]struct {
	name string
	most float64
}{
	dropped:      {"messages dropped", 0.3},
	duplicated:   {"messages duplicated", 0.2},
	delayed:      {"messages delayed", 0.3},
	slowWrite:    {"writes delayed", 0.3},
	lostWrite:    {"writes lost", 0.05},
	lateWrite:    {"writes that outlasted their timeout", 0.05},
	lostAck:      {"acks lost", 0.05},
	brokenWrite:  {"crashes between the parts of a write", 0.1},
	slowFold:     {"folds delayed", 0.4},
	suspicion:    {"live instances taken for dead", 0.01},
	crash:        {"crashes", 0.4},
	pause:        {"pauses", 0.3},
	agentRestart: {"agent restarts", 0.1},
	partition:    {"agents cut off", 0.1},
	reboot:       {"hosts rebooted", 0.06},
	gpuError:     {"GPU errors", 0.1},
	failedLaunch: {"launches failed", 0.3},
}

// mix is what one seed has of each fault and feature. Many are left out of each, since one
// that is always there hides what only happens without it.
type mix struct {
	rates             [faultKinds]float64
	skew, longestTask time.Duration
	// zeal is how many jobs are arrays, have dependencies, and are the object of one more request.
	zeal         float64
	longestWrite int      // in facts
	controls     []string // the types of the requests about jobs

	gangs, shares, preemption, quotas, failures, limits, conditions    bool
	dependencies, arrays, stages, reservations, administration, expiry bool
}

var controls = []string{
	events.TypeJobCancel, events.TypeJobUpdate, events.TypeJobPause, events.TypeJobResume,
	events.TypeJobRequeue, events.TypeJobSignal, events.TypeJobRerun,
}

func (w *world) drawMix() {
	m := &w.mix
	for f := range m.rates {
		if w.chance(0.6) {
			m.rates[f] = w.Float64() * faults[f].most
		}
	}
	m.skew = pick(w, 0, 50*time.Millisecond, 3*time.Second)
	m.longestTask = pick(w, 5*time.Second, 20*time.Second, 90*time.Second)
	m.zeal, m.longestWrite = pick(w, 0.2, 0.4, 0.65), pick(w, 1, 2, 3, 1000)
	for _, control := range controls {
		if w.chance(0.6) {
			m.controls = append(m.controls, control)
		}
	}
	for _, feature := range []*bool{
		&m.gangs, &m.shares, &m.preemption, &m.quotas, &m.failures, &m.limits, &m.conditions,
		&m.dependencies, &m.arrays, &m.stages, &m.reservations, &m.administration, &m.expiry,
	} {
		*feature = w.chance(0.6)
	}
}

// wreak runs each second while the faults last.
func (w *world) wreak() {
	if w.strikes(crash) {
		pick(w, w.instances...).crash()
	}
	if w.strikes(pause) {
		pick(w, w.instances...).pause(w.between(0, 15*time.Second))
	}
	if w.strikes(agentRestart) {
		pick(w, w.agents...).restart(w.between(0, 4*time.Second))
	}
	if w.strikes(partition) {
		pick(w, w.agents...).cutOff(w.between(0, 3*lostAfter))
	}
	if w.strikes(reboot) {
		pick(w, w.agents...).reboot(w.between(time.Second, 2*lostAfter))
	}
	if w.strikes(gpuError) {
		pick(w, w.agents...).breakGPU()
	}
	if w.faulty {
		w.after(w.between(0, 2*time.Second), w.wreak)
	}
}
