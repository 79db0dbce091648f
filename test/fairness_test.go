package test

import (
	"strings"
	"testing"

	"github.com/berth/berth/pkg/events"
)

// These tests are about one member who would take the fleet from the others.

func TestGraceHasACapThatAnAdminCanRaise(t *testing.T) {
	admin, member := newTeams(t)
	contains(t, "the refusal", member.Exits(1, "submit", "--preemptible", "--grace", "365d", "--", "true").Stderr, "at most 15m", "--max-grace")
	member.OK("run", "--grace", "15m", "--", "true")
	member.Exits(1, "team", "set", "team-b", "--max-grace", "1h")
	admin.OK("team", "set", "team-b", "--max-grace", "1h")
	member.OK("run", "--grace", "1h", "--", "true")
	member.Exits(1, "submit", "--grace", "61m", "--", "true")
	admin.Exits(1, "submit", "--grace", "1h", "--", "true")
}

func TestAFarOffReservationKeepsNoJobWaiting(t *testing.T) {
	home := newStack(t, 2)
	first := reserve(home, "create", "first", "--start", "+300d", "--for", "1h")
	free := home.AwaitState(home.Submit("--gpu", "8", "--command", untilFile("release")), events.Running)
	if free.Attempts[0].Tasks[0].Node == first.Nodes[0] || len(free.Warnings) > 0 {
		t.Fatalf("the job has not taken the node without a reservation: %+v", free)
	}
	booked := home.AwaitState(home.Submit("--gpu", "8", "--command", untilFile("release")), events.Running)
	contains(t, "its status", home.OK("status", booked.ID), "reserved for first", "queued again")
	home.Write("release", "")
	home.OK("wait", free.ID, booked.ID)

	reserve(home, "create", "soon", "--nodes", "2", "--start", "+23h", "--for", "1h")
	waiting := home.Exits(0, "submit", "--", "true")
	contains(t, "the submission", waiting.Stderr, "over a day away")
	home.AwaitJob(strings.TrimSpace(waiting.Stdout), "wait for the reservation", func(job events.Job) bool { return job.Reason.Code == events.CodeReserved })
}

func TestMembersCanBookThreeDaysOfTheFleet(t *testing.T) {
	admin, member := newTeams(t)
	contains(t, "a year", member.Exits(1, "reserve", "create", "year", "--gpu", "H100:8", "--for", "365d").Stderr, "576 GPU-hours")
	reserve(member, "create", "days", "--start", "+1h", "--for", "3d")
	member.Exits(1, "reserve", "extend", "days", "--for", "1h")
	member.Exits(1, "reserve", "create", "more", "--start", "+10d", "--for", "1h")
	reserve(admin, "create", "granted", "--team", "team-b", "--start", "+10d", "--for", "30d")
	admin.OK("team", "set", "team-b", "--max-reserved-gpu-hours", "none")
	reserve(member, "create", "year", "--start", "+100d", "--for", "365d")
}

func TestMembersCannotBookNodesWithoutGPUsForGood(t *testing.T) {
	admin := newHome(t, 1)
	admin.Up("--fleet", admin.Write("bare.yaml", "nodes: [{name: bare, cpu: 4, memory: 8GB}]"))
	member := logIn(t, changeUser(t, admin, "add", "user-b"))
	contains(t, "a year", member.Exits(1, "reserve", "create", "year", "--for", "365d").Stderr, "72 hours of nodes without GPUs")
	reserve(member, "create", "days", "--for", "3d")
}

func TestAReservationKeepsTheNodesThatItHasNamed(t *testing.T) {
	home := newStack(t, 3)
	reserve(home, "create", "named", "--node-names", "node-2", "--for", "1h")
	home.OK("node", "drain", "node-2")
	degraded := awaitReservation(t, home, "named", events.ReservationIsDegraded)
	equal(t, "its nodes", degraded.Nodes, []string{"node-2"})
	contains(t, "its message", degraded.Message, "node-2 is drained")
	home.OK("node", "resume", "node-2")
	awaitReservation(t, home, "named", events.ReservationIsOpen)
}

func TestARefusalNamesTheJobInTheWayToThoseWhoMaySeeIt(t *testing.T) {
	admin, member := newTeams(t)
	stranger := logIn(t, changeUser(t, admin, "add", "user-c", "--team", "team-c"))
	id := member.Submit("--name", "private-run", "--command", untilFile("release"))
	member.AwaitState(id, events.Running)
	for _, extra := range []string{"--lend-idle", "--dry-run"} {
		ask := []string{"reserve", "create", "blocked", "--for", "1h", extra}
		contains(t, "its own team's refusal", member.Exits(1, ask...).Stderr, id, "private-run")
		contains(t, "an admin's", admin.Exits(1, append(ask, "--team", "team-c")...).Stderr, id, "private-run")
		lacks(t, "another team's", stranger.Exits(1, ask...).Stderr, id, "private-run")
	}
	lacks(t, "the other team's facts", stranger.OK("events", "--all"), id, "private-run")
}
