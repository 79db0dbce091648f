package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

func (a *app) gpus() *cobra.Command {
	command := &cobra.Command{
		Use:     "gpus",
		Short:   "List every GPU, and who has it",
		Example: "  berth gpus --free",
		Args:    cobra.NoArgs,
	}
	onlyFree := command.Flags().Bool("free", false, "only the GPUs that are wholly free")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		nodes, counts, err := nodesWithGPUs(ctx, berth, *onlyFree)
		if err != nil {
			return err
		}
		gpus := []events.GPUStatus{}
		for _, node := range nodes {
			if node.ProbeError != "" {
				a.Notef("the GPUs of %s could not be read: %s", node.Name, node.ProbeError)
			}
			for _, gpu := range node.GPUs {
				counts[gpu.State]++
				if gpu.State == events.GPUFree || !*onlyFree {
					gpus = append(gpus, gpu)
				}
			}
		}
		return a.Result(gpus, func() {
			a.printGPUs(gpus)
			a.mentionOffers(ctx, berth)
			a.Notef("%s", describeFree(counts))
		})
	})
	return command
}

// nodesWithGPUs also counts the GPUs of the nodes that it leaves out.
func nodesWithGPUs(
	ctx context.Context, berth *client.Client, onlyFree bool,
) ([]events.NodeStatus, map[events.GPUState]int, error) {
	if onlyFree {
		return berth.FreeNodes(ctx)
	}
	nodes, err := berth.Nodes(ctx)
	return nodes, map[events.GPUState]int{}, err
}

func describeFree(counts map[events.GPUState]int) string {
	total := 0
	for _, gpus := range counts {
		total += gpus
	}
	summary := fmt.Sprintf("%d of %d GPUs are free", counts[events.GPUFree], total)
	if reserved := counts[events.GPUReserved]; reserved > 0 {
		summary += fmt.Sprintf(", and %d more are idle in reservations", reserved)
	}
	if held := counts[events.GPUHeld]; held > 0 {
		summary += fmt.Sprintf(", and %d more are held for queued jobs", held)
	}
	return summary
}

func (a *app) printGPUs(gpus []events.GPUStatus) {
	if len(gpus) == 0 {
		return
	}
	rows := [][]string{{"NODE", "GPU", "MODEL", "VRAM", "STATE", "JOBS", "NOTES"}}
	for _, gpu := range gpus {
		var notes []string
		if gpu.Simulated {
			notes = append(notes, "simulated")
		}
		if gpu.Kind != events.KindCard {
			notes = append(notes, string(gpu.Kind))
		}
		if gpu.Load != nil {
			notes = append(notes, fmt.Sprintf("%d%% utilised", gpu.Load.Percent))
		}
		if gpu.State == events.GPUPartlyUsed {
			notes = append(notes, events.GPUChoice{Milli: gpu.FreeMilli}.String()+" free")
		}
		if gpu.Reservation != nil {
			notes = append(notes, describeReserved(gpu.Reservation))
		}
		if gpu.Holder != "" {
			notes = append(notes, "held by "+gpu.Holder)
		} else if gpu.HeldMiB > 0 {
			notes = append(notes, fmt.Sprintf("%d MiB held outside berth", gpu.HeldMiB))
		}
		if gpu.Unwell() {
			notes = append(notes, cmp.Or(gpu.Quarantine, gpu.Fault))
		}
		rows = append(rows, []string{
			gpu.Node,
			gpu.ID,
			console.OrDash(gpu.Spelling()),
			describeVRAM(gpu.GPU),
			strings.ReplaceAll(string(gpu.State), "_", " "),
			console.OrDash(console.Summarize(gpu.Jobs, 2)),
			strings.Join(notes, ", "),
		})
	}
	a.Table("", rows)
}

func describeReserved(r *events.NodeReservation) string {
	if r.Start.After(time.Now()) {
		return fmt.Sprintf("reserved for %s (team %s) from %s", r.Name, r.Team, console.LocalTime(r.Start))
	}
	return fmt.Sprintf("reserved for %s (team %s) until %s", r.Name, r.Team, console.LocalTime(r.End))
}

// describeVRAM shows the size as sold and as measured, since min_vram can mean either.
func describeVRAM(gpu events.GPU) string {
	switch {
	case gpu.Unified:
		return "unified"
	case gpu.Kind == events.KindSlot:
		return "none promised"
	case gpu.VRAMMiB > 0:
		return fmt.Sprintf("%dGB (%d MiB)", gpu.MemoryGiB, gpu.VRAMMiB)
	case gpu.MemoryGiB > 0:
		return fmt.Sprintf("%dGB", gpu.MemoryGiB)
	}
	return "unknown"
}

func (a *app) nodes() *cobra.Command {
	return &cobra.Command{
		Use: "nodes", Short: "List the nodes, and what is free on each", Example: "  berth nodes", Args: cobra.NoArgs,
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			nodes, err := berth.Nodes(ctx)
			if err != nil {
				return err
			}
			return a.Result(nodes, func() {
				a.printNodes(nodes)
				a.mentionOffers(ctx, berth)
			})
		}),
	}
}

// mostLabels keeps a row readable, since a Kubernetes node may have a hundred. --json has them all.
const mostLabels = 6

func (a *app) printNodes(nodes []events.NodeStatus) {
	if len(nodes) == 0 {
		a.Notef("no node has joined; start one with berth agent")
		return
	}
	sizes := func(capacity, booked int64) string {
		return events.Size(max(0, capacity-booked)).Rounded() + "/" + events.Size(capacity).Rounded()
	}
	rows := [][]string{
		{"NODE", "STATE", "FREE GPUS", "FREE CPU", "FREE MEMORY", "FREE DISK", "CUDA", "ADDRESS", "AGENT", "NOTES"},
	}
	for _, node := range nodes {
		var notes []string
		if node.Simulated {
			notes = append(notes, "simulated")
		}
		if len(node.Labels) > mostLabels {
			notes = append(notes, fmt.Sprintf("%d labels", len(node.Labels)))
		} else {
			for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
				notes = append(notes, key+"="+node.Labels[key])
			}
		}
		if node.ProbeError != "" {
			notes = append(notes, node.ProbeError)
		}
		isFaulty := func(gpu events.GPUStatus) bool { return gpu.State == events.GPUFaulty }
		if i := slices.IndexFunc(node.GPUs, isFaulty); i >= 0 {
			notes = append(notes, node.GPUs[i].ID+": "+node.GPUs[i].Fault)
		}
		for _, id := range slices.Sorted(maps.Keys(node.Quarantines)) {
			notes = append(notes, fmt.Sprintf("%s is quarantined (%s)", id, node.Quarantines[id]))
		}
		if len(node.HeldFor) > 0 {
			notes = append(notes, "held for "+console.Summarize(node.HeldFor, 2))
		} else if node.Held {
			notes = append(notes, "held for another team's job")
		}
		if node.Reservation != nil {
			notes = append(notes, describeReserved(node.Reservation))
		}
		for _, window := range node.Maintenance {
			notes = append(notes, describeMaintenance(window))
		}
		state := string(node.State)
		if node.Excluded != "" {
			state = strings.TrimPrefix(state+", left out", string(events.Ready)+", ")
			notes = append(notes, node.Excluded)
		}
		node.Booked = node.Booked.Plus(node.Outside)
		if node.Drained {
			state = strings.TrimPrefix(state+", drained", string(events.Ready)+", ")
			notes = append(notes, cmp.Or(node.DrainReason, "takes no new work"))
			if node.Tasks > 0 {
				notes = append(notes, "still has "+countTasks(node.Tasks))
			} else {
				notes = append(notes, "empty")
			}
		}
		rows = append(rows, []string{
			node.Name,
			state,
			freeGPUs(node),
			fmt.Sprint(events.Cores(max(0, node.CPUMilli-node.Booked.CPUMilli)), "/", events.Cores(node.CPUMilli)),
			sizes(node.MemoryBytes, node.Booked.MemoryBytes),
			sizes(node.DiskBytes, node.Booked.DiskBytes),
			console.OrDash(string(node.CUDA)),
			node.Address,
			console.OrDash(node.AgentVersion),
			strings.Join(notes, ", "),
		})
	}
	a.Table("", rows)
}

func freeGPUs(node events.NodeStatus) string {
	if node.ProbeError != "" {
		return "probe failed"
	}
	free, total := map[string]int{}, map[string]int{}
	for _, gpu := range node.GPUs {
		if name := gpu.Spelling(); gpu.Kind.HandedOut() {
			total[name]++
			if gpu.State == events.GPUFree {
				free[name]++
			}
		}
	}
	var models []string
	for _, name := range slices.Sorted(maps.Keys(total)) {
		models = append(models, fmt.Sprintf("%d/%d %s", free[name], total[name], name))
	}
	return cmp.Or(strings.Join(models, ", "), "no GPUs")
}

// identified is the JSON of gpu identify.
type identified struct {
	Model       string `json:"model"`
	MemoryGiB   *int   `json:"memory_gib"`
	MIGProfile  string `json:"mig_profile"`
	Shared      bool   `json:"shared"`
	VGPUProfile string `json:"vgpu_profile"`
	Vendor      string `json:"vendor"`
	Known       bool   `json:"known"`
	Spelling    string `json:"spelling"`
}

func (a *app) gpu() *cobra.Command {
	identify := &cobra.Command{
		Use:   "identify NAME",
		Short: "Say which model a GPU's name or label means",
		Example: `  berth gpu identify "NVIDIA H100 80GB HBM3"
  berth gpu identify --source gke nvidia-tesla-a100`,
		Args: console.Arguments(1, math.MaxInt, "a GPU's name or label"),
	}
	kind := identify.Flags().
		String("source", string(gpumodel.SourceUser), fmt.Sprintf("the `kind` of name: one of %v", gpumodel.Sources()))
	identify.RunE = func(_ *cobra.Command, args []string) error {
		source, err := gpumodel.ParseSource(*kind)
		if err != nil {
			return console.Usagef("--source: %v", err)
		}
		name := strings.Join(args, " ")
		model, _, counted := strings.Cut(name, ":")
		if counted && source == gpumodel.SourceUser {
			name = model
		}
		gpu := gpumodel.Identify(source, name)
		if gpu.Model == "" {
			return fmt.Errorf("%q names no GPU model", name)
		}
		shown := identified{
			gpu.Model,
			nil,
			gpu.MIGProfile,
			gpu.Shared,
			gpu.VGPUProfile,
			gpu.Vendor,
			gpu.Known,
			gpu.String(),
		}
		size := "unknown, or it varies"
		if gpu.MemoryGiB > 0 {
			shown.MemoryGiB, size = &gpu.MemoryGiB, fmt.Sprintf("%dGB", gpu.MemoryGiB)
		}
		return a.Result(shown, func() {
			rows := [][]string{
				{
					"model",
					gpu.Model,
				},
				{"vendor", gpu.Vendor},
				{"size", size},
				{"MIG slice", gpu.MIGProfile},
				{"vGPU", gpu.VGPUProfile},
				{"shared", map[bool]string{true: "a time-sliced slot"}[gpu.Shared]},
				{"catalogue", map[bool]string{false: "not in it; the card keeps its own name"}[gpu.Known]},
				{"in a spec", "gpu: " + gpu.String()},
			}
			a.Table("", slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
		})
	}
	return console.Group("gpu", "Identify, quarantine or clear a GPU", identify, a.gpuQuarantine(), a.gpuClear())
}
