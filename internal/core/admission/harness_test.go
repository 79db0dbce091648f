package admission_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/state/statetest"
	"github.com/berth/berth/pkg/events"
)

const (
	fleet     = "nodes: [{name: node, count: 2, cpu: 8, memory: 64GB, gpus: [{name: NVIDIA L4, count: 2}]}]"
	plainSpec = `{"command": "true"}`
)

var (
	userA = state.Caller{Team: "team-a", User: "user-a"}
	userB = state.Caller{Team: "team-b", User: "user-b"}
)

// structured builds an event. Each of more is a further member, like `"subject": "x"`.
func structured(eventType, id, data string, more ...string) string {
	return fmt.Sprintf(`{"specversion": "1.0", "source": "test", "type": %q, "id": %q, %s}`,
		eventType, id, strings.Join(append(more, `"data": `+data), ", "))
}

func submission(id, specJSON string, more ...string) string {
	return structured(events.TypeJobSubmit, id, specJSON, more...)
}

func inheriting(entries ...string) string {
	return fmt.Sprintf(`"environment": %q`, events.EncodeEnvironment(entries))
}

func binaryHeader(eventType, id string) http.Header {
	return http.Header{"Ce-Specversion": {"1.0"}, "Ce-Source": {"test"}, "Ce-Type": {eventType}, "Ce-Id": {id}}
}

// desk plays intake's shell.
type desk struct {
	*statetest.World
	t *testing.T
}

func newDesk(t *testing.T) desk { return desk{statetest.New(t, fleet), t} }

func (d desk) decide(caller state.Caller, header http.Header, body string) admission.Verdict {
	d.t.Helper()
	verdict := admission.Decide(d.State, admission.Read(caller, header, []byte(body)), d.Now)
	if !verdict.Repeat {
		verdict.Fact = d.Apply("intake", verdict.Fact)[0]
	}
	return verdict
}

func (d desk) accept(caller state.Caller, body string) *events.JobAccepted {
	d.t.Helper()
	verdict := d.decide(caller, nil, body)
	accepted, ok := verdict.Fact.Data.(*events.JobAccepted)
	if !ok {
		d.t.Fatalf("got %s, want an accepted job", d.text(verdict.Fact))
	}
	return accepted
}

func (d desk) expectRefusal(verdict admission.Verdict, code events.Code, mention string) events.Refusal {
	d.t.Helper()
	refusal := verdict.Fact.Refusal()
	if refusal == nil || refusal.Reason.Code != code || !strings.Contains(refusal.Reason.Message, mention) {
		d.t.Fatalf("got %.2000s, want %s that mentions %q", d.text(verdict.Fact), code, mention)
	}
	return *refusal
}

func (d desk) text(fact events.Event) string {
	d.t.Helper()
	encoded, err := json.Marshal(fact)
	if err != nil {
		d.t.Fatal(err)
	}
	return string(encoded)
}
