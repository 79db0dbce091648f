package intake_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/service"
	"github.com/berth/berth/internal/service/servicetest"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/vault"
	"github.com/berth/berth/pkg/events"
	"github.com/berth/berth/services/intake"
	"github.com/berth/berth/services/publisher"
)

const (
	subject = "berth.request.team-a.user-a"
	spec    = `{"command": "true", "wait_for_capacity": true}`
)

type members struct{ service.Users }

func (members) Admits(string, string) bool  { return true }
func (members) IsAdmin(string, string) bool { return false }

type desk struct {
	*servicetest.Process
	t     *testing.T
	vault *vault.Vault
	stop  func()
}

func open(t *testing.T, server *natstest.Server) *desk {
	d := &desk{Process: servicetest.New(t, server), t: t}
	var err error
	d.vault, err = vault.Open(t.Context(), d.Conn, "key")
	natstest.Must(t, err)
	d.stop = d.Run(func(ctx context.Context, env service.Env) error {
		return intake.Run(ctx, env, d.vault, nil, members{}, events.Policy{})
	})
	return d
}

// request is in the binary mode, with the lower-case headers of the NATS binding.
func request(eventType, id, data string) *nats.Msg {
	return &nats.Msg{Subject: subject, Data: []byte(data), Header: nats.Header{
		"ce-specversion": {"1.0"}, "ce-source": {"test"}, "ce-type": {eventType}, "ce-id": {id},
	}}
}

func (d *desk) ask(request *nats.Msg) (verdict events.Event) {
	d.t.Helper()
	reply, err := d.Conn.RequestMsg(request, natstest.Patience)
	natstest.Must(d.t, err)
	natstest.Must(d.t, verdict.UnmarshalJSON(reply.Data))
	return verdict
}

func TestBurstWithRepeatsAndJunkGetsEveryVerdictInOrder(t *testing.T) {
	d := open(t, natstest.Start(t))
	replies := natstest.Subscribe(t, d.Conn, "replies")
	const keys = 300
	for i := range keys {
		submit := request(events.TypeJobSubmit, fmt.Sprint(i), spec)
		for _, message := range []*nats.Msg{submit, {Subject: subject, Data: []byte("junk")}, request(events.TypeJobSubmit, fmt.Sprint(i/2), spec)} {
			message.Reply = "replies"
			natstest.Must(t, d.Conn.PublishMsg(message))
		}
	}
	var accepted []events.JobAccepted
	for i := range keys {
		first, junk, repeat := natstest.Next[events.Event](t, replies), natstest.Next[events.Event](t, replies), natstest.Next[events.Event](t, replies)
		if first.Refusal() != nil || first.CausationID != fmt.Sprint(i) || junk.Refusal() == nil || repeat.Refusal() != nil {
			t.Fatalf("round %d got %+v, %+v and %+v", i, first, junk, repeat)
		}
		accepted = append(accepted, *first.Data.(*events.JobAccepted))
		if got, want := repeat.Data.(*events.JobAccepted), accepted[i/2]; got.ID != want.ID || got.Sequence != want.Sequence || got.Sequence == 0 {
			t.Fatalf("a repeat got job %s at %d, want %s at %d", got.ID, got.Sequence, want.ID, want.Sequence)
		}
	}
	stored := slices.DeleteFunc(d.Facts(""), func(fact events.Event) bool { return fact.Type() != events.TypeJobAccepted })
	if len(stored) != keys {
		t.Errorf("the log has %d accepted jobs, want %d", len(stored), keys)
	}
}

func TestKeyOutlastsARestart(t *testing.T) {
	server := natstest.Start(t)
	d := open(t, server)
	first := d.ask(request(events.TypeJobSubmit, "key", spec))
	d.stop()
	server.Restart()
	if again := open(t, server).ask(request(events.TypeJobSubmit, "key", spec)); again.ID != first.ID || again.Subject != first.Subject {
		t.Errorf("got %+v, want %+v again", again, first)
	}
}

func TestPlainPublishGetsItsVerdictAsAFact(t *testing.T) {
	d := open(t, natstest.Start(t))
	d.Run(publisher.Run)
	facts := natstest.Subscribe(t, d.Conn, "berth.event.team-a.job.*")
	natstest.Must(t, d.Conn.PublishMsg(request(events.TypeJobSubmit, "key", spec)))
	if fact := natstest.Next[events.Event](t, facts); fact.Type() != events.TypeJobAccepted || fact.CausationID != "key" {
		t.Errorf("got %+v", fact)
	}
}

func TestSubjectThatNamesNoUserIsRefused(t *testing.T) {
	submit := request(events.TypeJobSubmit, "key", spec)
	submit.Subject = events.RequestSubject(events.FleetTeam, "user-a")
	verdict := open(t, natstest.Start(t)).ask(submit)
	if refusal := verdict.Refusal(); refusal == nil || refusal.Reason.Code != events.CodeForbidden {
		t.Errorf("got %+v", verdict)
	}
}

func TestQueuedJobHasEndedWhenItsCancelIsAnswered(t *testing.T) {
	d := open(t, natstest.Start(t))
	id := d.ask(request(events.TypeJobSubmit, "key", spec)).Subject
	d.ask(request(events.TypeJobCancel, "cancel", fmt.Sprintf(`{"id": %q}`, id)))
	d.Log.Read(func(st *state.State) {
		if got := st.Job(id).State; got != events.Cancelled {
			t.Errorf("the job is %s", got)
		}
	})
}

func TestSecretsAndEnvironmentsGoToTheVaultAndNotTheLog(t *testing.T) {
	d := open(t, natstest.Start(t))
	d.ask(request(events.TypeSecretSet, "set", `{"name": "TOKEN", "value": "swordfish"}`))
	submit, entries := request(events.TypeJobSubmit, "key", spec), []string{"PASSWORD=swordfish"}
	submit.Header.Set("ce-environment", events.EncodeEnvironment(entries))
	name := d.ask(submit).Data.(*events.JobAccepted).Environment

	key := state.SecretKey{Team: "team-a", User: "user-a", Name: "TOKEN"}
	if value, err := d.vault.Secret(t.Context(), key); value != "swordfish" {
		t.Errorf("the secret is %q, with the error %v", value, err)
	}
	if got, err := d.vault.Environment(t.Context(), name); !slices.Equal(got, entries) {
		t.Errorf("the environment is %q, with the error %v", got, err)
	}
	for _, fact := range d.Facts("") {
		if text, _ := fact.MarshalJSON(); strings.Contains(string(text), "swordfish") || strings.Contains(string(text), events.EncodeEnvironment(entries)) {
			t.Errorf("the log has %s", text)
		}
	}
	d.ask(request(events.TypeSecretRemove, "remove", `{"name": "TOKEN"}`))
	if value, err := d.vault.Secret(t.Context(), key); err == nil {
		t.Errorf("the secret is still %q", value)
	}
}

func TestARequestWithASelectorThatIsSentAgainGetsItsFirstVerdict(t *testing.T) {
	d := open(t, natstest.Start(t))
	const queued = `{"select": {"states": ["queued"]}}`
	d.ask(request(events.TypeJobSubmit, "first", spec))
	first := d.ask(request(events.TypeJobCancel, "cancel", queued))
	d.ask(request(events.TypeJobSubmit, "later", spec))
	for _, id := range []string{"cancel", "another"} {
		verdict := d.ask(request(events.TypeJobCancel, id, queued))
		if applied, ok := verdict.Data.(*events.RequestApplied); !ok || applied.Changed != 1 || (verdict.ID == first.ID) != (id == "cancel") {
			t.Errorf("the request %s got %+v", id, verdict.Data)
		}
	}
}
