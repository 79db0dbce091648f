package scheduler_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

type dice struct{ *rand.Rand }

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

// eachSeed names each run by its seed, so that a failure can be run again alone.
func eachSeed(t *testing.T, seeds int, test func(t *testing.T, d dice)) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) { test(t, dice{rand.New(rand.NewPCG(seed, 0))}) })
	}
}

func (d dice) node(i int, models ...string) string {
	var gpus string
	for range pick(d, 0, 1, 1, 1, 2) {
		gpus += cards(pick(d, 1, 2, 4), pick(d, models...))
	}
	host := fmt.Sprintf("cpu: %d, memory: %dGB, disk: %dGB", pick(d, 4, 8, 32), pick(d, 32, 128), pick(d, 100, 400))
	return node(fmt.Sprint("n-", i), gpus, host)
}

func (d dice) resources(gpus ...string) string {
	return needs(fmt.Sprintf("%s, cpu: %d, memory: %dGB, disk: %dGB", pick(d, gpus...), pick(d, 0, 1, 2, 6), pick(d, 0, 8, 40), pick(d, 0, 0, 80)))
}

func (d dice) job(roles []string, gpus ...string) string {
	var pools []string
	for i := range pick(d, 1, 1, 1, 2, 3) {
		role := "worker"
		if i > 0 {
			role = pick(d, roles...)
		}
		pools = append(pools, fmt.Sprintf("{name: p%d, role: %s, nodes: %d, %s}", i, role, pick(d, 1, 1, 1, 2), d.resources(gpus...)))
	}
	names := d.names("n-0", "n-1", "n-2", "n-3", "n-4", "machine")
	return fmt.Sprintf("priority: %d\npools: [%s]%s", pick(d, 10, 50, 50), strings.Join(pools, ", "), names)
}

// names gives some jobs node_names or exclude_nodes.
func (d dice) names(all ...string) string {
	d.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	some := strings.Join(all[:1+d.IntN(len(all)-1)], ", ")
	return pick(d, "", "", "", only(some), except(some))
}

func mayRunOn(job *events.JobSpec, name string) bool {
	return !slices.Contains(job.ExcludeNodes, name) && (len(job.NodeNames) == 0 || slices.Contains(job.NodeNames, name))
}

func (d dice) anyJob() string {
	return d.job([]string{"worker", "reducer", "evaluator"},
		"gpu: 0", "gpu: 0", "gpu: 1", "gpu: 2", "gpu: A100", "gpu: [A100:2, T4:1, 4]", "gpu: 0.3", "gpu: T4:0.5", "min_vram: 48GB",
		"gpu: shared, min_vram: 12GB", "gpu: A100-1g.10gb", "gpu: T4-SHARED")
}

func (d dice) world(t *testing.T) world {
	var nodes []string
	for i := range 2 + d.IntN(6) {
		nodes = append(nodes, d.node(i, a100, a100, a100s, t4, "name: GB10", "name: A100-1g.10gb", "name: T4-SHARED"))
	}
	w := newWorld(t, nodes...)
	if d.IntN(2) == 0 {
		w.offer("machine", cards(2, a100), 1+d.IntN(3), priced(d.IntN(3)))
	}
	return w
}

// disturb ends or cancels a job, or changes a node's health or a device's.
func (d dice) disturb(w world) {
	site, placed := pick(d, w.State.Sites()...), w.State.Placed()
	switch roll := d.IntN(10); {
	case roll < 4 && len(placed) > 0:
		w.Succeed(pick(d, placed...))
	case roll < 5 && len(placed) > 0:
		w.Requeue(pick(d, placed...), events.Reason{Code: events.CodeTaskLost, Node: site.Name}, 0)
	case roll < 6 && len(w.State.Queue()) > 0:
		w.Cancel(pick(d, w.State.Queue()...))
	case roll < 7 && !site.IsOffer:
		w.SetHealth(site.Name, events.Unreachable)
	case len(site.GPUs) > 0:
		w.change(site.Name, func(n *events.Node) {
			gpu := &n.GPUs[d.IntN(len(n.GPUs))]
			gpu.Fault, gpu.Busy = pick(d, "", "", "lost"), pick(d, false, false, true)
			if gpu.Fault != "" && d.IntN(2) == 0 {
				gpu.Name = ""
			}
		})
	}
}

// audit keeps its own books from the facts alone, and trusts neither the fold nor the matcher.
func audit(t *testing.T, log []events.Event) (placements int) {
	capacity, used := map[string]int64{}, map[string]int64{}
	specs, running := map[string]events.JobSpec{}, map[string][]events.Task{}
	book := func(tasks []events.Task, sign int64) {
		for _, task := range tasks {
			amounts := map[string]int64{task.Offer: 1}
			if task.Offer == "" {
				amounts = map[string]int64{task.Node + " cpu": task.Booked.CPUMilli, task.Node + " memory": task.Booked.MemoryBytes, task.Node + " disk": task.Booked.DiskBytes}
				for _, gpu := range task.GPUs {
					amounts[gpu.ID] += int64(gpu.Milli)
				}
			}
			for what, amount := range amounts {
				used[what] += sign * amount
				if sign > 0 && used[what] > capacity[what] {
					t.Fatalf("%s has %d booked of %d", what, used[what], capacity[what])
				}
			}
		}
	}
	for _, fact := range log {
		switch data := fact.Data.(type) {
		case *events.NodeReported:
			capacity[data.Name+" cpu"], capacity[data.Name+" memory"], capacity[data.Name+" disk"] = data.CPUMilli, data.MemoryBytes, data.DiskBytes
			for _, gpu := range data.GPUs {
				capacity[gpu.ID] = events.WholeGPU
				if gpu.Busy || gpu.Fault != "" {
					capacity[gpu.ID] = 0
				}
			}
		case *events.OfferReported:
			capacity[data.Name] = int64(data.Limit)
		case *events.JobAccepted:
			specs[data.ID] = data.Spec
		case *events.JobPlaced:
			auditGang(t, specs[fact.Subject], data.Tasks)
			running[fact.Subject] = data.Tasks
			book(data.Tasks, +1)
			placements++
		case *events.AttemptEnded:
			book(running[fact.Subject], -1)
		}
	}
	return placements
}

func auditGang(t *testing.T, job events.JobSpec, tasks []events.Task) {
	workersOn := map[string]int{}
	for _, pool := range job.Pools {
		own := slices.DeleteFunc(slices.Clone(tasks), func(task events.Task) bool { return task.Pool != pool.Name })
		if len(own) != pool.Size() {
			t.Fatalf("the pool %s has %d tasks of %d", pool.Name, len(own), pool.Size())
		}
		for _, task := range own {
			r := pool.Resources
			asked := slices.ContainsFunc(r.GPU, func(c events.GPUChoice) bool { return c.Devices() == len(task.GPUs) }) || len(r.GPU)+len(task.GPUs) == 0
			alike := len(task.GPUs) == len(own[0].GPUs) && !slices.ContainsFunc(task.GPUs, func(gpu events.TaskGPU) bool { return gpu.Model != own[0].GPUs[0].Model })
			if !asked || !alike || task.Booked.CPUMilli != int64(*r.CPU) || task.Booked.MemoryBytes < int64(r.Memory) || task.Booked.DiskBytes != int64(r.Disk) {
				t.Fatalf("the pool %s asks for %+v and gets %+v", pool.Name, r, own)
			}
			if !mayRunOn(&job, task.Site()) {
				t.Fatalf("a job for %v and not %v is on %s", job.NodeNames, job.ExcludeNodes, task.Site())
			}
			if pool.Role == events.Worker && task.Node != "" {
				workersOn[task.Node]++
				if workersOn[task.Node] > 1 {
					t.Fatalf("two workers share %s", task.Node)
				}
			}
		}
	}
}

func TestRandomWorkNeverOverbooksOrSplitsAGangAndIsDeterministic(t *testing.T) {
	eachSeed(t, 25, func(t *testing.T, d dice) {
		w := d.world(t)
		w.Submit(needs("cpu: 1"))
		for range 30 {
			for range d.IntN(3) {
				w.Submit(d.anyJob())
			}
			first, _ := new(scheduler.Scheduler).Round(w.State, w.Now)
			if again, _ := new(scheduler.Scheduler).Round(w.State, w.Now); !cmp.Equal(first, again) {
				t.Fatalf("one state gave two answers:\n%s", cmp.Diff(first, again))
			}
			w.round()
			d.disturb(w)
		}
		if audit(t, w.Log) == 0 {
			t.Error("nothing was placed")
		}
	})
}

func TestPlanSaysNowExactlyWhenARoundWouldPlaceTheJobAlone(t *testing.T) {
	eachSeed(t, 40, func(t *testing.T, d dice) {
		w := d.world(t)
		for range 25 {
			text := d.anyJob()
			plan, job := w.plan(text), w.Submit(text)
			if placed := plan.Verdict == events.Now; placed && !scheduler.CouldEverFit(w.State, state.Caller{Team: job.Team}, &job.Spec) || !placed && len(plan.Reasons) < 2 {
				t.Fatalf("%s fits now but never could, or is refused without a reason: %+v", text, plan)
			}
			w.round()
			w.wantAt(job, where(plan.Tasks))
			if job.State == events.Queued && (job.Waiting.Code == events.CodeNeverFits) != (plan.Verdict == events.Never) {
				t.Fatalf("%s waits with %s, and its plan says %s", text, job.Waiting.Code, plan.Verdict)
			}
			d.disturb(w)
			for len(w.State.Queue()) > 0 {
				w.Cancel(w.State.Queue()[0])
			}
		}
	})
}

// fitsBySearch tries every node for every task, with each model in turn for the whole gang.
func fitsBySearch(w world, job *events.JobSpec) bool {
	var tasks []events.Resources
	for _, pool := range job.Pools {
		tasks = append(tasks, slices.Repeat([]events.Resources{pool.Resources}, pool.Size())...)
	}
	var search func(tasks []events.Resources, model string, taken int) bool
	search = func(tasks []events.Resources, model string, taken int) bool {
		if len(tasks) == 0 {
			return true
		}
		r := tasks[0]
		for i, site := range w.State.Sites() {
			free := 0
			for at, gpu := range site.GPUs {
				if gpu.Model == model && site.Use.Milli[at] == 0 && events.Size(gpu.MemoryGiB)*events.GB >= r.MinVRAM.Size {
					free++
				}
			}
			gpus := len(r.GPU) == 0 || slices.ContainsFunc(r.GPU, func(c events.GPUChoice) bool { return c.Count <= free && (c.Model == "" || c.Model == model) })
			after := site.Use.Plus(events.Booking{CPUMilli: int64(*r.CPU), MemoryBytes: int64(r.Memory), DiskBytes: int64(r.Disk)})
			host := after.CPUMilli <= site.CPUMilli && after.MemoryBytes <= site.MemoryBytes && after.DiskBytes <= site.DiskBytes
			if taken&(1<<i) == 0 && gpus && host && mayRunOn(job, site.Name) && search(tasks[1:], model, taken|1<<i) {
				return true
			}
		}
		return false
	}
	return search(tasks, "A100", 0) || search(tasks, "T4", 0)
}

func TestExhaustiveSearchAgreesAboutWhichGangsFit(t *testing.T) {
	eachSeed(t, 60, func(t *testing.T, d dice) {
		var nodes []string
		for i := range 3 + d.IntN(4) {
			nodes = append(nodes, d.node(i, a100, a100s, t4))
		}
		w := newWorld(t, nodes...)
		for i := range 20 {
			text := d.job([]string{"worker"}, "gpu: 0", "gpu: 0", "gpu: 1", "gpu: 2", "gpu: A100", "gpu: [A100:2, T4:1]", "min_vram: 48GB")
			if got, want := w.plan(text).Verdict == events.Now, fitsBySearch(w, w.Spec(text)); got != want {
				t.Fatalf("%s\non %s\nfits: got %v, want %v", text, fleet(nodes...), got, want)
			}
			if i%5 == 4 {
				job := w.Submit(text)
				w.round()
				if job.State == events.Queued {
					w.Cancel(job) // the search knows nothing of holds
				}
			}
		}
	})
}
