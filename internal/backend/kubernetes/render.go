package kubernetes

import (
	"cmp"
	"fmt"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/pkg/gpumodel"
)

// Render returns the objects that the launcher would create for a normalized job, in order.
// What only a stack knows is a placeholder in angle brackets.
func (settings Settings) Render(policy events.Policy, job events.JobSpec, team string) ([]any, error) {
	l, err := newLayout(settings, policy)
	if err != nil {
		return nil, err
	}
	if job.Stage == nil {
		return l.render(job, 1, policy, team)
	}
	stage, err := l.render(jobspec.StageOf(job), 1, policy, team)
	if err != nil {
		return nil, err
	}
	gang, err := l.render(job, 2, policy, team)
	return append(stage, gang...), err
}

func (l *layout) render(job events.JobSpec, attempt int, policy events.Policy, team string) ([]any, error) {
	b, places := l.imagine(job, team)
	b.Attempt.Attempt, b.HostMounts = attempt, policy.HostMounts
	b.Volumes = map[string]events.Volume{}
	for _, mount := range job.Mounts {
		volume, mapped := policy.Volumes[mount.Volume][l.Name]
		if mount.Volume == "" {
			continue
		} else if !mapped && len(policy.Volumes) > 0 {
			return nil, fmt.Errorf("the settings do not give the backend %s a volume %s", l.Name, mount.Volume)
		}
		b.Volumes[mount.Volume] = cmp.Or(volume, events.Volume{Claim: "<claim of " + mount.Volume + ">"})
	}
	var made, released, timed []any
	for i := range b.Tasks {
		secret := b.secret(i, places)
		for _, name := range job.Secrets {
			secret.StringData[name] = "<secret>"
		}
		made, released = append(made, b.pod(i)), append(released, secret)
		if job.Time > 0 {
			timed = append(timed, b.timer(i, timerSeconds(time.Time{}, time.Time{}, time.Duration(job.Time))))
		}
	}
	return append(append(made, released...), timed...), nil
}

// imagine places a job on nodes that have its first choice of GPUs.
func (l *layout) imagine(job events.JobSpec, team string) (b blueprint, places []whereabouts) {
	b = blueprint{layout: l, logID: "<log>", Attempt: &backend.Attempt{Name: cmp.Or(job.Name, "<name>"), Team: team, User: "<user>"}}
	b.Job, b.Attempt.Attempt, b.Spec, b.TraceParent = "<job>", 1, &job, "<traceparent>"
	rank := 0
	for _, pool := range job.Pools {
		for range pool.Size() {
			task := events.Task{Pool: pool.Name, Role: pool.Role, Node: fmt.Sprintf("<node-%d>", len(b.Tasks))}
			if pool.Role == events.Worker {
				task.Rank = new(rank)
				rank++
			}
			if len(pool.Resources.GPU) > 0 {
				choice := pool.Resources.GPU[0]
				resource := usualResource(choice.Model)
				if profile := gpumodel.Identify(gpumodel.SourceUser, choice.Model).MIGProfile; profile != "" {
					resource = migPrefix + profile // or the usual one, on a node with the single strategy
				}
				for _, gpu := range devices(nil, task.Node, resource, choice.Devices(), events.GPU{}) {
					task.GPUs = append(task.GPUs, events.TaskGPU{ID: gpu.ID})
				}
			}
			cores := cmp.Or(pool.Resources.CPU, new(events.Core*events.Cores(max(1, len(task.GPUs)))))
			task.Booked = events.Booking{CPUMilli: int64(*cores), MemoryBytes: int64(pool.Resources.Memory), DiskBytes: int64(pool.Resources.Disk)}
			places = append(places, whereabouts{address: fmt.Sprintf("<address-%d>", len(b.Tasks))})
			b.Tasks, b.Machines = append(b.Tasks, task), append(b.Machines, events.Machine{})
		}
	}
	return b, places
}
