package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/directory"
	"github.com/berth/berth/internal/eventlog"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/pkg/events"
)

// RestoreHome checks a backup, and gives a home those of its files that it lacks.
func RestoreHome(home, path string) (eventlog.Summary, error) {
	file, err := os.Open(path)
	if err != nil {
		return eventlog.Summary{}, err
	}
	defer func() { _ = file.Close() }()
	summary, files, err := eventlog.CheckBackup(file)
	if err != nil {
		return summary, fmt.Errorf("%s cannot be restored: %w", path, err)
	}
	var saved Accounts
	if present, err := readAccounts(home); err == nil && (json.Unmarshal(files["accounts.json"], &saved) != nil || saved.SecretKey != present.SecretKey) {
		return summary, fmt.Errorf("%s has the credentials of another stack; restore to a new BERTH_HOME", home)
	}
	for _, name := range homeFiles {
		target := filepath.Join(home, name)
		if _, err := os.Lstat(target); err == nil || files[name] == nil {
			continue
		}
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), disk.WriteBytes(target, files[name])); err != nil {
			return summary, err
		}
	}
	return summary, nil
}

// Restored says what a restore has taken back in time.
type Restored struct {
	// Paused is the jobs and arrays that may have run since the backup, and Running those that ran at the time.
	Paused  []RestoredJob `json:"paused"`
	Running []RestoredJob `json:"running"`
	// AccountsAsOf is when the users and agents were as they now are. It is later than the backup if the home knew better.
	AccountsAsOf time.Time        `json:"accounts_as_of"`
	Accounts     []events.Account `json:"accounts"`
}

// RestoredJob is a job, or so many members of an array.
type RestoredJob struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Team string `json:"team"`
	User string `json:"user"`
	Jobs int    `json:"jobs"`
}

// Restore fills the server of a home that RestoreHome has prepared.
func Restore(ctx context.Context, p Process, path string) (restored Restored, err error) {
	known, err := readKeptDirectory(p.Home)
	if err != nil {
		return restored, err
	}
	err = p.withServer(ctx, func(conn *nats.Conn) error {
		_, err := patiently(ctx, p, conn, func() (done bool, err error) {
			file, err := os.Open(path)
			if err != nil {
				return false, err
			}
			defer func() { _ = file.Close() }()
			return true, eventlog.Restore(ctx, conn, file, func(st *state.State, summary eventlog.Summary) ([]events.Event, error) {
				restored = Restored{Paused: listRestored(st.MayHaveStarted(time.Now())), Running: listRestored(st.Placed()), AccountsAsOf: summary.Taken}
				facts, err := restored.keepAccounts(ctx, conn, st, known)
				return append(facts, events.Event{Team: events.FleetTeam, Subject: "log", Data: &events.LogRestored{Taken: summary.Taken}}), err
			})
		})
		return err
	})
	return restored, err
}

func listRestored(jobs []*state.Job) []RestoredJob {
	listed, positions := []RestoredJob{}, map[string]int{}
	for _, job := range jobs {
		id := cmp.Or(job.Array, job.ID)
		if _, found := positions[id]; !found {
			positions[id], listed = len(listed), append(listed, RestoredJob{ID: id, Name: job.Name, Team: job.Team, User: job.User})
		}
		listed[positions[id]].Jobs += max(1, job.Members.Len())
	}
	return listed
}

// keepAccounts puts the home's copy of the directory in place of the backup's, if it is the later one.
func (r *Restored) keepAccounts(ctx context.Context, conn *nats.Conn, st *state.State, known keptDirectory) (facts []events.Event, err error) {
	users, err := directory.Open(ctx, conn)
	if err != nil {
		return nil, err
	}
	if known.Directory != nil && known.At.After(r.AccountsAsOf) {
		for _, user := range known.Directory.Users {
			if user.Added.After(r.AccountsAsOf) && (slices.Contains(known.Directory.Removed, user.Name) || st.HasLeftAnything(user.Name)) {
				facts = append(facts, events.Event{Team: events.FleetTeam, Subject: user.Name, Data: &events.UserReplaced{Name: user.Name}})
			}
		}
		r.AccountsAsOf = known.At
		_, err = users.Change(ctx, func(d *directory.Directory) error {
			*d = *known.Directory
			return nil
		})
	}
	r.Accounts = users.Current().Accounts()
	return facts, err
}

// keptDirectory is the home's copy of the directory, by which a restore lets in nobody who has been revoked.
type keptDirectory struct {
	Directory *directory.Directory
	At        time.Time
}

func directoryPath(home string) string { return filepath.Join(home, "directory.json") }

func (w wiring) keepDirectory(current *directory.Directory) {
	// The file's time is that of the change, so a copy that is up to date stays as it is.
	if kept, err := readKeptDirectory(w.Home); err == nil && reflect.DeepEqual(kept.Directory, current) {
		return
	}
	if err := disk.Write(directoryPath(w.Home), current); err != nil {
		// A full disk must not keep anybody from being revoked.
		w.Logger.Warn("the copy of the directory is out of date", "cause", err)
	}
}

func readKeptDirectory(home string) (kept keptDirectory, err error) {
	info, err := os.Stat(directoryPath(home))
	if errors.Is(err, fs.ErrNotExist) {
		return kept, nil
	} else if err != nil {
		return kept, err
	}
	kept = keptDirectory{&directory.Directory{}, info.ModTime().UTC()}
	return kept, disk.Read(directoryPath(home), kept.Directory)
}
