package test

import (
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestATeamsSettingsAreKeptUntilRemoved(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	home.OK("team", "set", "vision", "--weight", "3", "--quota", "h100=4,A100:2", "--ceiling", "any=16", "--max-priority", "80", "--max-time", "2d")
	changed := berthtest.JSON[events.TeamStatus](home, "team", "set", "vision", "--quota", "A100=none", "--default-time", "1h")
	want := events.Team{
		Name: "vision", Weight: 3, Quota: map[string]int{"H100": 4}, Ceiling: map[string]int{"any": 16}, MaxPriority: new(80),
		DefaultTime: events.Duration(time.Hour), MaxTime: events.Duration(48 * time.Hour),
		MaxGrace: events.Duration(15 * time.Minute), MaxReserved: new(8 * 72),
	}
	equal(t, "after set", changed.Team, want)
	for _, bad := range []string{"--weight 0", "--quota H100", "--quota H100=-1", "--quota H100=17", "--quota H100=1,H100=2", "--max-priority 101", "--max-time 1m", "--max-time soon"} {
		contains(t, bad, home.Exits(2, append([]string{"team", "set", "vision"}, strings.Fields(bad)...)...).Stderr, "--")
	}
	home.Exits(2, "team", "set", "fleet")
	contains(t, "a model that the fleet lacks", home.Exits(0, "team", "set", "speech", "--ceiling", "H10O=4").Stderr, "warning", "H10O")
	home.OK("team", "remove", "speech")

	restart(home, up)
	equal(t, "show", berthtest.JSON[events.TeamStatus](home, "team", "show", "vision").Team, want)
	contains(t, "list", home.OK("team", "list"), "default", "vision", "H100=4", "any=16", "2d")
	equal(t, "remove", berthtest.JSON[object](home, "team", "remove", "vision"), object{"name": "vision"})
	equal(t, "teams", len(berthtest.JSON[[]events.TeamStatus](home, "team", "list")), 1)
	home.Exits(1, "team", "show", "vision")
	home.Exits(1, "team", "remove", "vision")
}

func TestAMemberKeepsToTheTeamsLimitsAndCannotChangeThem(t *testing.T) {
	admin, member := newTeams(t)
	for _, command := range []string{"team set team-b --weight 9", "team remove team-b", "node drain node-1", "node resume node-1", "node remove node-1"} {
		contains(t, command, member.Exits(1, strings.Fields(command)...).Stderr, "only an admin")
	}
	contains(t, "the default cap", member.Exits(1, "submit", "--priority", "51", "--", "true").Stderr, "--priority", "at most 50")
	admin.OK("team", "set", "team-b", "--max-priority", "80", "--default-time", "1h", "--max-time", "2h", "--ceiling", "H100=4")
	contains(t, "too long", member.Exits(1, "submit", "--time", "3h", "--", "true").Stderr, "--time", "at most 2h")
	contains(t, "above the ceiling", member.Exits(3, "submit", "--gpu", "5", "--", "true").Stderr, "ceiling")

	first := occupy(member, "--gpu", "3", "--priority", "80")
	equal(t, "the default time", first.Spec.Time, events.Duration(time.Hour))
	member.Exits(1, "update", first.ID, "--time", "none")
	second := member.Submit("--gpu", "2", "--", "true")
	staysQueued(t, member, second)
	hasReason(t, why(member, second), events.CodeCeiling)
	status := berthtest.JSON[events.TeamStatus](member, "team", "show", "team-b")
	equal(t, "its use", []any{status.InUse["H100"], status.Running, status.Queued}, []any{3.0, 1, 1})

	others := occupy(admin, "--gpu", "2")
	contains(t, "another team's job", member.Exits(1, "update", others.ID, "--priority", "0").Stderr, "there is no job")
	admin.OK("team", "set", "team-b", "--ceiling", "H100=none")
	member.OK("wait", second)
}

func TestIdleQuotaIsLentToPreemptibleWorkAndTakenBack(t *testing.T) {
	admin, member := newTeams(t)
	admin.OK("team", "set", "team-b", "--quota", "H100=4")
	contains(t, "more than is left", admin.Exits(3, "submit", "--gpu", "5", "--", "true").Stderr, "--preemptible")
	occupy(admin, "--gpu", "3")
	firm := admin.Submit("--gpu", "2", "--", "true")
	staysQueued(t, admin, firm)
	hasReason(t, why(admin, firm), events.CodeQuota)
	borrower := occupy(admin, "--gpu", "5", "--preemptible")

	// A quota counts for more than a priority.
	member.OK("run", "--gpu", "4", "--priority", "0", "--", "true")
	again := admin.AwaitJob(borrower.ID, "run again", func(job events.Job) bool { return len(job.Attempts) == 2 })
	equal(t, "the first attempt", again.Attempts[0].Reason.Code, events.CodePreempted)
	admin.OK("cancel", borrower.ID)
	admin.OK("team", "remove", "team-b")
	admin.OK("wait", firm)
}

func TestWeightsDecideWhichTeamIsNext(t *testing.T) {
	admin, member := newTeams(t)
	occupy(admin, "--gpu", "4")
	occupy(member, "--gpu", "4")
	ours, theirs := admin.Submit("--gpu", "4", "--", "true"), member.Submit("--gpu", "4", "--", "true")
	admin.OK("team", "set", "team-b", "--weight", "10000")
	equal(t, "places in line", []int{why(admin, theirs).Position, why(admin, ours).Position}, []int{1, 2})
	admin.OK("team", "set", "team-b", "--weight", "1")
	admin.OK("team", "set", "default", "--weight", "10000")
	equal(t, "places in line", []int{why(admin, ours).Position, why(admin, theirs).Position}, []int{1, 2})
}
