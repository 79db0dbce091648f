package view

import (
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// paused is what the dashboard calls a queued job that has been paused. With the states, it makes the standings.
const paused events.State = "paused"

func standingOf(job *state.Job) events.State {
	if job.State == events.Queued && job.Paused {
		return paused
	}
	return job.State
}

// groupOf returns the state under which the dashboard's filters find a standing.
func groupOf(standing events.State) events.State {
	switch {
	case standing.Final():
		return standing
	case standing == events.Queued || standing == paused:
		return events.Queued
	}
	return events.Running
}

// standingOfAll is the one standing for jobs in several.
func standingOfAll(counts map[events.State]int) events.State {
	all := state.StateOfAll(counts)
	if all.Final() && counts[paused] > 0 {
		return paused
	}
	return all
}

// eachStanding visits all that is picked, each index once.
func eachStanding(pick state.Pick, visit func(events.State, events.Indices)) {
	for _, job := range pick.Unfinished() {
		if job.IsBlock() {
			visit(standingOf(job), job.Members)
		} else {
			visit(standingOf(job), events.IndicesFrom(job.Index(), job.Index()))
		}
	}
	pick.EachState(func(state events.State, indices events.Indices) {
		if state.Final() {
			visit(state, indices)
		}
	})
}
