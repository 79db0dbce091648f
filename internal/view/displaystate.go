package view

import (
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// paused is what the dashboard calls a queued job that has been paused. A display state is this or a real state.
const paused events.State = "paused"

func displayStateOf(job *state.Job) events.State {
	if job.State == events.Queued && job.Paused {
		return paused
	}
	return job.State
}

// groupOf returns the state under which the dashboard's filters find a display state.
func groupOf(shown events.State) events.State {
	switch {
	case shown.Final():
		return shown
	case shown == events.Queued || shown == paused:
		return events.Queued
	}
	return events.Running
}

// displayStateOfAll is the one display state for jobs in several.
func displayStateOfAll(counts map[events.State]int) events.State {
	all := state.StateOfAll(counts)
	if all.Final() && counts[paused] > 0 {
		return paused
	}
	return all
}

// eachDisplayState visits all that is picked, each index once.
func eachDisplayState(pick state.Pick, visit func(events.State, events.Indices)) {
	for _, job := range pick.Unfinished() {
		if job.IsBlock() {
			visit(displayStateOf(job), job.Members)
		} else {
			visit(displayStateOf(job), events.IndicesFrom(job.Index(), job.Index()))
		}
	}
	pick.EachState(func(state events.State, indices events.Indices) {
		if state.Final() {
			visit(state, indices)
		}
	})
}
