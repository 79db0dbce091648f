//go:build linux

package main

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"

	"github.com/berth/berth/internal/support/json"
)

// The shapes of berth bench's nodes.
const (
	gpusPerNode = 8
	slots       = 64
)

const berthDoes = `berth, with its default settings, takes each job as a request of its own over NATS, with a password
and without TLS. It validates the job and checks its user's rights, syncs job.accepted, finds the best
node of the whole fleet, and syncs job.placed; facts that are written together share a sync. To run a
job, the agent checks it and gives it a port, syncs a record, makes a scratch folder, runs one process
under a supervisor, and captures its output and its exit code. It is finished once job.started,
attempt.ended and job.finished are synced. The nodes are simulated, so tasks get no cgroups. While
placing is measured no launcher runs, just as no kubelet does. Up to 1,000 requests are in flight.`

func measureBerth(ctx context.Context, berth, scenario string, nodes, jobs, singles int) (figures, error) {
	progress("berth: %s, %d jobs on %d nodes", scenario, jobs, nodes)
	text, err := outputOf(exec.CommandContext(ctx, berth, "bench", scenario, "--local", "--json",
		"--nodes", strconv.Itoa(nodes), "--jobs", strconv.Itoa(jobs), "--singles", strconv.Itoa(singles)))
	if err != nil {
		return figures{}, err
	}
	var report struct {
		Jobs      int     `json:"jobs"`
		PerSecond float64 `json:"jobs_per_second"`
		Placed    float64 `json:"single_placed_p50_ms"`
		Started   float64 `json:"single_process_start_p50_ms"`
	}
	err = json.Unmarshal(text, &report)
	found := figures{PerSecond: report.PerSecond, Median: max(report.Placed, report.Started)} // at most one is set
	if err != nil || report.Jobs != jobs || found.PerSecond == 0 || (found.Median == 0 && scenario != "members") {
		return found, fmt.Errorf("berth bench has not measured all %d jobs: %s", jobs, text)
	}
	return found, nil
}
