package sim

import (
	"fmt"
	"strings"
	"time"

	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// Bounds on a trace's numbers, far above real ones.
const (
	maxSeconds = 4e9
	maxAmount  = 1e10
	maxGPUs    = 256
)

var noCommand = events.Command{Script: "true"}

func seconds(value float64) time.Duration { return time.Duration(value * float64(time.Second)) }

func readJobsCSV(name string, data []byte, gpusPerNode int) ([]Arrival, error) {
	t := openTable(name, data)
	var read func() Arrival
	switch {
	case t.has("gpu_milli"):
		t.require("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
		read = t.alibabaPod
	case t.has("num_gpus"):
		t.require("timestamp", "duration", "num_gpus")
		read = func() Arrival { return t.phillyJob(gpusPerNode) }
	default:
		t.fail("this is neither JSON lines nor a known trace; the first line of a CSV must be the header " +
			"of the Alibaba pod list (with gpu_milli) or of Philly (with num_gpus)")
	}
	var arrivals []Arrival
	for t.next() {
		arrivals = append(arrivals, read())
	}
	return arrivals, t.err
}

// alibabaPod reads a row of cluster-trace-gpu-v2023. Without times, pods arrive together and never end.
func (t *table) alibabaPod() Arrival {
	arrival := Arrival{At: epoch, Duration: Forever, Team: defaultTeam, User: defaultUser, Spec: events.JobSpec{
		Name: t.text("name"), Command: noCommand,
		Resources: events.Resources{
			CPU:    new(events.Cores(t.whole("cpu_milli", maxAmount))),
			Memory: events.Size(t.whole("memory_mib", maxAmount)) * events.MB,
		},
	}}
	choice := events.GPUChoice{Count: int(t.whole("num_gpu", maxGPUs))}
	milli := int(t.whole("gpu_milli", events.WholeGPU))
	if choice.Count == 0 && milli > 0 {
		t.fail("gpu_milli: %d does not go with num_gpu 0; a share needs num_gpu 1", milli)
	} else if choice.Count > 0 && milli < events.WholeGPU {
		if choice.Count > 1 || milli == 0 {
			t.fail("gpu_milli: %d does not go with num_gpu %d; only one GPU can be shared, by 1 to 999",
				milli, choice.Count)
		}
		choice = events.GPUChoice{Milli: milli}
	}
	for model := range strings.SplitSeq(t.text("gpu_spec"), "|") {
		choice.Model = strings.TrimSpace(model)
		if choice.Model == "" && t.text("gpu_spec") != "" {
			t.fail("gpu_spec: %.40q has an empty model; write it like T4|P100, or leave it empty for any",
				t.text("gpu_spec"))
		} else if choice.Devices() > 0 {
			arrival.Spec.Resources.GPU = append(arrival.Spec.Resources.GPU, choice)
		}
	}
	if !t.has("creation_time") {
		return arrival
	}
	start := t.number("creation_time", maxSeconds)
	arrival.At = epoch.Add(seconds(start))
	if t.text("scheduled_time") != "" {
		start = t.number("scheduled_time", maxSeconds)
	}
	if t.text("deletion_time") != "" {
		arrival.Duration = seconds(t.number("deletion_time", maxSeconds) - start)
		if arrival.Duration < 0 {
			t.fail("deletion_time: the pod is deleted before it starts")
		}
	}
	return arrival
}

// phillyJob reads a row of Microsoft's Philly trace, whose virtual clusters become teams. A
// job that is larger than a node is spread evenly over as few as will hold it.
func (t *table) phillyJob(gpusPerNode int) Arrival {
	at, err := time.Parse(time.DateTime, strings.TrimSuffix(strings.Replace(t.text("timestamp"), "T", " ", 1), "Z"))
	if err != nil {
		t.fail("timestamp: %.40q is not a time like 2017-10-03 14:05:00", t.text("timestamp"))
	}
	arrival := Arrival{
		At: at, Duration: seconds(t.number("duration", maxSeconds)), Team: defaultTeam, User: defaultUser,
		Spec: events.JobSpec{Name: fmt.Sprintf("line-%d", t.line), Command: noCommand},
	}
	if cluster := strings.ToLower(t.text("cluster")); cluster != "" {
		arrival.Team = cluster
		if !events.ValidName(cluster) || cluster == events.FleetTeam {
			t.fail("cluster: %.40q cannot name a team; use a-z, 0-9, _ and -", cluster)
		}
	}
	gpus := int(t.whole("num_gpus", 1e6))
	perNode := max(1, gpusPerNode)
	if gpus == 0 {
		t.fail("num_gpus: every job of this trace has at least one GPU")
	}
	nodes := max(1, (gpus+perNode-1)/perNode)
	for i, count := range []int{nodes - gpus%nodes, gpus % nodes} {
		if count == 0 {
			continue
		}
		pool := events.Pool{Name: fmt.Sprintf("worker%d", i), Nodes: new(count)}
		pool.Resources.GPU = events.GPUChoices{{Count: gpus/nodes + i}}
		pool.Resources.CPU = new(events.Cores(0)) // the trace says nothing of CPUs
		arrival.Spec.Pools = append(arrival.Spec.Pools, pool)
	}
	return arrival
}

func readNodesCSV(name string, data []byte) ([]events.Node, error) {
	t := openTable(name, data)
	t.require("sn", "cpu_milli", "memory_mib", "gpu", "model")
	var nodes []events.Node
	taken := map[string]bool{}
	for t.next() {
		node := config.FleetNode{
			Name:   t.text("sn"),
			CPU:    events.Cores(t.whole("cpu_milli", maxAmount)),
			Memory: events.Size(t.whole("memory_mib", maxAmount)) * events.MB,
			GPUs:   []config.FleetGPU{{Name: t.text("model"), Count: new(int(t.whole("gpu", maxGPUs)))}},
		}
		if !jobspec.ValidNodeName(node.Name) || taken[node.Name] {
			t.fail("sn: %.80q is taken, or cannot name a node; use letters, digits, ., _ and -", node.Name)
		} else if *node.GPUs[0].Count > 0 && node.GPUs[0].Name == "" {
			t.fail("model: the node has GPUs, but no model")
		}
		taken[node.Name] = true
		nodes = append(nodes, node.Node(node.Name))
	}
	if len(nodes) == 0 {
		t.fail("there are no nodes here")
	}
	return nodes, t.err
}
