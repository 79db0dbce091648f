package auth

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func addUser(t *testing.T, store *Store, name string) {
	t.Helper()
	change := client.WithNewCredentials(events.AccountChange{Action: events.AccountAdd, Name: name, Team: "team-a", Admin: new(true)})
	for range 2 { // as after a lost answer
		_, err := store.Change(t.Context(), "admin", applying(change))
		natstest.Must(t, err)
	}
}

// expectFacts waits for the outbox to be empty, and compares the names in the log's facts.
func expectFacts(t *testing.T, log *eventlog.Log, store *Store, want []string) {
	t.Helper()
	natstest.Eventually(t, "an empty outbox", func() bool {
		current, _, err := store.read(t.Context())
		return err == nil && len(current.outbox) == 0
	})
	natstest.Must(t, log.CatchUp(t.Context()))
	var got []string
	for after := uint64(0); after < log.Sequence(); {
		facts, next, err := log.History(t.Context(), after, log.Sequence())
		natstest.Must(t, err)
		for _, fact := range facts {
			got = append(got, fact.Subject)
		}
		after = next
	}
	if !slices.Equal(got, want) {
		t.Errorf("the facts are about %q, want %q", got, want)
	}
}

func publish(t *testing.T, store *Store) {
	var running sync.WaitGroup
	running.Go(func() { store.PublishChanges(t.Context(), slog.New(slog.DiscardHandler)) })
	t.Cleanup(running.Wait)
}

func TestAChangeBecomesOneFactWhereverItsProcessCrashes(t *testing.T) {
	server := natstest.Start(t)
	crashed := open(t, server)
	addUser(t, crashed, "before-the-log")
	log := natstest.Open(t, server.Connect())
	addUser(t, crashed, "appended")
	_, err := crashed.appendOutbox(t.Context())
	natstest.Must(t, err)
	addUser(t, crashed, "only-stored")
	server.Restart()

	next := open(t, server)
	before := next.Current()
	publish(t, next)
	expectFacts(t, log, next, []string{"before-the-log", "appended", "only-stored"})
	if next.Current() != before {
		t.Error("emptying the outbox has made a new version of the directory, for which every server would reload")
	}
}

func TestRacingProcessesStoreEachChangeOnceAndInOrder(t *testing.T) {
	server := natstest.Start(t)
	log := natstest.Open(t, server.Connect())
	stores := []*Store{open(t, server), open(t, server), open(t, server)}
	for _, store := range stores {
		publish(t, store)
	}
	var names []string
	for i := range 30 {
		names = append(names, fmt.Sprint("user-", i))
		addUser(t, stores[i%len(stores)], names[i])
	}
	expectFacts(t, log, stores[0], names)
}

func TestAUserWhoIsReplacedInOneChangeIsRemovedAndAdded(t *testing.T) {
	before := &Directory{Users: []User{{Name: "user-a", PasswordHash: "a"}}}
	after := &Directory{Users: []User{{Name: "user-a", PasswordHash: "b", Added: time.Now()}}}
	updates := compare(before, after)
	if len(updates) != 2 || updates[0].Action != events.AccountRemove || updates[1].Action != events.AccountAdd {
		t.Errorf("got %+v", updates)
	}
}
