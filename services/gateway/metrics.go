package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/internal/view"
	"github.com/berth/berth/pkg/events"
)

func gauge(name, help string, labels ...string) *telemetry.Gauge {
	return &telemetry.Gauge{Name: name, Help: help, Labels: labels}
}

// Every process has the state, but only gateways give these, so that most stacks have each figure once.
var (
	jobsGauge       = gauge("berth_jobs", "Jobs that have not ended.", "team", "state")
	oldestWaitGauge = gauge("berth_queue_oldest_wait_seconds",
		"The longest wait of a queued job, other than for other jobs, a pause or its not_before.", "team")
	teamGPUsGauge = gauge("berth_team_gpus", "GPUs that a team's jobs hold; a share counts as its fraction.", "team",
		"model")
	nodesGauge       = gauge("berth_nodes", "Nodes.", "backend", "health")
	drainedGauge     = gauge("berth_nodes_drained", "Nodes that take no new work until they are resumed.", "backend")
	gpusGauge        = gauge("berth_gpus", "GPUs and MIG slices of the nodes.", "model", "state")
	measuredGauge    = gauge("berth_gpus_measured", "GPUs with a current reading of their load.", "model")
	utilizationGauge = gauge("berth_gpu_utilization_ratio",
		"The mean load of the measured GPUs, from 0 to 1.", "model")
	memoryUsedGauge   = gauge("berth_gpu_memory_used_bytes", "Memory in use on the measured GPUs.", "model")
	heldIdleGauge     = gauge("berth_gpus_held_idle", "Measured GPUs that a job holds, and that are idle.", "model")
	reservationsGauge = gauge("berth_reservations", "Reservations that are not over.", "state")
)

// monitored adds the routes for an operator's tools, and counts every request.
func (g *gateway) monitored(routes http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", routes)
	g.Monitor.Routes(mux, g.adminsOnly)
	return g.Monitor.Observe(g.Tracer, mux)
}

func (g *gateway) measure(scrape telemetry.Scrape) {
	now := time.Now()
	g.Log.Query(func(st *state.State) {
		measureJobs(scrape, st, now)
		for _, live := range []events.ReservationState{
			events.ReservationIsUpcoming, events.ReservationIsOpen, events.ReservationIsDegraded,
		} {
			scrape.Add(reservationsGauge, 0, string(live))
		}
		for _, r := range st.Calendar() {
			scrape.Add(reservationsGauge, 1, string(view.Reservation(state.Caller{}, r, now).State))
		}
	})
	// A page at a time, so that the fold does not stand still for the whole fleet.
	models := map[string]*modelTotals{}
	for page, more := (events.NodesPage{}), true; more; more = page.Next != "" {
		q := events.NodesQuery{After: page.Next}
		g.Log.Query(func(st *state.State) { page = view.Nodes(st, state.Caller{}, q, g.Loads.Of, now) })
		for i := range page.Nodes {
			measureNode(scrape, &page.Nodes[i], models)
		}
	}
	for model, totals := range models {
		totals.report(scrape, model)
	}
}

// measureJobs costs the number of runs and of placed jobs, however long the queue is.
func measureJobs(scrape telemetry.Scrape, st *state.State, now time.Time) {
	for _, team := range st.Teams() {
		for _, live := range []events.State{
			events.Queued, events.Staging, events.Starting, events.Running, events.Stopping,
		} {
			scrape.Add(jobsGauge, 0, team.Name, string(live))
		}
		scrape.Raise(oldestWaitGauge, 0, team.Name)
		for model, milli := range team.InUse {
			if model != events.AnyModel {
				scrape.Add(teamGPUsGauge, float64(milli)/events.WholeGPU, team.Name, model)
			}
		}
	}
	for _, job := range slices.AppendSeq(st.Abandoned(), st.EachPlaced()) {
		scrape.Add(jobsGauge, float64(job.Size()), job.Team, string(job.State))
	}
	for run := range st.Classes() {
		first := run.First()
		scrape.Add(jobsGauge, float64(run.Len()), first.Team, string(events.Queued))
		if !first.IsGated(now) {
			scrape.Raise(oldestWaitGauge, now.Sub(longestWaiting(run, now)).Seconds(), first.Team)
		}
	}
}

// longestWaiting returns since when a job of the run has been in the queue. After those with holds the
// oldest come first, but one that has been put back has waited less than its age.
func longestWaiting(run *state.EquivalenceClass, now time.Time) time.Time {
	since := now
	if len(run.Blocks) > 0 {
		since = run.Blocks[0].Accepted.Time
	}
	for _, job := range run.Jobs {
		if job.Hold == nil && !job.Accepted.Time.Before(since) {
			break
		}
		since = state.Earliest(since, telemetry.QueuedSince(job, len(job.Attempts)+1))
	}
	return since
}

type modelTotals struct {
	byState                     map[events.GPUState]int
	measured, percent, heldIdle int
	memoryUsedMiB               int64
}

func measureNode(scrape telemetry.Scrape, node *events.NodeStatus, models map[string]*modelTotals) {
	for _, health := range []events.Health{events.Ready, events.Unreachable, events.Lost} {
		scrape.Add(nodesGauge, telemetry.Flag(node.State == health), node.Backend, string(health))
	}
	scrape.Add(drainedGauge, telemetry.Flag(node.Drained), node.Backend)
	for _, gpu := range node.GPUs {
		model := cmp.Or(gpu.Model, "unknown")
		if models[model] == nil {
			models[model] = &modelTotals{byState: map[events.GPUState]int{
				events.GPUFree: 0, events.GPUPartlyUsed: 0, events.GPUUsed: 0, events.GPUReserved: 0, events.GPUHeld: 0,
				events.GPUBusyOutside: 0, events.GPUFaulty: 0, events.GPUInQuarantine: 0, events.GPUUnavailable: 0,
			}}
		}
		totals := models[model]
		totals.byState[gpu.State]++
		if gpu.Load == nil {
			continue
		}
		totals.measured++
		totals.percent += gpu.Load.Percent
		totals.memoryUsedMiB += gpu.Load.MemoryUsedMiB
		if gpu.Load.IdleSince != nil && (gpu.State == events.GPUUsed || gpu.State == events.GPUPartlyUsed) {
			totals.heldIdle++
		}
	}
}

func (t *modelTotals) report(scrape telemetry.Scrape, model string) {
	for gpuState, count := range t.byState {
		scrape.Add(gpusGauge, float64(count), model, string(gpuState))
	}
	scrape.Add(heldIdleGauge, float64(t.heldIdle), model)
	scrape.Add(measuredGauge, float64(t.measured), model)
	if t.measured > 0 {
		scrape.Add(utilizationGauge, float64(t.percent)/100/float64(t.measured), model)
		scrape.Add(memoryUsedGauge, float64(t.memoryUsedMiB<<20), model)
	}
}
