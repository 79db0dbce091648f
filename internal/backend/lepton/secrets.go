package lepton

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/polling"
)

const secretsPath = "/usersecrets"

// secrets keeps a private copy of each attempt's secrets in the workspace, until its job has ended. Leftovers
// are found by their names, so that no crash or refusal leaves one behind.
type secrets struct {
	*Workspace
	owner  owner
	logger *slog.Logger

	mu sync.Mutex
	// needed has, by key, the last time at which an attempt is known to have needed its secrets.
	needed   map[string]time.Time
	held     map[string]bool
	listedAt time.Time
	mayExist bool
}

func newSecrets(w *Workspace, o owner, logger *slog.Logger) *secrets {
	return &secrets{
		Workspace: w,
		owner:     o,
		logger:    logger,
		needed:    map[string]time.Time{},
		held:      map[string]bool{},
		mayExist:  true,
	}
}

// hold keeps an attempt's secrets while its job is being made.
func (s *secrets) hold(key string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[key] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.held, key)
		s.needed[key] = time.Now()
		s.mayExist = true
	}
}

// noteJobs marks the secrets of the listed jobs as still needed. Began is when the list was requested.
func (s *secrets) noteJobs(listed []polling.Job, began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listedAt = began
	for _, job := range listed {
		if _, has := s.needed[job.Key]; has && job.Phase != polling.Ended {
			s.needed[job.Key] = time.Now()
		}
	}
}

// list returns the names of its own secrets. Lepton adds a dot and the user to a private one's.
func (s *secrets) list(ctx context.Context) (names []string, err error) {
	var all []struct{ Name string }
	err = s.get(ctx, secretsPath, nil, &all)
	for _, one := range all {
		if strings.HasPrefix(one.Name, s.owner.secretPrefix()) {
			names = append(names, one.Name)
		}
	}
	return names, err
}

// store makes those of an attempt's secrets that do not exist yet, and returns Lepton's names for all.
func (s *secrets) store(ctx context.Context, key string, attempt *backend.Attempt) ([]string, error) {
	for sent := false; ; sent = true {
		stored, err := s.list(ctx)
		if err != nil {
			return nil, err
		}
		var names []string
		var missing []secret
		for i, variable := range attempt.Spec.Secrets {
			name := fmt.Sprint(s.owner.secretPrefix(), key, "_", i)
			given := slices.IndexFunc(attempt.Secrets, func(entry string) bool {
				return strings.HasPrefix(entry, variable+"=")
			})
			at := slices.IndexFunc(stored, func(known string) bool { return strings.HasPrefix(known+".", name+".") })
			if at >= 0 {
				names = append(names, stored[at])
			} else if given >= 0 {
				missing = append(missing, secret{
					Name:       name,
					Value:      attempt.Secrets[given][len(variable)+1:],
					Visibility: "private",
				})
			} else {
				return nil, fmt.Errorf("the launcher has no value for the secret %s", variable)
			}
		}
		if len(missing) == 0 {
			return names, nil
		} else if sent {
			return nil, errors.New("the job's secrets have been sent, and are not listed yet")
		}
		if err := s.endpoint.Call(ctx, http.MethodPost, secretsPath, missing, nil); err != nil {
			if refused, ok := errors.AsType[*polling.StatusError](err); ok {
				refused.Body = []byte("the reply is left out, since it may quote a value")
			}
			return nil, err
		}
	}
}

func (s *secrets) sweepLoop(ctx context.Context) {
	for reported := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(s.lag()):
		}
		if err := s.sweep(ctx); err != nil && err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			s.logger.Warn("the secrets of ended jobs cannot be removed for now", "cause", err)
		}
	}
}

// sweep removes the secrets that no job has needed in several lists in a row.
func (s *secrets) sweep(ctx context.Context) error {
	s.mu.Lock()
	due := s.mayExist || len(s.needed) > 0
	s.mu.Unlock()
	if !due {
		return nil
	}
	names, err := s.list(ctx)
	if err != nil {
		return err
	}
	exist := map[string]bool{}
	for _, name := range names {
		key, _, _ := strings.Cut(strings.TrimPrefix(name, s.owner.secretPrefix()), "_")
		exist[key] = true
		if s.isLeftOver(key) {
			err = errors.Join(err, s.change(ctx, http.MethodDelete, secretsPath+"/"+url.PathEscape(name), nil))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayExist = false
	maps.DeleteFunc(s.needed, func(key string, at time.Time) bool { return !exist[key] && s.isStale(at) })
	return err
}

func (s *secrets) isLeftOver(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.needed[key]; !known {
		s.needed[key] = time.Now()
	}
	return !s.held[key] && s.isStale(s.needed[key])
}

// isStale measures from the last list of jobs, and not from now, so that an outage removes nothing.
func (s *secrets) isStale(at time.Time) bool { return s.listedAt.Sub(at) > 2*s.lag() }
