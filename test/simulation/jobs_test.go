package simulation_test

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

var (
	names      = []string{"train", "grid", "report"}
	tags       = []string{"red", "blue"}
	arrayForms = []string{"0-2", "0-2", "0-4", "0-6:2", "1,2", "2"}
)

func (u *users) submit(caller state.Caller) {
	m, job := &u.mix, u.drawJob()
	isArray := m.arrays && u.chance(m.zeal)
	if isArray {
		u.makeArray(job)
	}
	if m.dependencies && len(u.jobs) > 0 && u.chance(m.zeal) {
		caller = u.depend(job, isArray)
	} else if len(u.booked) > 0 && u.chance(0.4) {
		booked := u.recent(u.booked)
		caller, job["reservation"], job["spill"] = booked.owner, booked.id, u.chance(0.3)
	}
	if isArray || !m.arrays || u.chance(0.9) {
		u.ask(caller, events.TypeJobSubmit, job)
		return
	}
	name, limit := fmt.Sprint("separate", u.calls), u.IntN(3)
	for index := range 3 {
		job["name"], job["array"] = name, object{"name": name, "index": index, "limit": limit}
		u.ask(caller, events.TypeJobSubmit, job)
	}
}

func (u *users) drawJob() object {
	m, gpu := &u.mix, pick(u.world, "1", "1", "2", "4", "H100:2")
	job := object{
		"name": pick(u.world, names...), "tags": tags[:u.IntN(len(tags)+1)], "command": "train",
		"grace": pick(u.world, "1s", "5s"), "retries": pick(u.world, 0, 0, 1, 2), "requeue": u.chance(0.9),
	}
	if m.gangs && u.chance(0.4) {
		job["nodes"], job["done_when"] = 2+u.IntN(2), pick(u.world, "all", "all", "chief")
		if u.chance(0.25) {
			job["reducers"] = object{"count": 1, "command": "reduce"}
		}
	} else if m.shares && u.chance(0.4) {
		gpu = pick(u.world, "0.25", "0.5", "0.7")
	}
	job["resources"] = object{"gpu": gpu}
	if m.preemption {
		job["priority"], job["preemptible"] = pick(u.world, 10, 30, 50), u.chance(0.5)
	}
	if m.limits && u.chance(0.6) {
		job["time"], job["on_time_limit"] = u.seconds(2, 40), pick(u.world, "fail", "fail", "requeue")
		if u.chance(0.3) {
			job["warn"] = "USR1@1s"
		}
	}
	if m.stages && u.chance(0.2) {
		job["stage"] = object{"command": "fetch"}
	}
	if m.conditions {
		u.addCondition(job)
	}
	return job
}

func (u *users) addCondition(job object) {
	switch u.IntN(10) {
	case 0:
		job["paused"] = true
	case 1:
		job["not_before"] = "+" + u.seconds(1, 30)
	case 2:
		job["node_names"] = slices.Compact([]string{u.anyNode(), u.anyNode()})
	case 3:
		job["exclude_nodes"] = []string{u.anyNode()}
	}
}

func (u *users) anyNode() string { return pick(u.world, u.agents...).beat.node.Name }

func (u *users) makeArray(job object) {
	indices, limit := pick(u.world, arrayForms...), pick(u.world, "", "%1", "%2")
	if u.chance(0.25) {
		indices, job["sweep"] = "", object{"LR": []string{"1e-3", "1e-4"}, "SEED": []int{1, 2}}
	}
	if indices+limit != "" {
		job["array"] = indices + limit
	}
}

// depend makes a job wait for some of one user's, and returns that user.
func (u *users) depend(job object, isArray bool) state.Caller {
	first := u.recent(u.jobs)
	if isArray && first.members != nil && u.chance(0.6) {
		delete(job, "sweep")
		job["array"], job["after_each"] = u.someOf(first.members).String(), []string{first.id}
		if u.chance(0.7) {
			return first.owner
		}
	}
	for _, awaited := range []owned{first, u.recent(u.jobs), u.recent(u.jobs)}[:1+u.IntN(3)] {
		if awaited.owner.Team == first.owner.Team {
			key := pick(u.world, "after", "after", "after_any", "after_failure")
			references, _ := job[key].([]string)
			job[key] = append(references, pick(u.world, u.reference(awaited), u.reference(awaited), "name="+awaited.name))
		}
	}
	return first.owner
}

func (u *users) someOf(members events.Indices) events.Indices {
	return members.Slice(u.IntN(members.Len()), 1+u.IntN(members.Len()))
}

// reference names a job, an array or some of its members, in one of the ways that users can.
func (u *users) reference(job owned) string {
	switch choice := u.IntN(8); {
	case choice == 0 || (choice < 4 && job.separate):
		return job.name
	case choice > 4 || job.members == nil:
		return job.id
	case choice == 1:
		return events.MemberID(job.id, u.someOf(job.members).First())
	}
	return fmt.Sprintf("%s[%s]", job.id, u.someOf(job.members))
}

// own notes a job, and has its owner come back to it while it waits, runs or has ended.
func (u *users) own(job owned) {
	u.jobs = append(u.jobs, job)
	for u.faulty && len(u.mix.controls) > 0 && u.chance(u.mix.zeal) {
		u.soon(func() { u.control(job) })
	}
}

func (u *users) control(job owned) {
	caller, requestType, data := job.owner, pick(u.world, u.mix.controls...), object{}
	if u.chance(0.6) {
		data["id"] = u.reference(job)
	} else {
		selector := u.selector(job)
		data["select"] = selector
		if requestType != events.TypeJobRerun && u.chance(0.2) {
			caller, selector["team"] = admin, job.owner.Team
		}
	}
	switch requestType {
	case events.TypeJobCancel:
		data["force"] = u.chance(0.5)
	case events.TypeJobSignal:
		data["signal"] = pick(u.world, "USR1", "USR2", "HUP")
	case events.TypeJobRerun:
		data["failed"] = u.chance(0.3)
		if u.chance(0.3) {
			data["changes"] = pick(u.world, object{"retries": 1}, object{"time": "30s"}, object{"paused": true})
		}
	case events.TypeJobUpdate:
		if u.chance(0.5) {
			data["time"] = u.seconds(0, 40)
		} else {
			data["priority"] = u.IntN(51)
		}
	}
	u.ask(caller, requestType, data)
}

func (u *users) selector(job owned) object {
	return pick(u.world,
		object{"jobs": []string{u.reference(job), u.reference(u.recent(u.jobs))}},
		object{"name": job.name},
		object{"tag": pick(u.world, tags...)},
		object{"states": []events.State{pick(u.world, events.Queued, events.Running, events.Failed)}},
		object{"node": u.anyNode()},
		object{"all": true})
}
