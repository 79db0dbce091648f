package vertex

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/pkg/events"
)

type (
	customJob struct {
		DisplayName string            `json:"displayName"`
		Labels      map[string]string `json:"labels"`
		JobSpec     jobSpec           `json:"jobSpec"`
	}
	jobSpec struct {
		WorkerPoolSpecs []workerPool `json:"workerPoolSpecs"`
		Scheduling      scheduling   `json:"scheduling"`
		ServiceAccount  string       `json:"serviceAccount,omitempty"`
		Network         string       `json:"network,omitempty"`
	}
	scheduling struct {
		Strategy        string `json:"strategy"`
		Timeout         string `json:"timeout"`
		MaxWaitDuration string `json:"maxWaitDuration,omitempty"`
		DisableRetries  bool   `json:"disableRetries"`
	}
	workerPool struct {
		ReplicaCount  int           `json:"replicaCount,omitempty,string"`
		MachineSpec   machineSpec   `json:"machineSpec,omitzero"`
		DiskSpec      diskSpec      `json:"diskSpec,omitzero"`
		NFSMounts     []nfsMount    `json:"nfsMounts,omitempty"`
		ContainerSpec containerSpec `json:"containerSpec,omitzero"`
	}
	machineSpec struct {
		MachineType         string    `json:"machineType"`
		AcceleratorType     string    `json:"acceleratorType,omitempty"`
		AcceleratorCount    int       `json:"acceleratorCount,omitempty"`
		ReservationAffinity *affinity `json:"reservationAffinity,omitempty"`
	}
	affinity struct {
		Type   string   `json:"reservationAffinityType"`
		Key    string   `json:"key,omitempty"`
		Values []string `json:"values,omitempty"`
	}
	diskSpec struct {
		BootDiskType   string `json:"bootDiskType"`
		BootDiskSizeGB int64  `json:"bootDiskSizeGb"`
	}
	nfsMount struct {
		Server     string `json:"server"`
		Path       string `json:"path"`
		MountPoint string `json:"mountPoint"`
	}
)

// A pool's position is its role.
const (
	chiefPool = iota
	workersPool
	reducersPool
	evaluatorsPool
)

// The labels by which jobs are found, and bills are split.
const (
	logLabel     = "berth-log"
	backendLabel = "berth-backend"
	attemptLabel = "berth-attempt"
	teamLabel    = "berth-team"
	userLabel    = "berth-user"
)

// maxRunTime is the timeout of a job without a time limit, for which Vertex AI would otherwise use 7 days.
const maxRunTime = 28 * 24 * time.Hour

// replica is where a task is among Vertex AI's pools.
type replica struct{ pool, index int }

func (r replica) String() string { return fmt.Sprintf("workerpool%d-%d", r.pool, r.index) }

// replicaOf relies on a gang's tasks being listed pool by pool.
func replicaOf(tasks []events.Task, index int) replica {
	switch task := tasks[index]; {
	case task.Role == events.Reducer || task.Role == events.Evaluator:
		first := slices.IndexFunc(tasks, func(other events.Task) bool { return other.Role == task.Role })
		if task.Role == events.Reducer {
			return replica{reducersPool, index - first}
		}
		return replica{evaluatorsPool, index - first}
	case task.Rank != nil && *task.Rank > 0:
		return replica{workersPool, *task.Rank - 1}
	}
	return replica{pool: chiefPool}
}

func (r *Region) bodyOf(attempt *backend.Attempt) (body customJob, err error) {
	job := attempt.Spec
	suffix := fmt.Sprintf(" (%s, attempt %d)", attempt.Job, attempt.Attempt)
	body.DisplayName = strings.TrimSpace(fmt.Sprintf("%.*s%s", 128-len(suffix), attempt.Name, suffix))
	body.Labels = map[string]string{
		logLabel:     labelValue(r.logID),
		backendLabel: labelValue(r.settings.Name),
		attemptLabel: keyOf(attempt.Job, attempt.Attempt),
		teamLabel:    labelValue(attempt.Team), userLabel: labelValue(attempt.User),
	}
	maps.Copy(body.Labels, job.Vertex.Labels)
	body.JobSpec = jobSpec{
		Scheduling:     r.schedulingOf(attempt),
		ServiceAccount: cmp.Or(job.Vertex.ServiceAccount, cmp.Or(r.settings.ServiceAccounts...)),
		Network:        cmp.Or(job.Vertex.Network, cmp.Or(r.settings.Networks...)),
	}
	pools := make([]workerPool, evaluatorsPool+1)
	for task := range attempt.Tasks {
		at := replicaOf(attempt.Tasks, task)
		if at.index == 0 {
			pools[at.pool], err = r.poolOf(attempt, task)
			if err != nil {
				return body, err
			}
		}
		pools[at.pool].ReplicaCount++
		body.JobSpec.WorkerPoolSpecs = pools[:max(len(body.JobSpec.WorkerPoolSpecs), at.pool+1)]
	}
	return body, nil
}

func (r *Region) schedulingOf(attempt *backend.Attempt) scheduling {
	job := attempt.Spec
	timeout := maxRunTime
	if job.Time > 0 {
		timeout = time.Duration(job.Time + *job.Grace) // berth keeps the limit itself
	}
	s := scheduling{Strategy: "STANDARD", DisableRetries: true}
	if job.Vertex.FlexStart && attempt.Tasks[0].Role != events.Stager {
		s.Strategy = "FLEX_START"
		s.MaxWaitDuration = polling.Seconds(time.Duration(r.settings.Machine("").StartWithin)) + "s"
		timeout = min(timeout, time.Duration(maxFlexTime))
	} else if job.Preemptible && !r.hasReservation(job) {
		s.Strategy = "SPOT"
	}
	s.Timeout = polling.Seconds(timeout) + "s"
	return s
}

// hasReservation is false for a job that has spilled here out of a reservation elsewhere.
func (r *Region) hasReservation(job *events.JobSpec) bool {
	return polling.GoogleReservationRegion(job.Reservation) == r.settings.Region
}

func (r *Region) poolOf(attempt *backend.Attempt, task int) (workerPool, error) {
	m, err := machineOf(attempt.Tasks[task].Offer)
	if err != nil {
		return workerPool{}, err
	}
	job := attempt.Spec
	asked := attempt.Pool(task)
	pool := workerPool{
		MachineSpec:   machineSpec{MachineType: m.Type, AcceleratorType: m.Accelerator, AcceleratorCount: m.GPUs},
		DiskSpec:      diskSpec{m.DiskTypes[0], int64(minDisk+asked.Resources.Disk+1<<30-1) >> 30},
		ContainerSpec: containerOf(attempt, task, m),
	}
	if asked.Image == "" {
		pool.ContainerSpec.ImageURI = reducerImage(r.settings.Region)
	}
	if asked.Role == events.Worker {
		pool.DiskSpec.BootDiskType = cmp.Or(job.Vertex.BootDiskType, pool.DiskSpec.BootDiskType)
	}
	switch {
	case len(asked.Resources.GPU) == 0 || !r.hasReservation(job):
	case job.Spill: // the one affinity that falls back to on demand cannot name a reservation
		pool.MachineSpec.ReservationAffinity = &affinity{Type: "ANY_RESERVATION"}
	default:
		pool.MachineSpec.ReservationAffinity = &affinity{
			"SPECIFIC_RESERVATION",
			"compute.googleapis.com/reservation-name",
			[]string{job.Reservation},
		}
	}
	for i, mount := range job.Mounts {
		if volume := attempt.Volumes[mount.Volume]; volume.Server == "" {
			return pool,
				fmt.Errorf("the settings do not give the backend %s a volume %s", r.settings.Name, mount.Volume)
		} else if !asked.Command.IsZero() {
			pool.NFSMounts = append(pool.NFSMounts, nfsMount{volume.Server, volume.Path, mountPoint(i)})
		}
	}
	return pool, nil
}

func reducerImage(region string) string {
	registry := "us"
	continent, _, _ := strings.Cut(region, "-")
	switch continent {
	case "europe", "me", "africa":
		registry = "europe"
	case "asia", "australia":
		registry = "asia"
	}
	return registry + "-docker.pkg.dev/vertex-ai-restricted/training/reductionserver:latest"
}

func keyOf(job string, attempt int) string { return labelValue(fmt.Sprintf("%s-%d", job, attempt)) }

// labelValue keeps text that a label can hold, and makes other text distinct with a hash.
func labelValue(text string) string {
	const longest = 63
	plain := strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || ('a' <= r && r <= 'z') || ('0' <= r && r <= '9') {
			return r
		}
		return '_'
	}, strings.ToLower(text))
	if plain == text && len(text) <= longest {
		return text
	}
	return fmt.Sprintf("%.*s-%.6x", longest-13, plain, sha256.Sum256([]byte(text)))
}
