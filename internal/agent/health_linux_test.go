package agent_test

import (
	"testing"
	"time"

	"github.com/berth/berth/internal/agent/hardware"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/events"
)

func (r *rig) breakGPU(gpu, message string, at time.Time) {
	r.locked(func() {
		r.gpuErrors = append(r.gpuErrors, hardware.Error{GPUError: events.GPUError{GPU: gpu, ID: message, Message: message}, At: at})
	})
}

func TestACrashIsLaidOnlyToANewErrorOfItsOwnCard(t *testing.T) {
	gpus := cards("GPU-a", "GPU-b", "GPU-c")
	r := newRig(t, append(gpus, events.GPU{ID: "MIG-1", Index: 2, Parent: "GPU-c"})...)
	r.breakGPU("GPU-a", "cleared", time.Now())
	r.breakGPU("GPU-b", "before the agent's first start", time.Now().Add(-time.Hour))
	if got := r.report().GPUErrors; len(got) != 1 || got[0].ID != "cleared" {
		t.Errorf("the node reports %+v", got)
	}
	// No survey comes between the error and the crash.
	r.every = time.Hour
	r.restart()
	r.order(r.starting("sound", untilReleased+"; exit 1", "GPU-a"), r.starting("broken", untilReleased+"; exit 1", "MIG-1"))
	r.await("sound", attempts.Running)
	r.await("broken", attempts.Running)
	r.breakGPU("GPU-c", "XID 48", time.Now())
	r.release()
	for job, want := range map[string]string{"sound": "", "broken": "GPU-c: XID 48"} {
		if got := r.await(job, attempts.Exited).GPUFault; got != want {
			t.Errorf("the crash of %s is laid to %q, want %q", job, got, want)
		}
	}
	r.eventually("the error to be reported at once", func() bool { return len(r.node.GPUErrors) == 2 })
}
