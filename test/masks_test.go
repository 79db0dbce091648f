package test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/events"
)

func TestOthersSeeAJobsSecretsAndVariablesMasked(t *testing.T) {
	admin, owner := newTeams(t)
	teammate := logIn(t, changeUser(t, admin, "add", "user-c", "--team", "team-b"))
	owner.Reading("hf_own-token").OK("secret", "set", "HF_TOKEN")
	teammate.Reading("shared-value").OK("secret", "set", "SHARED", "--shared")
	hidden := []string{"hf_own-token", "shared-value", "/wJalrXUtnFEMI", "u:hunter2@db"}
	ids := owner.With("AWS_SECRET_ACCESS_KEY=/wJalrXUtnFEMI", "DATABASE_URL=postgres://u:hunter2@db").OK(
		"submit", "--secret", "HF_TOKEN,SHARED", "--array", "0-1", "--command", "env; printf hf_own >&2; sleep 0.2; echo -token >&2; pwd")
	id := strings.Fields(ids)[1]
	owner.OK("wait", id)
	expectMasked := func(readers ...*berthtest.Home) {
		t.Helper()
		for _, reader := range readers {
			logs, page := reader.Exits(0, "logs", id), berthtest.Decode[events.OutputPage](t, get(t, reader, "/v1/jobs/"+id+"/output").body)
			overHTTP := ""
			for _, run := range page.Output {
				overHTTP += string(run.Data)
			}
			for _, text := range []string{logs.Stdout + logs.Stderr, overHTTP} {
				lacks(t, "another's view", text, hidden...)
				contains(t, "another's view", text, "HF_TOKEN=************\n", owner.Work)
			}
		}
	}
	contains(t, "the user's own view", owner.OK("logs", id), hidden...)
	expectMasked(teammate, admin)

	owner.Reading("hf_new-token").OK("secret", "set", "HF_TOKEN")
	teammate.OK("secret", "remove", "SHARED", "--shared")
	changeUser(t, admin, "remove", "user-b")
	expectMasked(teammate, logIn(t, changeUser(t, admin, "add", "user-b", "--team", "team-b")))
}
