package auth

import (
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/events"
)

func open(t *testing.T, server *natstest.Server) *Store {
	t.Helper()
	store, err := Open(t.Context(), server.Connect())
	natstest.Must(t, err)
	return store
}

func applying(change events.AccountChange) func(*Directory) error {
	return func(d *Directory) error {
		_, err := d.Apply(change, time.Now())
		return err
	}
}

func expectRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestTwoAdminsCannotBothBeRemovedAtOnce(t *testing.T) {
	server := natstest.Start(t)
	first, second := open(t, server), open(t, server)
	for _, name := range []string{"user-a", "user-b"} {
		_, err := first.Change(t.Context(), "", applying(events.AccountChange{Action: events.AccountAdd, Name: name, Team: "team-a", Admin: new(true), Password: rand.Text(), Token: rand.Text()}))
		natstest.Must(t, err)
	}
	overtaken := false
	_, err := first.Change(t.Context(), "", func(d *Directory) error {
		if !overtaken {
			overtaken = true
			_, err := second.Change(t.Context(), "", applying(events.AccountChange{Action: events.AccountRemove, Name: "user-a"}))
			natstest.Must(t, err)
		}
		return applying(events.AccountChange{Action: events.AccountRemove, Name: "user-b"})(d)
	})
	expectRefusal(t, err, "the last admin")
	if !first.IsAdmin("team-a", "user-b") || first.IsAdmin("team-a", "user-a") {
		t.Errorf("the users are %+v", first.Current().Users)
	}
}

func TestADirectoryThatCannotBeReadIsLeftAsItIs(t *testing.T) {
	server := natstest.Start(t)
	store := open(t, server)
	for stored, want := range map[string]string{`{"version": 3}`: "upgrade berth", `{"version": 1, "users": 1}`: "damaged", "": "damaged"} {
		revision, err := store.bucket.PutString(t.Context(), key, stored)
		natstest.Must(t, err)
		_, err = store.Change(t.Context(), "", func(*Directory) error { return nil })
		expectRefusal(t, err, want)
		entry, err := store.bucket.Get(t.Context(), key)
		if _, openErr := Open(t.Context(), server.Connect()); err != nil || entry.Revision() != revision || !errors.Is(openErr, ErrUnreadable) {
			t.Errorf("%q: it was overwritten or opened: %v, %v", stored, err, openErr)
		}
	}
}

func TestAnInvitationWorksOnceAndForADay(t *testing.T) {
	d, now, password := &Directory{}, time.Now(), rand.Text()
	invite := events.AccountChange{Action: events.AccountAdd, Name: "gpu-7", Agent: true, Password: rand.Text()}
	for range 2 { // as after a lost answer
		natstest.Must(t, applying(invite)(d))
	}
	invitation, id := d.Agents()[0].Invitation, strings.Repeat("a", agentIDLength)
	expectRefusal(t, d.Join(invitation, id, password, now.Add(invitationLife+time.Minute)), "expired")
	for range 2 {
		natstest.Must(t, d.Join(invitation, id, password, now))
	}
	expectRefusal(t, d.Join(invitation, strings.Repeat("b", agentIDLength), password, now), "has been used")
	expectRefusal(t, d.Join(invitation, id, rand.Text(), now), "has been used")
	if accounts := d.Accounts(); len(accounts) != 1 || accounts[0].ID != id || accounts[0].Node != "gpu-7" {
		t.Errorf("the accounts are %+v", accounts)
	}
}
