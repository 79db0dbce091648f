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
	cc, err := newClusterConfig(settings, policy)
	if err != nil {
		return nil, err
	}
	if job.Stage == nil {
		return cc.render(job, 1, policy, team)
	}
	stage, err := cc.render(jobspec.StageOf(job), 1, policy, team)
	if err != nil {
		return nil, err
	}
	gang, err := cc.render(job, 2, policy, team)
	return append(stage, gang...), err
}

func (cc *clusterConfig) render(job events.JobSpec, attempt int, policy events.Policy, team string) ([]any, error) {
	b, locations := cc.placeholderAttempt(job, team)
	b.Attempt.Attempt = attempt
	b.HostMounts = policy.HostMounts
	b.Volumes = map[string]events.Volume{}
	for _, mount := range job.Mounts {
		volume, mapped := policy.Volumes[mount.Volume][cc.Name]
		if mount.Volume == "" {
			continue
		} else if !mapped && len(policy.Volumes) > 0 {
			return nil, fmt.Errorf("the settings do not give the backend %s a volume %s", cc.Name, mount.Volume)
		}
		b.Volumes[mount.Volume] = cmp.Or(volume, events.Volume{Claim: "<claim of " + mount.Volume + ">"})
	}
	var made, released, timed []any
	for i := range b.Tasks {
		secret := b.secret(i, locations)
		for _, name := range job.Secrets {
			secret.StringData[name] = "<secret>"
		}
		made = append(made, b.pod(i))
		released = append(released, secret)
		if job.Time > 0 {
			timed = append(timed, b.timer(i, timerSeconds(time.Time{}, time.Time{}, time.Duration(job.Time))))
		}
	}
	return append(append(made, released...), timed...), nil
}

// placeholderAttempt places a job on made-up nodes that have its first choice of GPUs.
func (cc *clusterConfig) placeholderAttempt(job events.JobSpec, team string) (b podBuilder, locations []location) {
	b = podBuilder{
		clusterConfig: cc,
		logID:         "<log>",
		Attempt:       &backend.Attempt{Name: cmp.Or(job.Name, "<name>"), Team: team, User: "<user>"},
	}
	b.Job = "<job>"
	b.Attempt.Attempt = 1
	b.Spec = &job
	b.TraceParent = "<traceparent>"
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
				profile := gpumodel.Identify(gpumodel.SourceUser, choice.Model).MIGProfile
				if profile != "" {
					resource = migPrefix + profile // or the usual one, on a node with the single strategy
				}
				for _, gpu := range devices(nil, task.Node, resource, choice.Devices(), events.GPU{}) {
					task.GPUs = append(task.GPUs, events.TaskGPU{ID: gpu.ID})
				}
			}
			cores := cmp.Or(pool.Resources.CPU, new(events.Core*events.Cores(max(1, len(task.GPUs)))))
			task.Booked = events.Booking{
				CPUMilli:    int64(*cores),
				MemoryBytes: int64(pool.Resources.Memory),
				DiskBytes:   int64(pool.Resources.Disk),
			}
			locations = append(locations, location{address: fmt.Sprintf("<address-%d>", len(b.Tasks))})
			b.Tasks = append(b.Tasks, task)
			b.Machines = append(b.Machines, events.Machine{})
		}
	}
	return b, locations
}
