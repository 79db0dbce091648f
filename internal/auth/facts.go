package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/internal/telemetry"
	"github.com/berth/berth/pkg/events"
)

// A change of the directory becomes a fact by way of an outbox, since the bucket and the log cannot be written
// together:
//
//  1. Change stores the directory and its new outbox entries as one value.
//  2. Any process that follows the directory appends the entries to the log, in order.
//  3. It then removes them from the outbox.
//
// A crash after step 1 leaves the entries to the next process. After step 2, the log's newest fact about an
// account shows which entries it has already. So each is stored once.

// factSource is the source of the facts about accounts.
const factSource = "accounts"

const publishRetryPause = time.Second

// outboxEntry is a fact that waits for the log.
type outboxEntry struct {
	ID   string                `json:"id"`
	Time time.Time             `json:"time"`
	Data events.AccountUpdated `json:"data"`
	// Page, if set, has the entries for which this one stands. The ID is that of their last.
	Page string `json:"page,omitempty"`
}

func (r *record) addToOutbox(updates []events.AccountUpdated, by string) {
	for _, update := range updates {
		update.By = by
		r.Outbox = append(r.Outbox, outboxEntry{ID: rand.Text(), Time: time.Now().UTC(), Data: update})
	}
}

// entriesAfter returns the entries that follow the one with an ID, or all if none has it.
func entriesAfter(outbox []outboxEntry, id string) []outboxEntry {
	return outbox[slices.IndexFunc(outbox, func(entry outboxEntry) bool { return entry.ID == id })+1:]
}

// pageOutbox makes room in a record whose outbox is long, as after a restore or while the log is full.
func (s *Store) pageOutbox(ctx context.Context, r *record) error {
	paged := slices.IndexFunc(r.Outbox, func(entry outboxEntry) bool { return entry.Page == "" })
	if paged < 0 {
		return nil
	}
	outbox := slices.Clone(r.Outbox[:paged])
	for entries := range slices.Chunk(r.Outbox[paged:], pageEntries) {
		name, err := s.addPage(ctx, entries)
		if err != nil {
			return err
		}
		outbox = append(outbox, outboxEntry{ID: entries[len(entries)-1].ID, Page: name})
	}
	r.Outbox = outbox
	return nil
}

// wholeOutbox has a page's entries in place of the one that stands for them.
func (s *Store) wholeOutbox(ctx context.Context, outbox []outboxEntry) (whole []outboxEntry, err error) {
	for _, entry := range outbox {
		entries := []*outboxEntry{&entry}
		if entry.Page != "" {
			if entries, err = readPage[outboxEntry](s.pages(ctx), entry.Page); err != nil {
				return nil, err
			}
		}
		for _, entry := range entries {
			whole = append(whole, *entry)
		}
	}
	return whole, nil
}

// PublishChanges moves changes from the outbox to the log until ctx ends. Any number of processes may run it.
// A log that is full or not there yet delays the facts, and never the changes themselves.
func (s *Store) PublishChanges(ctx context.Context, logger *slog.Logger) {
	for ctx.Err() == nil {
		current := s.cache.Load()
		if len(current.outbox) > 0 {
			var warning sync.Once
			warn := backoff.WithNotify(func(err error, _ time.Duration) {
				expected := errors.Is(err, eventlog.ErrDeposed) || errors.Is(err, jetstream.ErrStreamNotFound)
				if !expected && !streams.IsTransient(s.conn, err) {
					warning.Do(func() { logger.Warn("a change of accounts is not in the log yet", "cause", err) })
				}
			})
			publish := func() error { return s.publishOutbox(ctx) }
			_ = retry.Do(ctx, retry.Always, publishRetryPause, publish, warn) // only ctx ends it
		}
		select {
		case <-current.outdated:
		case <-ctx.Done():
		}
	}
}

func (s *Store) publishOutbox(ctx context.Context) error {
	newestID, err := s.appendOutbox(ctx)
	if err != nil {
		return err
	}
	_, err = s.update(ctx, func(r *record, _ *Directory) error {
		r.Outbox = entriesAfter(r.Outbox, newestID)
		return nil
	})
	return err
}

// appendOutbox gives the log the entries that it lacks, and returns the ID of the newest that it then has.
func (s *Store) appendOutbox(ctx context.Context) (newestID string, err error) {
	// The writer is opened before the outbox is read. If another process appends after that, this write fails.
	writer, err := eventlog.OpenConditional(ctx, s.conn, factSource)
	if err != nil {
		return "", err
	}
	current, _, err := s.read(ctx)
	if err != nil {
		return "", err
	}
	outbox, err := s.wholeOutbox(ctx, current.outbox)
	if err != nil {
		return "", err
	}
	var facts []events.Event
	for _, entry := range entriesAfter(outbox, writer.NewestID()) {
		fact := events.Event{
			ID:          entry.ID,
			CausationID: entry.ID,
			Time:        entry.Time,
			Team:        events.AdminsTeam,
			Subject:     entry.Data.Name,
			Data:        &entry.Data,
		}
		_, fact.TraceParent = telemetry.StartFact(telemetry.IDsOnly{}, factSource, &fact, "") // a trace of its own
		facts = append(facts, fact)
	}
	err = writer.Append(ctx, facts)
	return writer.NewestID(), err
}

// login is a user or an agent who can log in, in a form in which two versions of the directory can be compared.
type login struct {
	account events.Account
	// identity stays the same through any change but a removal, or an agent's rotation.
	identity string
	hashes   string
}

func loginsOf(users []User, agents []Agent) (logins []login) {
	for _, user := range users {
		identity := fmt.Sprint("user ", user.Name, " ", user.Added.UnixNano())
		logins = append(logins, login{user.account(), identity, user.PasswordHash + user.TokenDigest})
	}
	for _, agent := range agents {
		identity := "agent " + cmp.Or(agent.Invitation, agent.ID)
		logins = append(logins, login{agent.account(), identity, agent.PasswordHash})
	}
	return logins
}

// compare says what has changed, removals first. Facts come from this comparison and not from the edits,
// so that no way of changing the directory can leave one out.
func compare(was, is *Directory) []events.AccountUpdated {
	before, after := loginsOf(was.Users, was.AgentsNotIn(is)), loginsOf(is.Users, is.AgentsNotIn(was))
	former := map[string]login{}
	for _, l := range before {
		former[l.identity] = l
	}
	gone := slices.DeleteFunc(slices.Clone(before), isAmong(after))

	var removals, others []events.AccountUpdated
	for _, l := range after {
		old, existed := former[l.identity]
		update := events.AccountUpdated{Account: l.account}
		switch {
		case !existed:
			// An agent is rotated by revoking it and inviting another of its name.
			goneBefore := len(gone)
			gone = slices.DeleteFunc(gone, l.isSameAgent)
			update.Action = events.AccountAdd
			if len(gone) < goneBefore {
				update.Action = events.AccountRotate
			}
		case old.account.ID != l.account.ID:
			update.Action = events.AccountJoin
		case old.hashes != l.hashes:
			update.Action = events.AccountRotate
		case old.account != l.account:
			update.Action = events.AccountSet
		default:
			continue
		}
		others = append(others, update)
	}
	for _, l := range gone {
		removals = append(removals, events.AccountUpdated{Action: events.AccountRemove, Account: l.account})
	}
	return append(removals, others...)
}

func isAmong(logins []login) func(login) bool {
	identities := map[string]bool{}
	for _, l := range logins {
		identities[l.identity] = true
	}
	return func(l login) bool { return identities[l.identity] }
}

func (l login) isSameAgent(other login) bool {
	areAgents := l.account.Kind == events.AccountAgent && other.account.Kind == events.AccountAgent
	return areAgents && l.account.Name == other.account.Name
}
