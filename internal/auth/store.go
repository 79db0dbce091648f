package auth

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/internal/support/retry"
	"github.com/berth/berth/pkg/events"
)

// The directory is stored under one key of one bucket, beside its pages.
const (
	bucketName = "BERTH_DIRECTORY"
	key        = "directory"
)

const (
	callTimeout = 2 * time.Second
	// headerRoom is the part of a message that is left for its headers.
	headerRoom = 1024
)

// ErrUnreadable marks a directory that is damaged, or that a newer berth wrote.
var ErrUnreadable = errors.New("the directory of users cannot be read")

// Store reads and changes the stack's directory, and caches the version that it has last read.
// It implements service.Users.
type Store struct {
	// Managed says that berth sets the NATS server's accounts, so that only those in the directory can be calling.
	// On any other server, a name that is not in the directory is a member's.
	Managed bool

	conn   *nats.Conn
	bucket jetstream.KeyValue
	leader jetstream.Stream // the bucket's, for reading

	reading sync.Mutex
	cache   atomic.Pointer[cache]
}

// record is the value in the bucket.
type record struct {
	Directory
	// Outbox is the changes that may not be in the log yet. See facts.go.
	Outbox []outboxEntry `json:"outbox,omitempty"`
}

// cache is one version of the record. It does not change.
type cache struct {
	stored    []byte
	directory *Directory // the same pointer for as long as only the outbox changes
	outbox    []outboxEntry
	byName    map[string]state.Caller
	signedOut map[string]bool         // the users of single sign-on who have no active login
	byToken   map[string]state.Caller // by its digest
	outdated  chan struct{}           // closed once there is a newer version
}

// Open creates the bucket if there is none, and reads it.
func Open(ctx context.Context, conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	opening, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	s := &Store{conn: conn}
	const description = "Users and agents, with hashes of their credentials"
	s.bucket, s.leader, err = streams.EnsureBucket(opening, js, bucketName, description)
	if err != nil {
		return nil, err
	}
	if _, _, err := s.read(ctx); err != nil {
		return nil, fmt.Errorf("open the bucket %s: %w", bucketName, err)
	}
	return s, nil
}

// decode takes nil for a bucket that has no directory yet. It loads no page.
func decode(stored []byte) (*record, error) {
	r := &record{}
	if stored == nil {
		r.Version = firstVersion
		return r, nil
	}
	err := json.Unmarshal(stored, r)
	if r.Version > directoryVersion {
		return nil, fmt.Errorf("%w: it has version %d, and this berth reads version %d; upgrade berth",
			ErrUnreadable, r.Version, directoryVersion)
	}
	if err != nil || r.Version < firstVersion || slices.Contains(r.Recent, nil) {
		return nil, fmt.Errorf("%w: it is damaged; restore a backup", ErrUnreadable)
	}
	r.recent.add(r.Recent...)
	return r, nil
}

func (s *Store) get(ctx context.Context, key string) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.leader.GetLastMsgForSubject(ctx, "$KV."+bucketName+"."+key)
}

// read brings the cache up to date, and returns it.
func (s *Store) read(ctx context.Context) (current *cache, revision uint64, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	old := s.cache.Load()
	var stored []byte
	message, err := s.get(ctx, key)
	switch {
	case err == nil:
		stored = append([]byte{}, message.Data...) // an empty value is not nil
		revision = message.Sequence
	case !errors.Is(err, jetstream.ErrMsgNotFound), old != nil && old.stored != nil:
		return nil, 0, err
	}
	if old != nil && bytes.Equal(old.stored, stored) && (old.stored == nil) == (stored == nil) {
		return old, revision, nil
	}
	next, err := newCache(stored, old, s.pages(ctx))
	if err != nil {
		return nil, 0, err
	}
	s.cache.Store(next)
	if old != nil {
		close(old.outdated)
	}
	return next, revision, nil
}

func newCache(stored []byte, old *cache, source pageSource) (*cache, error) {
	earlier := &Directory{}
	if old != nil {
		earlier = old.directory
	}
	r, err := decode(stored)
	if err == nil {
		err = r.loadPages(earlier, source)
	}
	if err != nil {
		return nil, err
	}
	c := &cache{
		stored:    stored,
		directory: &r.Directory,
		outbox:    r.Outbox,
		byName:    map[string]state.Caller{},
		signedOut: map[string]bool{},
		byToken:   map[string]state.Caller{},
		outdated:  make(chan struct{}),
	}
	if reflect.DeepEqual(earlier, c.directory) {
		c.directory = earlier // so that no server reloads for nothing
	}
	for _, user := range r.Users {
		c.byName[user.Name] = user.caller()
		if user.IsLocal() {
			c.byToken[user.TokenDigest] = user.caller()
			continue
		}
		logins := user.ActiveLogins()
		c.signedOut[user.Name] = len(logins) == 0
		for _, login := range logins {
			c.byToken[login.TokenDigest] = user.caller()
		}
	}
	return c, nil
}

// Current returns the directory as it was last read. It must not be changed.
func (s *Store) Current() *Directory { return s.cache.Load().directory }

// Change stores what an edit makes of the newest directory, and reports whether that differs. The edit runs again
// if another process was first. By is the admin who asks, if one does. Announce then puts the change in force
// elsewhere.
func (s *Store) Change(ctx context.Context, by string, edit func(*Directory) error) (changed bool, err error) {
	if s.Current().needsPage() {
		// As a step of its own it depends on no edit, so processes that race for it store the same page.
		_, err := s.update(ctx, func(r *record, _ *Directory) error {
			if !r.needsPage() {
				return nil
			}
			return s.pageAgents(ctx, r)
		})
		if err != nil {
			return false, err
		}
	}
	return s.update(ctx, func(r *record, before *Directory) error {
		if err := edit(&r.Directory); err != nil {
			return err
		}
		r.raiseVersion()
		r.addToOutbox(compare(before, &r.Directory), by)
		r.dropDeadEntries()
		return s.putForeignPages(ctx, before, &r.Directory)
	})
}

// update is a compare-and-swap of the record.
func (s *Store) update(ctx context.Context, edit func(r *record, before *Directory) error) (changed bool, err error) {
	return retry.While(ctx, streams.IsConflict, 0, func() (bool, error) {
		current, revision, err := s.read(ctx)
		if err != nil {
			return false, err
		}
		r, err := decode(current.stored)
		if err != nil {
			return false, err
		}
		r.pages, r.paged = current.directory.pages, current.directory.paged
		if err := edit(r, current.directory); err != nil {
			return false, err
		}
		edited, err := s.encode(ctx, r)
		if err != nil || bytes.Equal(edited, current.stored) {
			return false, err
		}
		writing, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		if _, err := s.bucket.Update(writing, key, edited, revision); err != nil {
			return false, fmt.Errorf("store the directory of users: %w", err)
		}
		_, _, _ = s.read(ctx) // it is stored, and Follow reads again
		return true, nil
	})
}

// encode moves what it can into pages if the record would not fit into a message.
func (s *Store) encode(ctx context.Context, r *record) ([]byte, error) {
	data, err := json.Marshal(r)
	if err != nil || int64(len(data)+headerRoom) <= s.conn.MaxPayload() {
		return data, err
	}
	if err := errors.Join(s.pageAgents(ctx, r), s.pageOutbox(ctx, r)); err != nil {
		return nil, err
	}
	return json.Marshal(r)
}

// Admits implements service.Users.
func (s *Store) Admits(team, user string) bool {
	current := s.cache.Load()
	return (!s.Managed || current.byName[user].Team == team) && !current.signedOut[user]
}

// IsMember is also true of a user of single sign-on whose logins have all ended, or who has chosen another of
// their teams.
func (s *Store) IsMember(team, user string) bool {
	found := s.Current().User(user)
	return !s.Managed || (found != nil && (found.Team == team || slices.Contains(found.Teams, team)))
}

// IsAdmin implements service.Users.
func (s *Store) IsAdmin(team, user string) bool {
	return s.cache.Load().byName[user] == state.Caller{Team: team, User: user, Admin: true}
}

// ByToken returns the owner of an HTTP bearer token.
func (s *Store) ByToken(token string) (state.Caller, bool) {
	if token == "" {
		return state.Caller{}, false
	}
	caller, known := s.cache.Load().byToken[digest(token)]
	return caller, known
}

// WhileValid returns a context that ends once a token no longer stands for this caller, with these rights.
func (s *Store) WhileValid(
	ctx context.Context, token string, caller state.Caller,
) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			current := s.cache.Load()
			if current.byToken[digest(token)] != caller {
				return
			}
			select {
			case <-current.outdated:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

// AnswerTeamQueries tells a user their team until ctx ends. So the client of one who has been moved finds its
// subjects again.
func (s *Store) AnswerTeamQueries(ctx context.Context) error {
	if !s.Managed {
		return nil
	}
	subscription, err := s.conn.QueueSubscribe(events.TeamSubject("*"), "directory", func(message *nats.Msg) {
		user := s.Current().User(events.UserOfToken(strings.TrimPrefix(message.Subject, events.TeamSubject(""))))
		if user != nil {
			_ = message.Respond([]byte(user.Team)) // the client asks again
		}
	})
	if err == nil {
		context.AfterFunc(ctx, func() { _ = subscription.Unsubscribe() })
	}
	return err
}
