package test

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

// newLimited is newTeams under some limits.
func newLimited(t *testing.T, limits string) (admin, member *berthtest.Home) {
	t.Helper()
	admin = newHome(t, 1)
	admin.Settings(berthtest.SharedAccount + "limits: {" + limits + "}")
	admin.Up("--fleet", "fleet.yaml")
	return admin, logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))
}

// neverPlaced is a spec that stays queued.
var neverPlaced = object{"command": "true", "wait_for_capacity": true, "node_labels": object{"rack": "none"}}

// flood sends so many messages without waiting, and returns what reads their answers.
func flood(user natsUser, subject string, count int, body func(int) any) (answers func() string) {
	replies := natstest.Subscribe(user.t, user.Conn, user.NewInbox())
	for i := range count {
		natstest.Must(user.t, user.PublishRequest(subject, replies.Subject, encode(user.t, body(i))))
	}
	natstest.Must(user.t, user.Flush())
	return func() string {
		var all strings.Builder
		for range count {
			reply, err := replies.NextMsg(berthtest.Deadline)
			natstest.Must(user.t, err)
			all.Write(reply.Data)
		}
		return all.String()
	}
}

func TestAFloodIsRefusedUnloggedAndHarmsNoOtherTeam(t *testing.T) {
	admin, member := newLimited(t, "requests_per_second: 5, rejections_per_hour: 3")
	flooder, other := dial(t, member), dial(t, admin)
	const count = 500
	verdicts := flood(flooder, flooder.requests, count, func(int) any { return "junk" })
	results := flood(flooder, "berth.query.team-b.user-b.jobs", count, func(int) any { return "" })
	equal(t, "another team's verdict", codeOf(other.request(nil, submitEvent("other", neverPlaced))), "")
	equal(t, "another team's query", get(t, admin, "/v1/jobs").status, http.StatusOK)
	contains(t, "the verdicts", verdicts(), `"rate_limit"`, "limits.requests_per_second, which is 5", "malformed_event")
	contains(t, "the answers", results(), `"rate_limit"`, "limits.requests_per_second, which is 5", `"jobs":[]`)
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		var answer response
		for i := 0; i < count && answer.status != http.StatusTooManyRequests; i++ {
			answer = send(t, member, method, "/v1/events?follow=false", nil, "junk")
		}
		contains(t, method, fmt.Sprint(answer.status, answer.header, answer.body), "429", "Retry-After", "limits.requests_per_second")
	}

	// berth's own client waits its turn.
	equal(t, "the jobs of an array", strings.Count(member.OK("submit", "--array", "1-8", "--", "true"), "\n"), 8)
	facts := admin.OK("events", "--all")
	equal(t, "the rejections in the log", strings.Count(facts, events.TypeJobRejected), 3)
	lacks(t, "the log", facts, "rate_limit")
}

func TestAUsersBacklogDoesNotHoldUpAnother(t *testing.T) {
	admin := newHome(t, 1)
	admin.Up("--without", "intake,matcher,agent")
	flooder, other := dial(t, logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b"))), dial(t, admin)
	// Frozen, intake gets the whole burst first, and the other request last.
	intake := admin.Serve("intake")
	intake.Signal(syscall.SIGSTOP)
	const count = 2500
	burst := flood(flooder, flooder.requests, count, func(i int) any { return submitEvent(fmt.Sprint(i), neverPlaced) })
	late := flood(other, other.requests, 1, func(int) any { return submitEvent("late", neverPlaced) })
	intake.Signal(syscall.SIGCONT)

	equal(t, "the burst's accepted jobs", strings.Count(burst(), events.TypeJobAccepted), count)
	sequenceOf := func(verdict events.Event) uint64 { return verdict.Data.(*events.JobAccepted).Sequence }
	got, last := sequenceOf(berthtest.Decode[events.Event](t, late())), sequenceOf(flooder.request(nil, submitEvent(fmt.Sprint(count-1), neverPlaced)))
	if got > last {
		t.Errorf("the other user's job is at %d, behind all of the burst, which ends at %d", got, last)
	}
}

func TestLargeSpecsCountAgainstTheirUser(t *testing.T) {
	admin, member := newLimited(t, "spec_bytes_per_user: 16KB")
	large := []string{"--clean-env", "--wait-for-capacity", "--gpu", "64", "--command", ": " + strings.Repeat("x", 6000)}
	first := member.Submit(large...)
	contains(t, "the refusal", member.Exits(1, append([]string{"submit", "--array", "1-3"}, large...)...).Stderr, "limits.spec_bytes_per_user")
	admin.Submit(large...)
	member.OK("cancel", first)
	member.Submit(large...)
}

func TestLimitsOnQueuedJobsSizeAndOpenCallsAreNamed(t *testing.T) {
	admin, member := newLimited(t, "queued_per_user: 3, queued_per_team: 4, request_size: 16KB, open_calls: 2")
	user, mate := dial(t, member), dial(t, logIn(t, changeUser(t, admin, "add", "user-c", "--team", "team-b")))
	submit := func(user natsUser) string {
		return flood(user, user.requests, 20, func(i int) any { return submitEvent(fmt.Sprint(i), neverPlaced) })()
	}
	first, second := submit(user), submit(mate)
	equal(t, "the jobs accepted", []int{strings.Count(first, events.TypeJobAccepted), strings.Count(second, events.TypeJobAccepted)}, []int{3, 1})
	contains(t, "the refusals", first+second, `"queue_limit"`, "limits.queued_per_user is 3", "limits.queued_per_team is 4")
	repeated := user.request(nil, submitEvent("0", neverPlaced))
	equal(t, "a repeat at the limit", codeOf(repeated), "")
	admin.OK("run", "--clean-env", "--", "true")
	member.OK("cancel", repeated.Subject)
	equal(t, "once there is room", codeOf(user.request(nil, submitEvent("later", neverPlaced))), "")

	large := submitEvent("large", object{"command": strings.Repeat("x", 20_000)})
	contains(t, "over NATS", flood(user, user.requests, 1, func(int) any { return large })(), `"too_large"`, "limits.request_size")
	contains(t, "a query", flood(user, "berth.query.team-b.user-b.plan", 1, func(int) any { return large })(), `"too_large"`, "limits.request_size")
	for _, path := range []string{"/v1/events", "/v1/plan"} {
		answer := send(t, member, http.MethodPost, path, nil, large)
		contains(t, path, fmt.Sprint(answer.status, answer.body), "413", "limits.request_size")
	}
	lacks(t, "the log", admin.OK("events", "--all"), "too_large")

	for range 2 {
		berthtest.Await(t, "a tail", func() bool { return open(t, member, http.MethodGet, "/v1/events", nil, "").StatusCode == http.StatusOK })
	}
	contains(t, "a third call", get(t, member, "/v1/jobs").body, "limits.open_calls, which is 2")
	equal(t, "another user's", get(t, admin, "/v1/jobs").status, http.StatusOK)
}
