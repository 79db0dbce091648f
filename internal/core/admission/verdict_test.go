package admission_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

func TestAcceptedJobIsInNormalForm(t *testing.T) {
	d := newDesk(t)
	accepted := d.accept(userA, submission("k", `{"command": "/opt/train.sh --fast", "nodes": 2, "resources": {"gpu": "l4"}, "env": {"HF_TOKEN": "x"}}`))
	pools := accepted.Spec.Pools
	if len(pools) != 1 || pools[0].Size() != 2 || pools[0].Resources.GPU.String() != "L4:1" || accepted.Spec.Grace == nil {
		t.Errorf("the spec is %+v", accepted.Spec)
	}
	if accepted.Name != "train.sh" || accepted.User != userA.User {
		t.Errorf("the job is %s of %s", accepted.Name, accepted.User)
	}
	if !slices.ContainsFunc(accepted.Warnings, func(warning string) bool { return strings.Contains(warning, "env.HF_TOKEN") }) {
		t.Errorf("the warnings %q do not mention a token in the clear", accepted.Warnings)
	}
}

func TestRepeatFindsTheFirstVerdictWhateverHasChanged(t *testing.T) {
	d := newDesk(t)
	first := d.accept(userA, submission("k", `{"command": "true", "resources": {"gpu": "L4"}}`, inheriting("A=1")))
	d.Apply("intake", admission.ChangeSettings(d.State, events.Policy{Defaults: events.Defaults{Time: events.Duration(time.Hour)}})...)
	d.Report(statetest.Agent)
	verdict := d.decide(userA, nil, submission("k", `{"nodes": 1, "resources": {"gpu": "l4:1"}, "command": "true"}`, inheriting("A=2")))
	if !verdict.Repeat || verdict.Fact.Subject != first.ID {
		t.Errorf("got %s, want job %s again", d.text(verdict.Fact), first.ID)
	}
}

func TestSameKeyWithAnotherSpecConflicts(t *testing.T) {
	d := newDesk(t)
	first := d.accept(userA, submission("k", plainSpec))
	verdict := d.decide(userA, nil, submission("k", `{"command": "false"}`))
	d.expectRefusal(verdict, events.CodeKeyConflict, first.ID)
	if verdict.Fact.Subject == first.ID || d.State.Job(first.ID).State != events.Queued {
		t.Errorf("the rejection touches the first job: %s", d.text(verdict.Fact))
	}
}

func TestKeyBelongsToAUserAndASource(t *testing.T) {
	d := newDesk(t)
	event := submission("k", plainSpec)
	d.accept(userA, event)
	d.accept(userB, event)
	d.accept(state.Caller{Team: userA.Team, User: "user-c"}, event)
	d.accept(userA, strings.Replace(event, `"test"`, `"other"`, 1))
	if jobs := len(d.State.Queue()); jobs != 4 {
		t.Errorf("there are %d jobs, want 4", jobs)
	}
}

func TestAnUnknownBackendIsRefusedByName(t *testing.T) {
	d := newDesk(t)
	d.expectRefusal(d.decide(userA, nil, submission("k", `{"command": "true", "backends": ["vertex"]}`)), events.CodeUnsupported, "backends[0]:")
}

func TestWhatOnlyAContainerHasIsRefusedOnAProcess(t *testing.T) {
	for mention, keys := range map[string]string{
		"mounts: only a container":        `"mounts": [{"source": "/data", "target": "/data"}]`,
		"resources.shm: only a container": `"resources": {"shm": "1GB"}`,
		"there is no volume datasets":     `"image": "example/train:1", "mounts": [{"volume": "datasets", "target": "/data"}]`,
	} {
		d := newDesk(t)
		d.expectRefusal(d.decide(userA, nil, submission("k", `{"command": "true", `+keys+`}`)), events.CodeInvalidSpec, mention)
	}
}
