package directory

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
)

// Bucket is the key-value bucket that holds the directory, under one key.
const Bucket = "BERTH_DIRECTORY"

const (
	key         = "directory"
	callTimeout = 2 * time.Second
)

// Shared is a process's view of the stack's directory. It implements service.Users.
type Shared struct {
	// Closed says that berth sets the server's accounts, so that nobody else can be calling.
	// On any other server, a name that is not in the directory is a member's.
	Closed bool
	// Keep, if set, is given each new version by Follow, before that is confirmed to whoever has made it.
	Keep func(*Directory)

	conn   *nats.Conn
	bucket jetstream.KeyValue
	// Unlike the bucket, this asks the stream's leader, and never a replica that lags.
	leader nats.JetStreamManager

	reading sync.Mutex
	view    atomic.Pointer[view]
}

type view struct {
	*Directory
	stored          []byte
	byName, byToken map[string]state.Caller
	outdated        chan struct{}
}

// Open creates the bucket if there is none, and reads it.
func Open(ctx context.Context, conn *nats.Conn) (*Shared, error) {
	s := &Shared{conn: conn}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	s.leader, err = conn.JetStream()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	s.bucket, err = js.KeyValue(ctx, Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		s.bucket, err = js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
			Bucket: Bucket, Description: "Users and agents, with hashes of their credentials", Metadata: eventlog.FormatMetadata(), Replicas: eventlog.Replicas(conn),
		})
	}
	if err == nil {
		_, _, err = s.read(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("open the bucket %s: %w", Bucket, err)
	}
	return s, nil
}

// ErrUnreadable marks a directory that is damaged, or that a newer berth wrote.
var ErrUnreadable = errors.New("the directory of users cannot be read")

func decode(stored []byte) (*Directory, error) {
	d := &Directory{Version: Version}
	if stored == nil {
		return d, nil
	}
	d.Version = 0
	err := json.Unmarshal(stored, d)
	if d.Version > Version {
		return nil, fmt.Errorf("%w: it has version %d, and this berth reads version %d; upgrade berth", ErrUnreadable, d.Version, Version)
	} else if err != nil || d.Version < 1 {
		return nil, fmt.Errorf("%w: it is damaged; restore a backup", ErrUnreadable)
	}
	return d, nil
}

// read brings the view up to date.
func (s *Shared) read(ctx context.Context) (stored []byte, revision uint64, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	message, err := s.leader.GetLastMsg("KV_"+Bucket, "$KV."+Bucket+"."+key, nats.Context(ctx))
	old := s.view.Load()
	if err == nil {
		stored, revision = append([]byte{}, message.Data...), message.Sequence
	} else if !errors.Is(err, nats.ErrMsgNotFound) || (old != nil && old.stored != nil) {
		return nil, 0, err
	}
	if old != nil && bytes.Equal(old.stored, stored) {
		return stored, revision, nil
	}
	next := &view{stored: stored, byName: map[string]state.Caller{}, byToken: map[string]state.Caller{}, outdated: make(chan struct{})}
	next.Directory, err = decode(stored)
	if err != nil {
		return nil, 0, err
	}
	for _, user := range next.Users {
		next.byName[user.Name], next.byToken[user.TokenDigest] = user.Caller(), user.Caller()
	}
	s.view.Store(next)
	if old != nil {
		close(old.outdated)
	}
	return stored, revision, nil
}

// Current returns the directory as it was last read. It must not be changed.
func (s *Shared) Current() *Directory { return s.view.Load().Directory }

// Change stores what an edit makes of the newest directory, and reports whether that differs.
// The edit runs again if another process was first. Announce then puts it in force elsewhere.
func (s *Shared) Change(ctx context.Context, edit func(*Directory) error) (changed bool, err error) {
	for {
		stored, revision, err := s.read(ctx)
		if err != nil || ctx.Err() != nil {
			return changed, errors.Join(err, ctx.Err())
		}
		d, err := decode(stored)
		if err == nil {
			err = edit(d)
		}
		if err != nil {
			return changed, err
		}
		edited, err := json.Marshal(d)
		if err != nil || bytes.Equal(edited, stored) {
			return changed, err
		}
		writing, cancel := context.WithTimeout(ctx, callTimeout)
		_, err = s.bucket.Update(writing, key, edited, revision)
		cancel()
		if err == nil {
			_, _, _ = s.read(ctx) // it is stored, and Follow reads again
			return true, nil
		}
		api, _ := errors.AsType[*jetstream.APIError](err)
		if api == nil || (api.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequence && api.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequenceConstant) {
			return false, fmt.Errorf("store the directory of users: %w", err)
		}
	}
}

// Admits implements service.Users.
func (s *Shared) Admits(team, user string) bool {
	return !s.Closed || s.view.Load().byName[user].Team == team
}

// IsAdmin implements service.Users.
func (s *Shared) IsAdmin(team, user string) bool {
	return s.view.Load().byName[user] == state.Caller{Team: team, User: user, Admin: true}
}

// ByToken returns the owner of an HTTP bearer token.
func (s *Shared) ByToken(token string) (state.Caller, bool) {
	if token == "" {
		return state.Caller{}, false
	}
	caller, known := s.view.Load().byToken[digest(token)]
	return caller, known
}

// WhileValid returns a context that ends once a token no longer stands for this caller, with these rights.
func (s *Shared) WhileValid(ctx context.Context, token string, caller state.Caller) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for current := s.view.Load(); ctx.Err() == nil && current.byToken[digest(token)] == caller; current = s.view.Load() {
			select {
			case <-current.outdated:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}
