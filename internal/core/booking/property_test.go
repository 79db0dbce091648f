package booking_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/core/booking"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// crowd is teams that book, submit, extend and release at random. The stack's audit checks
// that no node is promised twice, and that no job trespasses.
type crowd struct {
	*stack
	*rand.Rand
	failures bool
}

func pick[T any](c *crowd, from ...T) T { return from[c.IntN(len(from))] }

func (c *crowd) someReservation() *state.Reservation {
	if len(c.State.Calendar()) == 0 {
		return nil
	}
	r := pick(c, c.State.Calendar()...)
	c.as(r.Team)
	return r
}

func (c *crowd) book() {
	asked := c.reservationSpec(fmt.Sprintf("name: r%d, nodes: %d, resources: {gpu: %s}, start: %s, for: %dm, lend_idle: %t, same: '%s'",
		c.State.Sequence, 1+c.IntN(3), pick(c, "H100:8", "A100", "8"), pick(c, "now", fmt.Sprintf("+%dm", 1+c.IntN(600))), 10+c.IntN(300), c.IntN(3) == 0, pick(c, "", "", "rack")))
	verdict := c.ask(asked)
	refusal := verdict.Refusal()
	if refusal == nil || refusal.NextStart.IsZero() {
		return
	}
	asked.Start = events.At(refusal.NextStart)
	if _, again := admission.PlanReservation(c.State, c.caller(), events.ReservationPlanQuery{Create: asked}, c.Now); again != nil {
		c.t.Fatalf("the next window does not work:\n%v\n%v", refusal, again)
	}
}

func (c *crowd) submit() {
	keys := fmt.Sprintf("nodes: %d, resources: {gpu: %s}, preemptible: %t, priority: %d, grace: %s", pick(c, 1, 1, 1, 2, 3),
		pick(c, "8", "H100:4", "1", "A100:8", "0.5"), c.IntN(3) == 0, pick(c, 10, 50), pick(c, "1s", "30s", "10m"))
	if c.IntN(8) > 0 {
		keys += fmt.Sprintf(", time: %dm", 5+c.IntN(240))
	}
	if c.IntN(6) == 0 {
		keys += ", stage: {command: fetch}"
	}
	if c.IntN(2) == 0 {
		if r := c.someReservation(); r != nil {
			keys += fmt.Sprintf(", reservation: %s, spill: %t", r.Name, c.IntN(3) == 0)
		}
	}
	job := c.jobSpec(keys)
	plan, refusal := admission.Plan(c.State, c.caller(), *job, c.Now)
	accepted := c.State.Job(c.ask(job).Subject)
	if refusal == nil && job.Stage == nil && (plan.Verdict == events.Now) != (accepted != nil && len(accepted.Attempts) > 0) {
		c.t.Fatalf("%s: the plan was %+v", keys, plan)
	}
}

func (c *crowd) act() {
	c.as(pick(c, "a", "b", "c"))
	switch placed, choice := c.State.Placed(), c.IntN(20); {
	case choice < 3:
		c.book()
	case choice < 10:
		c.submit()
	case choice < 13 && len(placed) > 0:
		c.exit(pick(c, placed...), pick(c, 0, 0, 0, 1))
	case choice < 14 && len(placed) > 0:
		c.ask(&events.JobUpdate{ID: c.as(placed[0].Team).State.Placed()[0].ID, Time: new(events.Duration(c.IntN(600)) * events.Duration(time.Minute))})
	case choice < 16:
		if r := c.someReservation(); r != nil {
			c.ask(pick[any](c, &events.ReservationExtend{ID: r.ID, For: events.Duration(1+c.IntN(200)) * events.Duration(time.Minute)},
				&events.ReservationExtend{ID: r.ID, For: events.Duration(time.Hour)}, &events.ReservationRelease{ID: r.ID}))
		}
	case c.failures:
		drained := slices.DeleteFunc(slices.Clone(c.State.Sites()), func(site *state.Site) bool { return !site.Drained })
		if r := c.someReservation(); r != nil && c.IntN(3) >= len(drained) {
			c.drain(pick(c, r.Nodes...).Name)
		} else if len(drained) > 0 {
			c.resume(pick(c, drained...).Name)
		}
	}
	c.pass(time.Duration(c.IntN(1200)) * time.Second)
}

// check holds at every moment at which the services are at rest, and so at every start.
func (c *crowd) check() {
	for _, r := range c.State.Calendar() {
		if len(r.Nodes) != r.Spec.Size() || r.Opened == r.Start.After(c.Now) || !r.End.After(c.Now) {
			c.t.Fatalf("at %s, %s is %+v", c.Now, r.Name, r)
		}
		whole := true
		for _, site := range r.Nodes {
			whole = whole && site.InService()
			for _, placed := range site.Tasks {
				job := placed.Job
				if r.Opened && job.Last().Reservation != r && (!r.Spec.LendIdle || !job.Spec.Preemptible || job.Last().Stage) {
					// A borrower of a replacement has its grace period, and non-preemptible work there may finish.
					whole = whole && job.Spec.Preemptible
					if !c.failures || (job.State != events.Stopping && !slices.Contains(r.Clearing, site.Name)) {
						c.t.Fatalf("at %s, %s is not whole: %s has %+v, which is %s", c.Now, r.Name, site.Name, job.Spec, job.State)
					}
				}
			}
		}
		if (!whole && r.Degraded == nil) || (!c.failures && r.Degraded != nil) {
			c.t.Fatalf("at %s, %s is whole: %t, and degraded: %+v", c.Now, r.Name, whole, r.Degraded)
		}
	}
	// What the cores remember decides nothing.
	placements, _ := new(scheduler.Scheduler).Round(c.State, c.Now)
	openings, _ := new(booking.Monitor).Step(c.State, c.Now)
	if facts := slices.Concat(placements, openings, new(booking.Granter).Round(c.State, c.Now)); len(facts) > 0 {
		c.t.Fatalf("at %s, a new instance would write %+v", c.Now, facts[0].Data)
	}
}

func TestNoNodeIsPromisedTwiceAndEveryReservationIsWholeUnlessHardwareFailed(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			fleet := []string{nodes("h", 3, h100, "labels: {rack: r1}"), nodes("i", 2, h100, "labels: {rack: r2}"), nodes("a", 3, a100, "labels: {rack: r2}"), nodes("cpu", 1)}
			c := &crowd{stack: newStack(t, fleet...), Rand: rand.New(rand.NewPCG(seed, 0)), failures: seed%2 == 1}
			c.tick = c.check
			if seed%4 > 1 {
				c.setTeam(events.Team{Name: "a", Quota: map[string]int{"H100": 16}})
				c.setTeam(events.Team{Name: "b", Ceiling: map[string]int{events.AnyModel: 32}})
			}
			for range 120 {
				c.act()
			}
			c.pass(30 * 24 * time.Hour)
			for _, r := range c.State.Reservations() {
				h, length := r.Hours(c.Now), max(0, state.Earliest(r.End, r.ClosedAt).Sub(r.Start).Hours())
				if sum, want := h.Used+h.Lent+h.Idle+h.Unavailable, float64(8*len(r.Nodes))*length; !r.Over() || math.Abs(sum-want) > 1e-6 {
					t.Errorf("%s has %+v, which is not %f in all", r.Name, h, want)
				}
				for _, job := range r.Jobs() {
					if !job.Spec.Spill && !job.State.Final() && job.State != events.Staging {
						t.Errorf("a job of %s is still %s", r.Name, job.State)
					}
					for _, attempt := range job.Attempts {
						if attempt.Reservation != nil && attempt.EndedAt.After(r.End) {
							t.Errorf("a job ran until %s, and %s ended at %s", attempt.EndedAt, r.Name, r.End)
						}
					}
				}
			}
			for _, fact := range c.Log {
				seen[fact.Type()]++
			}
		})
	}
	for _, eventType := range []string{
		events.TypeReservationRefused, events.TypeReservationExtended, events.TypeReservationReassigned, events.TypeReservationRestored, events.TypeJobPreempted,
	} {
		if seen[eventType] < 10 {
			t.Errorf("the seeds led to only %d of %s", seen[eventType], eventType)
		}
	}
}
