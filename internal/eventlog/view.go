package eventlog

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

const (
	// viewFromLive is the number of sites and open jobs at which a query or a snapshot begins to hold the fold up
	// noticeably. A view is dropped once there have been fewer for viewLingers.
	viewFromLive = 2000
	viewLingers  = 10 * time.Minute
	// A view that nobody reads takes in its facts this often.
	viewFoldEvery  = 250 * time.Millisecond
	viewRetryAfter = time.Minute
)

// view is a second fold of the same facts, for readers that may take long. It shares the facts' data with the first.
type view struct {
	tried    chan struct{} // closed once it has been built, or could not be
	sequence atomic.Uint64 // 0 while it is of no use
	isCopied atomic.Bool   // for a snapshot, which takes far longer than a query would hold up the fold

	mu     sync.RWMutex
	state  *state.State
	cursor *Cursor
}

// Query is Read for a reader that may take long. In a process with a large state and any writer, it reads a view,
// so that the writers go on meanwhile. The state has at least the facts that Read would have had.
func (l *Log) Query(read func(*state.State)) {
	if v := l.startView(); v == nil || v.isCopied.Load() || !v.read(l, read) {
		l.Read(read)
	}
}

// read reports whether the view is of use.
func (v *view) read(l *Log, read func(*state.State)) bool {
	if !v.reach(l.ended, l.Sequence()) {
		return false
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	read(v.state)
	return true
}

// startView returns nil if no view is needed.
func (l *Log) startView() *view {
	if v := l.view.Load(); v != nil || !l.hasWriters.Load() {
		return v
	}
	if !l.needsView() {
		return nil
	}
	if v := (&view{tried: make(chan struct{})}); l.view.CompareAndSwap(nil, v) {
		go l.keepView(v)
	}
	return l.view.Load()
}

func (l *Log) needsView() (needs bool) {
	l.Read(func(st *state.State) { needs = st.Live() >= viewFromLive })
	return needs
}

func (l *Log) keepView(v *view) {
	err := v.build(l.ended, l)
	close(v.tried)
	ticks := time.Tick(viewFoldEvery)
	for needed := time.Now(); err == nil && time.Since(needed) < viewLingers && v.reach(l.ended, l.Sequence()); {
		if l.needsView() {
			needed = time.Now()
		}
		select {
		case <-ticks:
		case <-l.ended.Done():
			err = l.Err()
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sequence.Store(0)
	if v.cursor != nil {
		v.cursor.Close()
	}
	time.AfterFunc(viewRetryAfter, func() { l.view.Store(nil) }) // until then, queries read the fold itself
}

// build begins where a new process would, since to copy the state would hold its fold up.
func (v *view) build(ctx context.Context, l *Log) error {
	stored, err := l.stored(ctx)
	if err != nil {
		return err
	}
	loaded, _, err := l.newestSnapshot(ctx, 0, stored.FirstSeq)
	if err := cmp.Or(err, l.CatchUp(ctx)); err != nil {
		return err
	}
	v.state = cmp.Or(loaded, state.New())
	l.Read(func(st *state.State) { v.state.Rules = st.Rules })
	v.cursor = l.CursorAfter(v.state.Sequence)
	return v.fold(ctx)
}

// reach reports whether the view has got as far as a sequence.
func (v *view) reach(ctx context.Context, sequence uint64) bool {
	if reached := v.sequence.Load(); reached == 0 || reached >= sequence {
		return reached > 0
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if reached := v.sequence.Load(); reached > 0 && reached < sequence && v.fold(ctx) != nil {
		v.sequence.Store(0)
	}
	return v.sequence.Load() >= sequence
}

func (v *view) fold(ctx context.Context) error {
	err := v.cursor.Read(ctx, func(fact Fact) error {
		if fact.Sequence != v.state.Sequence+1 {
			return errors.New("the trim has passed the view")
		}
		if _, isAcceptance := fact.Data.(*events.JobAccepted); isAcceptance {
			v.cursor.log.share(&fact.Event)
		}
		return apply(v.state, &fact, unarchivedJobs)
	})
	if err == nil {
		v.sequence.Store(v.state.Sequence)
	}
	return err
}

func (l *Log) share(accepted *events.Event) { l.Read(func(st *state.State) { st.Share(accepted) }) }

// snapshot copies the state, from a view if one is needed.
func (l *Log) snapshot(ctx context.Context) (snapshot *state.Snapshot) {
	if v := l.startView(); v != nil {
		select {
		case <-v.tried:
		case <-ctx.Done():
		}
		v.isCopied.Store(true)
		v.read(l, func(st *state.State) { snapshot = st.Snapshot() })
		v.isCopied.Store(false)
	}
	l.Read(func(st *state.State) {
		if snapshot == nil || !snapshot.TakeMessages(st) {
			snapshot = st.Snapshot()
		}
	})
	return snapshot
}
