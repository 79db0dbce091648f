package lepton

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/core/capacity"
	"github.com/berth/berth/internal/core/scheduler"
	"github.com/berth/berth/internal/core/scheduler/explain"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// Render returns the jobs that the launcher would create for a normalized job, in order, if the
// workspace had the stock shapes. What only a stack or a workspace knows is a placeholder in angle brackets.
func (settings Settings) Render(policy events.Policy, job events.JobSpec, _ string) (bodies []any, err error) {
	w := &Workspace{settings: settings, volumes: volumesOf(settings, policy)}
	for _, mount := range job.Mounts {
		if _, mapped := w.volumes[mount.Volume]; !mapped && len(w.volumes) > 0 {
			return nil, fmt.Errorf("the settings do not give the backend %s a volume %s", settings.Name, mount.Volume)
		}
	}
	google := polling.GoogleReservationRegion(job.Reservation) != ""
	if google && job.Spill {
		job.Reservation = ""
		job.Spill = false // it gets here only by leaving the reservation
	} else if google {
		return nil, &events.Refusal{Reason: events.Reason{Code: events.CodeBadReservation, Message: fmt.Sprintf(
			"reservation: %.80q is Google's; name one of Lepton's, or add spill", job.Reservation)}}
	}
	attempts := []events.JobSpec{job}
	if job.Stage != nil {
		attempts = []events.JobSpec{jobspec.StageOf(job), job}
	}
	for i, asks := range attempts {
		b, err := w.placeholderRequest(asks, i+1)
		if err != nil {
			return nil, err
		}
		bodies = append(bodies, b.request())
	}
	return bodies, nil
}

func (w *Workspace) placeholderRequest(job events.JobSpec, number int) (b requestBuilder, err error) {
	// A name must be valid, so the job's own stands in for the ID that makes it distinct.
	b = requestBuilder{
		Attempt:       &backend.Attempt{Volumes: map[string]events.Volume{}},
		pullSecrets:   w.settings.PullSecrets,
		reservationID: job.Reservation,
		jobName:       ownerOf("<log>", w.settings.Name).jobName(job.Name, keyOf(job.Name, number)),
	}
	b.Job = "<job>"
	b.Attempt.Attempt = number
	b.Spec = &job
	b.TraceParent = "<traceparent>"
	for _, name := range job.Secrets {
		b.secretNames = append(b.secretNames, "<secret for "+name+">")
	}
	for _, mount := range job.Mounts {
		b.Volumes[mount.Volume] = cmp.Or(w.volumes[mount.Volume], events.Volume{
			Path: "<path of " + mount.Volume + ">",
			From: "<storage of " + mount.Volume + ">",
		})
	}

	st := state.New()
	st.Rules = backend.Kinds{Kind}.Rules()
	for _, fact := range capacity.Offers(st, w.settings.Name, w.stockOffers(job)) {
		fact.Sequence = st.Sequence + 1
		if err := st.Apply(fact); err != nil {
			return b, err
		}
	}
	// Only what chooses a shape is left for the matcher.
	asks := jobspec.Normalize(events.JobSpec{
		Pools:      job.Pools,
		Lepton:     job.Lepton,
		NodeLabels: job.NodeLabels,
		Same:       job.Same,
		Backends:   []string{kindName},
	})
	imagined := scheduler.Imagined(st, state.Caller{}, jobspec.ApplyDefaults(asks, st.Policy))
	plan := explain.Why(st, imagined, time.Now())
	if plan.Verdict != events.Now {
		message := "none of Lepton's stock shapes fits, and lepton.shape can name one of the workspace's own: the job"
		for _, reason := range plan.Reasons {
			message += " " + reason.Message + ";"
		}
		return b, &events.Refusal{
			Reason: events.Reason{Code: events.CodeNeverFits, Message: strings.TrimSuffix(message, ";")},
		}
	}
	b.Tasks = plan.Tasks
	b.Machines = []events.Machine{st.SiteOf(plan.Tasks[0]).Machine}
	return b, nil
}

// stockOffers has room for the whole job. A shape with GPUs gets a part of its node, which may be any size.
func (w *Workspace) stockOffers(job events.JobSpec) (offers []events.Offer) {
	group := nodeGroup{Metadata: metadata{ID: cmp.Or(job.Lepton.NodeGroup, "<node group>")}}
	if job.Lepton.NodeGroup == "" && len(w.settings.NodeGroups) == 1 {
		group.Metadata.ID = "<ID of " + w.settings.NodeGroups[0] + ">"
	}
	pool := job.Pools[0]
	shapes := stockShapes()
	pinned := job.Lepton.Shape
	if pinned != "" && !slices.ContainsFunc(shapes, func(s shapeSpec) bool { return s.Name == pinned }) {
		own := shapeSpec{Name: pinned}
		if len(pool.Resources.GPU) > 0 {
			first := pool.Resources.GPU[0]
			own.GPUs = float64(max(1, first.Devices()))
			own.GPUType = cmp.Or(first.Model, "GPU")
			own.VRAMMiB = float64(pool.Resources.MinVRAM.Size / events.MB)
		}
		shapes = append(shapes, own)
	}
	if pool.Role == events.Stager { // which no key can pin
		shapes = append(shapes, shapeSpec{Name: "<a larger shape without GPUs>"})
	}
	const plenty = 1 << 50
	for _, s := range shapes {
		m := w.machineOf(group, shape{Spec: s}, "stock", []host{{node: &node{}}})
		m.CPUMilli = cmp.Or(m.CPUMilli, plenty)
		m.MemoryBytes = cmp.Or(m.MemoryBytes, plenty)
		m.DiskBytes = plenty
		m.CUDA = pool.Resources.MinCUDA
		m.Terms.Teams = nil
		offers = append(offers, events.Offer{Machine: m, Limit: pool.Size()})
	}
	return offers
}

// stockShapes is those that every workspace may have.
func stockShapes() []shapeSpec {
	shapes := []shapeSpec{
		{Name: "cpu.small", CPU: 1, MemoryMiB: 4 << 10}, {Name: "cpu.medium", CPU: 2, MemoryMiB: 8 << 10},
		{Name: "cpu.large", CPU: 4, MemoryMiB: 16 << 10},
		{Name: "gpu.a10", GPUType: "A10", GPUs: 1}, {Name: "gpu.a10.6xlarge", GPUType: "A10", GPUs: 1},
	}
	for _, card := range []string{"a100-40gb", "a100-80gb", "h100-sxm"} {
		for _, count := range []int{1, 2, 4, 8} {
			name := strings.Replace("gpu."+strconv.Itoa(count)+"x"+card, ".1x", ".", 1)
			shapes = append(shapes, shapeSpec{
				Name:    name,
				GPUType: gpumodel.Identify(gpumodel.SourceLepton, name).String(),
				GPUs:    float64(count),
			})
		}
	}
	return shapes
}
