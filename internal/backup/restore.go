package backup

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/auth"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/disk"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// RestoreHome checks a backup, and gives a home those of its files that the home lacks.
func RestoreHome(home, path string) (Summary, error) {
	file, err := os.Open(path)
	if err != nil {
		return Summary{}, err
	}
	defer func() { _ = file.Close() }()
	summary, files, err := Check(file)
	if err != nil {
		return summary, fmt.Errorf("%s cannot be restored: %w", path, err)
	}
	if hasOtherKeys(home, files[auth.KeysFile]) {
		return summary, fmt.Errorf("%s has the credentials of another stack; restore to a new BERTH_HOME", home)
	}
	for _, name := range homeFiles {
		target := filepath.Join(home, name)
		if _, err := os.Lstat(target); err == nil || files[name] == nil {
			continue
		}
		if err := disk.EnsureText(target, string(files[name])); err != nil {
			return summary, err
		}
	}
	return summary, nil
}

func hasOtherKeys(home string, savedFile []byte) bool {
	present, err := auth.ReadKeys(home)
	var saved auth.Keys
	return err == nil && (json.Unmarshal(savedFile, &saved) != nil || saved.SecretKey != present.SecretKey)
}

// Restored says what a restore has taken back in time.
type Restored struct {
	// Paused is the jobs and arrays that may have run since the backup, and Running those that ran at the time.
	Paused  []RestoredJob `json:"paused"`
	Running []RestoredJob `json:"running"`
	// AccountsAsOf is when the users and agents were as they now are. It is later than the backup if the home
	// had a newer copy of them.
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

// Restore loads a backup into a server. Copied is the home's copy of the directory, which takes the place of the
// backup's if it is the later one. A last fact, log.restored, makes the fold pause the jobs that may have run since.
func Restore(ctx context.Context, conn *nats.Conn, path string, copied auth.Copy) (restored Restored, err error) {
	file, err := os.Open(path)
	if err != nil {
		return restored, err
	}
	defer func() { _ = file.Close() }()
	err = Load(ctx, conn, file, func(st *state.State, summary Summary) (facts []events.Event, err error) {
		restored = Restored{
			Paused:       listJobs(st.MayHaveStarted(time.Now())),
			Running:      listJobs(st.Placed()),
			AccountsAsOf: summary.Taken,
		}
		users, err := auth.Open(ctx, conn)
		if err != nil {
			return nil, err
		}
		if copied.Directory != nil && copied.At.After(summary.Taken) {
			facts = replacedUsers(st, copied.Directory, summary.Taken)
			restored.AccountsAsOf = copied.At
			_, err = users.Change(ctx, "", func(d *auth.Directory) error {
				*d = *copied.Directory
				return nil
			})
		}
		restored.Accounts = users.Current().Accounts()
		last := events.Event{Team: events.FleetTeam, Subject: "log", Data: &events.LogRestored{Taken: summary.Taken}}
		return append(facts, last), err
	})
	return restored, err
}

// replacedUsers returns a fact for each name that has gone to a new user since the backup, so that the newcomer
// gets nothing of the user in the backup.
func replacedUsers(st *state.State, d *auth.Directory, taken time.Time) (facts []events.Event) {
	for _, user := range d.Users {
		if user.Added.After(taken) && (slices.Contains(d.Removed, user.Name) || st.HasLeftAnything(user.Name)) {
			data := &events.UserReplaced{Name: user.Name}
			facts = append(facts, events.Event{Team: events.FleetTeam, Subject: user.Name, Data: data})
		}
	}
	return facts
}

// listJobs gives an array one entry.
func listJobs(jobs []*state.Job) []RestoredJob {
	listed := []RestoredJob{}
	positions := map[string]int{}
	for _, job := range jobs {
		id := cmp.Or(job.Array, job.ID)
		if _, found := positions[id]; !found {
			positions[id] = len(listed)
			listed = append(listed, RestoredJob{ID: id, Name: job.Name, Team: job.Team, User: job.User})
		}
		listed[positions[id]].Jobs += max(1, job.Members.Len())
	}
	return listed
}
