package scheduler_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/sim"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

var openb = flag.String("openb", "", "the `folder` of the Alibaba trace, for BenchmarkPlacingTheAlibabaTrace")

// rig is a state with a matcher that follows it. Unlike a world, it keeps no log and encodes nothing.
type rig struct {
	b       *testing.B
	st      *state.State
	now     time.Time
	matcher scheduler.Scheduler
	spent   time.Duration // CPU time, in rounds alone
}

func newRig(b *testing.B, nodes []events.Node) *rig {
	w := statetest.New(b, "")
	w.Report(statetest.Agent, nodes...)
	return &rig{b: b, st: w.State, now: w.Now}
}

func (r *rig) apply(facts ...events.Event) {
	for _, fact := range facts {
		r.now = r.now.Add(100 * time.Microsecond)
		fact.Sequence, fact.Time = r.st.Sequence+1, r.now
		if err := r.st.Apply(fact); err != nil {
			r.b.Fatal(err)
		}
	}
}

func (r *rig) submit(user int, job *events.JobSpec) *state.Job {
	id := fmt.Sprint("job-", r.st.Sequence)
	r.apply(events.Event{Team: fmt.Sprint("team-", user%5), Subject: id, Data: &events.JobAccepted{ID: id, User: fmt.Sprint("user-", user), Spec: *job}})
	return r.st.Job(id)
}

// cpuTime is the process's, so that it counts the garbage collector and not the machine's other work.
func (r *rig) cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		r.b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// settle runs rounds as the service does, until one writes nothing, and returns how many that took. Victims stop at once.
func (r *rig) settle() (rounds int) {
	for {
		began := r.cpuTime()
		facts, _ := r.matcher.Round(r.st, r.now)
		r.spent += r.cpuTime() - began
		rounds++
		if len(facts) == 0 {
			return rounds
		}
		r.apply(facts...)
		for _, fact := range facts {
			if evicted, ok := fact.Data.(*events.JobPreempted); ok {
				outcome := events.Outcome{State: events.Failed, Reason: evicted.Reason}
				r.apply(r.st.Job(fact.Subject).Fact(&events.AttemptEnded{Attempt: evicted.Attempt, Outcome: outcome, Requeued: true}))
			}
		}
	}
}

// benchPlacing reports what the rounds cost as jobs arrive one at a time, and by the hundreds.
func benchPlacing(b *testing.B, nodes []events.Node, jobs []*events.JobSpec) {
	for _, atOnce := range []int{1, 300} {
		b.Run(fmt.Sprint(atOnce, " at once"), func(b *testing.B) {
			var spent time.Duration
			for b.Loop() {
				r := newRig(b, nodes)
				for arrivals := range slices.Chunk(jobs, atOnce) {
					for _, job := range arrivals {
						r.submit(0, job)
					}
					r.settle()
				}
				spent += r.spent
				b.ReportMetric(float64(r.st.Queued()), "waiting")
			}
			b.ReportMetric(float64(spent.Microseconds())/float64(b.N*len(jobs)), "cpu-µs/job")
		})
	}
}

func BenchmarkPlacingUniformJobs(b *testing.B) {
	job := statetest.New(b, "").Spec(needs("gpu: 1, cpu: 4, memory: 16GB"))
	for _, size := range [][2]int{{4000, 1200}, {40_000, 12_000}} {
		b.Run(fmt.Sprintf("%d on %d nodes", size[0], size[1]), func(b *testing.B) {
			var nodes []events.Node
			for part := range size[1] / 1200 {
				nodes = append(nodes, statetest.Nodes(b, fleet(node(fmt.Sprint("h", part), cards(8, h100), roomy, "count: 1200")))...)
			}
			benchPlacing(b, nodes, slices.Repeat([]*events.JobSpec{job}, size[0]))
		})
	}
}

// The first half of the pods leaves room to spare. By the end the fleet is full, and some wait.
func BenchmarkPlacingTheAlibabaTrace(b *testing.B) {
	if *openb == "" {
		b.Skip("it needs the trace: add -openb FOLDER")
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(*openb, name))
		if err != nil {
			b.Fatal(err)
		}
		return data
	}
	nodes, err := sim.ReadFleet("nodes.csv", read("openb_node_list_gpu_node.csv"))
	if err != nil {
		b.Fatal(err)
	}
	for _, list := range []string{"default", "gpuspec33"} {
		trace, err := sim.ReadTrace("pods.csv", read("openb_pod_list_"+list+".csv"), 8)
		if err != nil {
			b.Fatal(err)
		}
		var jobs []*events.JobSpec
		for _, arrival := range trace.Arrivals {
			jobs = append(jobs, new(jobspec.ApplyDefaults(jobspec.Normalize(arrival.Spec), state.New().Policy)))
		}
		b.Run(list+"/could ever fit", func(b *testing.B) {
			r := newRig(b, nodes)
			for i := 0; b.Loop(); i++ {
				scheduler.CouldEverFit(r.st, state.Caller{Team: "team-0"}, jobs[i%len(jobs)])
			}
		})
		b.Run(list+"/half", func(b *testing.B) { benchPlacing(b, nodes, jobs[:len(jobs)/2]) })
		b.Run(list+"/all", func(b *testing.B) { benchPlacing(b, nodes, jobs) })
	}
}

// backlog is 100,000 jobs that wait for 1,200 full nodes.
type backlog struct {
	name          string
	shapes, users int
	timed, quotas bool
	preemptible   bool // every fourth shape, and every fourth job that runs
}

const backlogJobs = 100_000

func (l backlog) build(b *testing.B) (r *rig, waiting []*state.Job) {
	specs := statetest.New(b, "")
	shape := func(i int, resources string) *events.JobSpec {
		if l.timed {
			resources += limit(fmt.Sprint(1+i%7, "h"))
		}
		if l.preemptible && i%4 == 3 {
			resources += preemptible
		}
		return specs.Spec(resources)
	}
	var running, queued []*events.JobSpec
	for i := range l.shapes {
		gpu := []string{"1", "H100:8", "A100:2", "[H100:4, A100:4]", "0.5", "A100:1", "2"}[i%7]
		running = append(running, shape(i, needs("gpu: 1, cpu: 4, memory: 16GB")))
		queued = append(queued, shape(i, gang([]int{1, 1, 1, 2, 8}[i%5], fmt.Sprintf("gpu: %s, cpu: 4, memory: %dGB", gpu, 16+i/35))))
	}
	r = newRig(b, statetest.Nodes(b, fleet(node("h100", cards(8, h100), roomy, "count: 600"), node("a100", cards(8, a100), roomy, "count: 600"))))
	for i := range 1200 * 8 {
		r.submit(i%l.users, running[i%l.shapes])
	}
	r.settle()
	for team := 0; l.quotas && team < 2; team++ {
		r.apply(events.Event{Data: &events.TeamChanged{Team: events.Team{Name: fmt.Sprint("team-", team), Quota: map[string]int{"H100": 500 + 700*team}}}})
	}
	r.spent = 0
	for i := range backlogJobs {
		waiting = append(waiting, r.submit(i/l.shapes%l.users, queued[i%l.shapes]))
		if i%500 == 499 {
			r.settle()
		}
	}
	return r, waiting
}

func BenchmarkALongQueueOnAFullFleet(b *testing.B) {
	for _, l := range []backlog{
		{name: "one shape", shapes: 1, users: 1},
		{name: "one shape with limits", shapes: 1, users: 1, timed: true},
		{name: "mixed", shapes: 200, users: 20},
		{name: "mixed with limits", shapes: 200, users: 20, timed: true},
		{name: "mixed with quotas", shapes: 200, users: 20, timed: true, quotas: true},
		{name: "mixed with evictions", shapes: 200, users: 20, timed: true, preemptible: true},
	} {
		b.Run(l.name, func(b *testing.B) {
			r, waiting := l.build(b)
			queuing := r.spent
			for i, name := range []string{"front", "middle", "back"} {
				b.Run("why at the "+name, func(b *testing.B) {
					began := r.cpuTime()
					for b.Loop() {
						if plan := explain.Why(r.st, waiting[i*(backlogJobs-1)/2], r.now); plan.Verdict != events.Later {
							b.Fatalf("got %s", plan.Verdict)
						}
					}
					b.ReportMetric((r.cpuTime()-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
				})
			}
			b.Run("a job ends", func(b *testing.B) {
				r.spent = 0
				rounds, outcome := 0, events.Outcome{State: events.Succeeded}
				for i := 0; b.Loop(); i++ {
					if site := r.st.Sites()[i*37%1200]; len(site.Tasks) > 0 {
						job := site.Tasks[0].Job
						r.apply(job.Fact(&events.AttemptEnded{Attempt: len(job.Attempts), Outcome: outcome}), job.Fact(&events.JobFinished{Outcome: outcome}))
					}
					rounds += r.settle()
				}
				b.ReportMetric(r.spent.Seconds()*1000/float64(rounds), "cpu-ms/round")
				b.ReportMetric(float64(queuing.Microseconds())/backlogJobs, "cpu-µs/queued")
			})
		})
	}
}
