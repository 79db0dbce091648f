//go:build unix

package leptontest

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/berth/berth/internal/backend/polling/pollingtest"
)

// Images with which the stand-in does something other than run the job's command.
const (
	ImageMissing = "example/missing" // its pull fails, so the job stays Starting
	ImageIdle    = "example/idle"    // it runs until it is stopped, with no process
)

// OwnCommand is every image's own.
const OwnCommand = `echo "the image's own command has the rank $NODE_RANK"`

type replica struct {
	*pollingtest.Replica // nil if it has no process
	id                   string
	node                 *node
	created              time.Time
}

func (s *Server) schedule() {
	for _, j := range s.jobs {
		if j.state == "Queueing" && !s.habits.Stuck {
			s.start(j)
		} else if len(j.live) > 0 || j.outcome != "" {
			j.reap()
		}
	}
}

// choices lists the nodes of the job's reservation, then the unreserved ones, and with bursting the rest.
func (j *job) choices() []*node {
	var own, open, others []*node
	for _, n := range j.group.nodes {
		at := slices.IndexFunc(j.group.Reservations, func(r Reservation) bool {
			return r.holds() && slices.Contains(r.Nodes, n.id)
		})
		asked := j.Spec.Reservation
		switch {
		case n.unhealthy:
		case at < 0:
			open = append(open, n)
		case asked != nil && j.group.reservation(asked.ID) == &j.group.Reservations[at]:
			own = append(own, n)
		case asked != nil && asked.Burst:
			others = append(others, n)
		}
	}
	return slices.Concat(own, open, others)
}

// start starts all of a job's replicas or none.
func (s *Server) start(j *job) {
	var nodes []*node
	for _, n := range j.choices() {
		after := n.others.plus(n.used, 1).plus(j.size, 1)
		for after.gpus <= j.group.GPUs && after.cores <= nodeCores && len(nodes) < j.Spec.Completions {
			after = after.plus(j.size, 1)
			nodes = append(nodes, n)
		}
	}
	if len(nodes) < j.Spec.Completions {
		return
	}
	j.state = "Running"
	j.failed = 0
	j.succeeded = 0
	if j.Spec.Container.Image == ImageMissing {
		j.state = "Starting"
		j.warning = "ErrImagePull"
	}
	for index, n := range nodes {
		r := &replica{id: fmt.Sprintf("%s-%d%s", j.id, index, suffix()), node: n, created: time.Now()}
		if j.state == "Running" && j.Spec.Container.Image != ImageIdle {
			r.Replica = pollingtest.Start(s.t, s.containerOf(j, index))
		}
		n.used = n.used.plus(j.size, 1)
		j.replicas = append(j.replicas, r)
		j.live = append(j.live, r)
	}
}

func (s *Server) containerOf(j *job, index int) pollingtest.Container {
	c := pollingtest.Container{Command: j.Spec.Container.Command, Literal: []string{
		fmt.Sprint("LEPTON_JOB_WORKER_INDEX=", index), fmt.Sprint("LEPTON_JOB_TOTAL_WORKERS=", j.Spec.Completions),
		"LEPTON_JOB_NAME=" + j.id,
		fmt.Sprint("LEPTON_JOB_FAILURE_COUNT=", j.failures),
		fmt.Sprint("LEPTON_RESOURCE_ACCELERATOR_NUM=", j.size.gpus),
	}}
	if j.Spec.Connected {
		c.Literal = append(c.Literal, "LEPTON_JOB_WORKER_PREFIX=worker", "LEPTON_SUBDOMAIN="+j.id+"-job-svc")
	}
	if len(c.Command) == 0 {
		c.Command = []string{"sh", "-c", OwnCommand}
	}
	for _, env := range j.Spec.Envs {
		if env.From == nil {
			c.Env = append(c.Env, env.Name+"="+*env.Value)
		} else if value, exists := s.secrets[env.From.Secret]; exists {
			c.Literal = append(c.Literal, env.Name+"="+value)
		} else {
			s.t.Errorf("the secret %s was deleted before the job %s had started", env.From.Secret, j.id)
		}
	}
	return c
}

func (j *job) stop() {
	j.Spec.Stopped = true
	j.end("Stopped")
}

// end signals the replicas once. Only they decide how long they take.
func (j *job) end(outcome string) {
	if j.outcome == "" {
		for _, r := range j.live {
			if r.Replica != nil {
				r.Terminate()
			}
		}
	}
	if j.outcome != "Deleted" {
		j.outcome = outcome
		j.state = map[string]string{
			"Stopped":  "Stopping",
			"Deleted":  "Deleting",
			"Failed":   "Terminating",
			"Queueing": "Terminating",
		}[outcome]
	}
}

func (j *job) reap() {
	j.live = slices.DeleteFunc(j.live, func(r *replica) bool {
		code := 143
		gone := j.outcome != ""
		if r.Replica != nil {
			code, gone = r.Exit()
		}
		if !gone {
			return false
		}
		r.node.used = r.node.used.plus(j.size, -1)
		if code == 0 {
			j.succeeded++
		} else {
			j.failed++
		}
		return true
	})
	retries := j.Spec.WorkerRetries == nil || j.Spec.JobRetries == nil || *j.Spec.WorkerRetries+*j.Spec.JobRetries > 0
	switch {
	case j.outcome != "" || j.failed == 0:
	case retries && j.failures == 0:
		j.failures++
		j.end("Queueing")
	default:
		j.end("Failed")
	}
	if len(j.live) > 0 {
		return
	}
	j.state = cmp.Or(j.outcome, "Completed")
	j.outcome = ""
	if j.state != "Queueing" {
		j.ended = time.Now()
	}
}
