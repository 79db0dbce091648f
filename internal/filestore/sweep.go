package filestore

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/state"
)

const (
	// Grace is how long files stay that no job names, so that a transfer can end and its job be submitted.
	Grace      = time.Hour
	sweepEvery = 10 * time.Minute
	// A sweep holds an owner's new snapshots up for sweepTurn at a time. One that has crashed is known by its age.
	sweepTurn, sweepAbandoned = 5 * time.Second, time.Minute
	ownerTokens               = 3
)

// Jobs is the log, for asking which jobs exist.
type Jobs interface {
	CatchUp(context.Context) error
	Read(func(*state.State))
}

// KeepSweeping sweeps until ctx ends. One process at a time should run it.
func (s *Store) KeepSweeping(ctx context.Context, jobs Jobs, warn func(error)) {
	for pause := time.Minute; ; pause = sweepEvery {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := s.Sweep(ctx, jobs, time.Now().Add(-Grace)); err != nil && ctx.Err() == nil {
			warn(err)
		}
	}
}

// Sweep deletes what was stored before a time, unless a job still needs it.
func (s *Store) Sweep(ctx context.Context, jobs Jobs, before time.Time) error {
	keys, err := s.keys(ctx, ">")
	if err != nil || len(keys) == 0 {
		return err
	}
	if err := jobs.CatchUp(ctx); err != nil {
		return err
	}
	var named map[string]bool
	jobs.Read(func(st *state.State) { named = st.Snapshots() })
	sweeps := map[string]*sweep{}
	for key := range keys {
		tokens := strings.Split(key, ".")
		owner := strings.Join(tokens[:ownerTokens], ".")
		if sweeps[owner] == nil {
			sweeps[owner] = &sweep{Store: s, jobs: jobs, named: named, before: before, owner: owner}
		}
		if tokens[ownerTokens] == "piece" {
			sweeps[owner].unused = append(sweeps[owner].unused, key)
		}
	}
	for _, w := range sweeps {
		err = errors.Join(err, w.run(ctx))
	}
	return err
}

// sweep is that of one owner's files.
type sweep struct {
	*Store
	jobs   Jobs
	named  map[string]bool // the snapshots of jobs
	before time.Time
	owner  string
	unused []string        // the keys of pieces that no record has yet been found to use
	seen   map[string]bool // the keys of the records that have been read
}

func (w *sweep) run(ctx context.Context) error {
	w.seen = map[string]bool{}
	if err := w.readRecords(ctx); err != nil {
		return err
	}
	for len(w.unused) > 0 {
		if err := w.deleteSome(ctx); err != nil {
			return err
		}
		if len(w.unused) > 0 {
			time.Sleep(time.Second) // those who were held up ask again meanwhile
		}
	}
	return nil
}

// readRecords deletes those that are due, and spares the pieces of the rest.
func (w *sweep) readRecords(ctx context.Context) error {
	keys, err := w.keys(ctx, w.owner+".record.>")
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for key := range keys {
		// Whatever has changed since it was read has a new pending record too.
		if w.seen[key] {
			continue
		}
		r, err := w.readRecord(ctx, key)
		if err != nil {
			return err
		}
		if r.storedAt.Before(w.before) && !w.isNeeded(key, r) {
			if err := w.remove(ctx, key, r.sequence); err != nil {
				return err
			}
			continue
		}
		w.seen[key] = true
		for tags := r.Tags; len(tags) >= tagLength; tags = tags[tagLength:] {
			used[tags[:tagLength]] = true
		}
	}
	nameAt := len(w.owner + ".piece.")
	w.unused = slices.DeleteFunc(w.unused, func(key string) bool { return used[key[nameAt:nameAt+tagLength]] })
	return nil
}

func (w *sweep) isNeeded(key string, r record) (needed bool) {
	if id, isSnapshot := strings.CutPrefix(key, w.owner+".record.snapshot."); isSnapshot {
		return w.named[id]
	}
	if r.Job != "" {
		w.jobs.Read(func(st *state.State) { needed = st.HasDetails(r.Job) })
	}
	return needed
}

// deleteSome deletes unused pieces for one turn. See secure for the other side.
func (w *sweep) deleteSome(ctx context.Context) (err error) {
	turn, cancel := context.WithTimeout(ctx, sweepAbandoned/2)
	defer cancel()
	announced, err := w.write(turn, w.owner+".sweeping", nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.remove(ctx, w.owner+".sweeping", announced)) }()
	if err := w.readRecords(turn); err != nil {
		return err
	}
	for began := time.Now(); len(w.unused) > 0 && time.Since(began) < sweepTurn; w.unused = w.unused[1:] {
		piece, err := w.read(turn, w.unused[0])
		if piece != nil && piece.Time.Before(w.before) {
			err = w.remove(turn, w.unused[0], piece.Sequence)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
