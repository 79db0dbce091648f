package test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

// occupy returns a job once it runs. It runs until it is stopped.
func occupy(home *berthtest.Home, flags ...string) events.Job {
	return home.AwaitState(home.Submit(append(flags, "--", "sleep", "600")...), events.Running)
}

// awaitFact returns once a job has a fact of a type.
func awaitFact(t *testing.T, home *berthtest.Home, job, eventType string) {
	t.Helper()
	berthtest.Await(t, eventType+" of job "+job, func() bool { return countOf(home.Facts("--job", job), eventType) > 0 })
}

// staysQueued checks that the matcher has seen a job, and has passed it over.
func staysQueued(t *testing.T, home *berthtest.Home, job string) {
	t.Helper()
	berthtest.Await(t, "the matcher to consider job "+job, func() bool { return len(home.Facts("--job", job)) > 1 })
	if status := home.Job(job); status.State != events.Queued {
		t.Fatalf("job %s is %s, and should wait", job, status.State)
	}
}

func why(home *berthtest.Home, job string) events.Plan {
	return berthtest.JSON[events.Plan](home, "why", job)
}

func hasReason(t *testing.T, plan events.Plan, code events.Code) {
	t.Helper()
	if !slices.ContainsFunc(plan.Reasons, func(reason events.Reason) bool { return reason.Code == code }) {
		t.Errorf("no reason is %s: %+v", code, plan.Reasons)
	}
}

// restart kills a stack outright, and starts it again.
func restart(home *berthtest.Home, up *berthtest.Process) *berthtest.Process {
	up.Kill(syscall.SIGKILL)
	return home.Up("--fleet", "fleet.yaml")
}

func TestAHoldLetsOnlyShortJobsPass(t *testing.T) {
	home := newHome(t, 2)
	up := home.Up("--fleet", "fleet.yaml")
	blocker := occupy(home, "--gpu", "8", "--time", "2h")
	gang := home.Submit("--gpu", "8", "--nodes", "2", "--time", "1h", "--", "true")
	awaitFact(t, home, gang, events.TypeJobHeld)
	long := home.Submit("--gpu", "1", "--time", "5h", "--", "true")
	unlimited := home.Submit("--gpu", "1", "--", "true")
	restart(home, up)

	short := occupy(home, "--gpu", "1", "--time", "10m")
	staysQueued(t, home, long)
	staysQueued(t, home, unlimited)
	contains(t, "the refusal", home.Exits(1, "update", short.ID, "--time", "5h").Stderr, "held")
	home.OK("update", short.ID, "--time", "20m")
	for _, node := range berthtest.JSON[[]events.NodeStatus](home, "nodes") {
		equal(t, node.Name+" is held for", node.HeldFor, []string{gang})
	}

	plan := why(home, gang)
	equal(t, "why", []any{plan.Verdict, plan.Position, slices.Sorted(slices.Values(plan.Expected))}, []any{events.Later, 1, []string{"node-1", "node-2"}})
	if plan.Start == nil || plan.Start.Sub(blocker.StartedAt.Add(2*time.Hour)).Abs() > 5*time.Minute {
		t.Errorf("the expected start is %v, and the blocker's two hours began at %v", plan.Start, blocker.StartedAt)
	}
	contains(t, "why", home.OK("why", gang), "1st", "node-1")
	equal(t, "the next in line", why(home, long).Position, 2)
	imagined := berthtest.JSON[events.Plan](home, "plan", "--gpu", "1", "--time", "5h")
	equal(t, "a plan", []any{imagined.Verdict, imagined.Position}, []any{events.Later, 4})
	contains(t, "its remedies", strings.Join(imagined.Remedies, "\n"), "--time")

	home.OK("cancel", blocker.ID, short.ID)
	home.OK("wait", gang, long, unlimited)
	for _, later := range []string{long, unlimited} {
		equal(t, "the gang went first", home.Job(gang).Attempts[0].PlacedAt.Before(home.Job(later).Attempts[0].PlacedAt), true)
	}
}

func TestARemedyReallyStartsTheJob(t *testing.T) {
	home := newStack(t, 2)
	occupy(home, "--gpu", "8", "--time", "1h")
	plan := berthtest.JSON[events.Plan](home, "plan", "--gpu", "8", "--nodes", "2")
	contains(t, "the remedies", strings.Join(plan.Remedies, "\n"), "--nodes 1")
	home.OK("run", "--gpu", "8", "--nodes", "1", "--", "true")
}

func TestAnEvictedJobHasItsGraceAndRunsAgainForFree(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	// Its one retry is left for the failure of the second attempt.
	victim := home.Submit("--gpu", "4", "--preemptible", "--priority", "10", "--retries", "1", "--grace", "10m", "--command",
		"case $BERTH_ATTEMPT in 1) trap 'echo term >> warnings; "+untilFile("saved")+"; exit 0' TERM; touch started; "+idle+";; 2) exit 1;; esac")
	home.AwaitFile("started")
	firm := occupy(home, "--gpu", "4", "--priority", "0")
	// Evicting the victim would not make room for this one.
	whole := home.Submit("--gpu", "8", "--priority", "20", "--", "true")
	staysQueued(t, home, whole)
	equal(t, "evictions in vain", countOf(home.Facts("--job", victim), events.TypeJobPreempted), 0)
	home.OK("cancel", whole)

	urgent := home.Submit("--gpu", "4", "--command", "[ -e saved ]")
	home.AwaitFile("warnings")
	restart(home, up)
	equal(t, "in the grace period", []events.State{home.Job(victim).State, home.Job(urgent).State}, []events.State{events.Stopping, events.Queued})
	hasReason(t, why(home, urgent), events.CodePreempting)
	home.Write("saved", "")
	home.OK("wait", urgent, victim)

	job := home.Job(victim)
	endedAs(t, job, events.Succeeded, events.CodeCompleted, 3)
	equal(t, "the first attempt", job.Attempts[0].Reason.Code, events.CodePreempted)
	equal(t, "the urgent job went first", home.Job(urgent).Attempts[0].PlacedAt.Before(job.Attempts[1].PlacedAt), true)
	equal(t, "evictions", countOf(home.Facts("--all"), events.TypeJobPreempted), 1)
	equal(t, "signals", home.Read("warnings"), "term\n")
	equal(t, "the job that is not preemptible", home.Job(firm.ID).State, events.Running)
}

func TestAnEvictedGangThatMayNotRequeueIsKilledAndFails(t *testing.T) {
	home := newStack(t, 2)
	victim := home.Submit("--gpu", "8", "--nodes", "2", "--preemptible", "--priority", "10", "--requeue=false", "--retries", "3", "--grace", "1s",
		"--command", "trap '' TERM; "+saveNumber("$$", "pid$NODE_RANK")+"; exec sleep 600")
	tasks := []int{awaitNumber(t, home, "pid0"), awaitNumber(t, home, "pid1")}
	home.OK("run", "--gpu", "1", "--", "true")
	home.Exits(125, "wait", victim)
	endedAs(t, home.Job(victim), events.Failed, events.CodePreempted, 1)
	equal(t, "the tasks live", []bool{berthtest.Alive(tasks[0]), berthtest.Alive(tasks[1])}, []bool{false, false})
}

func TestAfterWaitsForSuccessAndPassesFailureOn(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	contains(t, "the refusal", home.Run("submit", "--after", "nothing", "--", "true").Stderr, "--after", "nothing")
	equal(t, "jobs after a refusal", home.OK("jobs", "--all", "--json"), "[]\n")

	prepare := home.Submit("--name", "prepare", "--command", untilFile("release")+"; echo prepare >> order")
	home.Submit("--name", "train", "--after", "prepare", "--command", "echo train >> order")
	last := home.Submit("--after", "train,"+prepare, "--command", "echo last >> order")
	broken := home.Submit("--name", "broken", "--command", untilFile("release")+"; exit 4")
	child := home.Submit("--name", "child", "--after", "broken", "--after", "prepare", "--", "true")
	grandchild := home.Submit("--after", "child", "--", "true")
	// A later job of the same name changes nothing.
	home.OK("run", "--name", "prepare", "--", "true")
	restart(home, up)
	equal(t, "the reason", home.Job("train").Reason.Code, events.CodeDependency)
	hasReason(t, why(home, "train"), events.CodeDependency)

	home.Write("release", "")
	home.OK("wait", last)
	equal(t, "the order", home.Read("order"), "prepare\ntrain\nlast\n")
	late := home.Submit("--after", broken, "--", "true")
	for job, cause := range map[string]string{child: broken, grandchild: child, late: broken} {
		contains(t, "wait", home.Exits(125, "wait", job).Stderr, cause)
		endedAs(t, home.Job(job), events.Failed, events.CodeDependencyFailed, 0)
	}
	home.OK("run", "--after", prepare, "--", "true")
}

func TestUpdateReordersTheQueue(t *testing.T) {
	home := newHome(t, 1)
	up := home.Up("--fleet", "fleet.yaml")
	blocker := occupy(home, "--gpu", "8")
	first := home.Submit("--gpu", "8", "--priority", "20", "--command", "echo first >> order")
	second := home.Submit("--gpu", "8", "--priority", "10", "--name", "second", "--command", "echo second >> order")
	staysQueued(t, home, first)
	job := berthtest.JSON[events.Job](home, "update", "second", "--priority", "40", "--time", "90m")
	equal(t, "the job", []any{job.ID, *job.Spec.Priority, job.Spec.Time}, []any{second, 40, events.Duration(90 * time.Minute)})
	contains(t, "no limit", home.OK("update", second, "--time", "none"), "priority 40", "none")
	contains(t, "above the cap", home.Exits(1, "update", second, "--priority", "51").Stderr, "--priority", "at most 50")
	contains(t, "no change", home.Exits(2, "update", second).Stderr, "--time", "--priority")
	home.Exits(2, "update", second, "--priority", "101")
	home.Exits(2, "update", second, "--time", "soon")
	restart(home, up)
	equal(t, "places in line", []int{why(home, second).Position, why(home, first).Position}, []int{1, 2})
	home.OK("cancel", blocker.ID)
	home.OK("wait", first, second)
	equal(t, "the order", home.Read("order"), "second\nfirst\n")
	contains(t, "too late", home.Exits(1, "update", second, "--priority", "1").Stderr, "succeeded")
}

func TestUpdateMovesARunningJobsLimit(t *testing.T) {
	forEachVictim(t, func(t *testing.T, home *berthtest.Home, start func() *berthtest.Process) {
		victim := start()
		berth := home.Client()
		adopted := occupy(home, "--time", "1h")
		limit := func(job events.Job, to time.Duration) {
			t.Helper()
			if _, err := berth.Update(t.Context(), events.JobUpdate{ID: job.ID, Time: new(events.Duration(to))}); err != nil {
				t.Fatal(err)
			}
		}
		const short = 6 * time.Second
		longer := occupy(home, "--time", short.String())
		limit(longer, time.Hour)
		// It started later, so once it has ended the first limit of the other has passed.
		shorter := occupy(home)
		limit(shorter, short)
		home.Exits(125, "wait", shorter.ID)
		endedAs(t, home.Job(shorter.ID), events.Failed, events.CodeTimeLimit, 1)
		contains(t, "a limit that has passed", home.Exits(2, "update", adopted.ID, "--time", "1s").Stderr, "has run for")

		victim.Kill(syscall.SIGKILL)
		start()
		limit(adopted, time.Since(*adopted.StartedAt).Truncate(time.Second)+3*time.Second)
		home.Exits(125, "wait", adopted.ID)
		endedAs(t, home.Job(adopted.ID), events.Failed, events.CodeTimeLimit, 1)
		equal(t, "the job with the longer limit", home.Job(longer.ID).State, events.Running)
	})
}

func TestALimitThatChangesWhileTheAgentIsAwayTakesEffect(t *testing.T) {
	home := newHome(t, 1)
	home.Up("--without", "agent")
	agent := startAgent(home, "node")
	job := occupy(home, "--time", "1h")
	agent.Kill(syscall.SIGKILL)
	home.OK("update", job.ID, "--time", (time.Since(*job.StartedAt).Truncate(time.Second) + 5*time.Second).String())
	startAgent(home, "node")
	home.Exits(125, "wait", job.ID)
	endedAs(t, home.Job(job.ID), events.Failed, events.CodeTimeLimit, 1)
}
