package auth

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/natstest"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// hosts makes agents without the cost of hashing.
func hosts(from, to int) (agents []Agent) {
	for i := from; i < to; i++ {
		agents = append(agents, Agent{
			Name: fmt.Sprint("gpu-", i), ID: fmt.Sprintf("%016d", i), Owner: "user-a", OwnNodeOnly: true,
			PasswordHash: strings.Repeat("h", 60), Invitation: fmt.Sprintf("i%015d", i), Since: time.Unix(1, 1).UTC(),
		})
	}
	return agents
}

func namesOf(agents []Agent) (names []string) {
	for _, agent := range agents {
		names = append(names, agent.Name)
	}
	return names
}

func adding(agents []Agent) func(*Directory) error {
	return func(d *Directory) error {
		for _, agent := range agents {
			d.put(agent)
		}
		return nil
	}
}

func change(t *testing.T, store *Store, edit func(*Directory) error) {
	t.Helper()
	_, err := store.Change(t.Context(), "", edit)
	natstest.Must(t, err)
}

func removing(name string) func(*Directory) error {
	return applying(events.AccountChange{Action: events.AccountRemove, Name: name, Agent: true})
}

func TestMoreAgentsThanOneMessageHoldsAreKeptAndCopied(t *testing.T) {
	server := natstest.Start(t)
	store, fleet := open(t, server), hosts(0, 45_000)
	change(t, store, adding(fleet))
	change(t, store, removing("gpu-7"))
	fleet = slices.Delete(fleet, 7, 8)
	if size := len(store.cache.Load().stored); size > 20_000 {
		t.Errorf("a change writes %d bytes", size)
	}
	home := t.TempDir()
	natstest.Must(t, saveCopy(home, store.Current()))
	copied, err := ReadCopy(home)
	natstest.Must(t, err)

	elsewhere := natstest.Start(t)
	change(t, open(t, elsewhere), func(d *Directory) error { // as a restore does
		*d = *copied.Directory
		return nil
	})
	for _, server := range []*natstest.Server{server, elsewhere} {
		if got := open(t, server).Current().Agents(); !slices.Equal(got, fleet) {
			t.Errorf("the %d agents are not the %d that were stored", len(got), len(fleet))
		}
	}

	name := copied.Directory.Pages[3]
	natstest.Must(t, os.WriteFile(copiedPagePath(home, name), []byte("[null]"), 0o600))
	_, err = ReadCopy(home)
	expectRefusal(t, err, name+" is damaged")
	natstest.Must(t, store.leader.Purge(t.Context(), jetstream.WithPurgeSubject("$KV.*."+pagePrefix+name)))
	_, err = Open(t.Context(), server.Connect())
	expectRefusal(t, err, name+" is missing")
}

func TestTheRulesForAgentsHoldAcrossPages(t *testing.T) {
	server := natstest.Start(t)
	log := natstest.Open(t, server.Connect())
	store, fleet := open(t, server), hosts(0, pageEntries)
	invite := func(name string) func(*Directory) error {
		return applying(events.AccountChange{Action: events.AccountAdd, Name: name, Agent: true, Password: rand.Text()})
	}
	join := func(name, id string) error {
		_, err := store.Change(t.Context(), "", func(d *Directory) error {
			return d.Join(d.called(name)[0].Invitation, id, rand.Text(), time.Now())
		})
		return err
	}
	change(t, store, invite("joins"))
	change(t, store, invite("withdrawn"))
	change(t, store, adding(fleet))
	change(t, store, removing("withdrawn"))
	change(t, store, removing("gpu-1"))
	if len(store.Current().Pages) == 0 {
		t.Fatal("there is no page")
	}

	_, err := store.Change(t.Context(), "", invite("gpu-0"))
	expectRefusal(t, err, "already")
	expectRefusal(t, join("joins", fleet[0].ID), "that of another agent")
	expectRefusal(t, join("joins", fleet[1].ID), "that of another agent")
	natstest.Must(t, join("joins", strings.Repeat("a", agentIDLength)))
	change(t, store, invite("gpu-1"))
	natstest.Must(t, join("gpu-1", fleet[1].ID))

	d := open(t, server).Current()
	if objection := d.ObjectionToNode(fleet[2].ID, "gpu-2", ""); objection != "" {
		t.Error(objection)
	}
	want := slices.Concat([]string{"gpu-0"}, namesOf(fleet[2:]), []string{"joins", "gpu-1"})
	if diff := cmp.Diff(want, namesOf(d.Agents())); diff != "" {
		t.Error(diff)
	}
	publish(t, store)
	expectFacts(t, log, store, slices.Concat(
		[]string{"joins", "withdrawn"}, namesOf(fleet), []string{"withdrawn", "gpu-1", "joins", "gpu-1", "gpu-1"}))
}

func TestRacingProcessesLoseNoAgentToAPage(t *testing.T) {
	const processes, each = 3, 1200
	server := natstest.Start(t)
	var racing sync.WaitGroup
	for i := range processes {
		store := open(t, server)
		racing.Go(func() {
			for batch := range slices.Chunk(hosts(i*each, (i+1)*each), 300) {
				if _, err := store.Change(t.Context(), "", adding(batch)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	racing.Wait()
	d := open(t, server).Current()
	if got := len(d.Agents()); got != processes*each || len(d.Pages) == 0 {
		t.Errorf("there are %d agents, with %d pages", got, len(d.Pages))
	}
}

func TestAnOutboxInPagesReachesTheLogOnce(t *testing.T) {
	server := natstest.Start(t)
	log := natstest.Open(t, server.Connect())
	store, fleet := open(t, server), hosts(0, pageEntries+2)
	page := func() {
		_, err := store.update(t.Context(), func(r *record, _ *Directory) error {
			return store.pageOutbox(t.Context(), r)
		})
		natstest.Must(t, err)
	}
	change(t, store, adding(fleet[:1]))
	_, err := store.appendOutbox(t.Context()) // and its process crashes
	natstest.Must(t, err)
	change(t, store, adding(fleet[1:]))
	page()
	addUser(t, store, "user-a")
	page()
	publish(t, store)
	expectFacts(t, log, store, append(namesOf(fleet), "user-a"))
}

func TestALongListStaysReadableToTheFirstReleaseForAPageOfChanges(t *testing.T) {
	server := natstest.Start(t)
	store, fleet := open(t, server), hosts(0, 3*pageEntries)
	var release struct {
		Version int     `json:"version"`
		Agents  []Agent `json:"agents"`
	}
	release.Version, release.Agents = firstVersion, fleet[:2*pageEntries]
	stored, err := json.Marshal(release)
	natstest.Must(t, err)
	_, err = store.bucket.Put(t.Context(), key, stored)
	natstest.Must(t, err)

	change(t, store, adding(fleet[2*pageEntries:len(fleet)-1]))
	change(t, store, adding(fleet[len(fleet)-1:]))
	natstest.Must(t, json.Unmarshal(store.cache.Load().stored, &release))
	if release.Version != firstVersion || !slices.Equal(release.Agents, fleet) {
		t.Errorf("the release finds version %d, with %d agents", release.Version, len(release.Agents))
	}
	change(t, store, adding(nil))
	d := open(t, server).Current()
	if d.Version == firstVersion || len(d.Recent) > 0 || !slices.Equal(d.Agents(), fleet) {
		t.Errorf("version %d has %d agents, of which %d are in no page", d.Version, len(d.Agents()), len(d.Recent))
	}
}
