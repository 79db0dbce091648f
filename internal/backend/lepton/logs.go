package lepton

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/berth/berth/internal/backend/polling"
)

const (
	// Each poll reads the output of this many running tasks, first those that have waited longest.
	runningPerPoll = 40
	// A round reads the output of this many ended tasks, and this many pages for each task.
	endedPerRound, pagesPerRound = 60, 10
	readers                      = 4
	linesPerPage                 = 5000
	maxLineBytes                 = 256 << 10
	// clockSlack widens a time window that is meant to include everything, to allow for clocks that differ.
	clockSlack = 24 * time.Hour
)

// logs reads tasks' output from Lepton's history. The live stream has no positions, so it could not
// be resumed. Rounds do not overlap.
type logs struct {
	*Workspace
	budget  *rate.Limiter
	reading map[*polling.TaskLog]*reading
}

// reading is how far one task's output has been read.
type reading struct {
	*polling.TaskLog
	replica         string
	from            int64 // a position, or 0 until a line has been read
	readAt, endedAt time.Time
}

func newLogs(w *Workspace) *logs {
	return &logs{Workspace: w, budget: rate.NewLimiter(rate.Every(w.poll/runningPerPoll), runningPerPoll)}
}

// settleTime is how old a line must be before it is read. Otherwise a line that Lepton collects late would be skipped.
func (l *logs) settleTime() time.Duration { return l.poll / 2 }

func (l *logs) read(ctx context.Context, taskLogs []*polling.TaskLog) (err error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	due := make(chan *reading)
	replicas := map[string]func() ([]string, error){}
	chosen := l.choose(taskLogs)
	for _, r := range chosen {
		replicas[r.JobID] = sync.OnceValues(func() ([]string, error) { return l.replicasOf(ctx, r.JobID) })
	}
	for range readers {
		wg.Go(func() {
			for r := range due {
				failed := l.catchUp(r, replicas[r.JobID])
				if failed != nil && r.Context.Err() == nil {
					mu.Lock()
					err = cmp.Or(err, failed)
					mu.Unlock()
				}
			}
		})
	}
	for _, r := range chosen {
		due <- r
	}
	close(due)
	wg.Wait()
	return err
}

// choose returns the task logs to read in this round, and forgets those that are no longer wanted.
func (l *logs) choose(taskLogs []*polling.TaskLog) []*reading {
	now := time.Now()
	known := l.reading
	l.reading = map[*polling.TaskLog]*reading{}
	var all, ended, running []*reading
	for _, t := range taskLogs {
		l.reading[t] = cmp.Or(known[t], &reading{TaskLog: t})
		all = append(all, l.reading[t])
	}
	slices.SortStableFunc(all, func(a, b *reading) int { return a.readAt.Compare(b.readAt) })
	for _, r := range all {
		if r.endedAt.IsZero() && r.Ended() {
			r.endedAt = now
		}
		if !r.endedAt.IsZero() && now.Sub(r.endedAt) >= l.settleTime() && len(ended) < endedPerRound {
			r.readAt = now
			ended = append(ended, r)
		} else if r.endedAt.IsZero() && now.Sub(r.readAt) >= l.settleTime() && l.budget.Allow() {
			r.readAt = now
			running = append(running, r)
		}
	}
	return append(ended, running...)
}

// replicasOf returns the IDs of a job's replicas, the oldest first.
func (l *logs) replicasOf(ctx context.Context, job string) (ids []string, err error) {
	type replica struct {
		ID       string
		Metadata metadata
	}
	var replicas []replica
	err = l.get(ctx, jobPath(job)+"/replicas", queryMode(aliveOrArchived), &replicas)
	slices.SortStableFunc(replicas, func(a, b replica) int {
		return cmp.Compare(a.Metadata.CreatedAt, b.Metadata.CreatedAt)
	})
	for _, one := range replicas {
		ids = append(ids, cmp.Or(one.Metadata.ID, one.ID))
	}
	return ids, ignoreNotFound(err)
}

func (l *logs) catchUp(r *reading, replicas func() ([]string, error)) (err error) {
	began := time.Now()
	if len(r.Attempt.Tasks) > 1 && r.replica == "" {
		ids, err := replicas()
		at := slices.IndexFunc(ids, func(id string) bool {
			return strings.HasPrefix(id, fmt.Sprintf("%s-%d-", r.JobID, r.Task))
		})
		if err != nil {
			return err
		} else if at < 0 {
			r.CaughtUp(began)
			return nil
		}
		r.replica = ids[at]
	}
	if r.from == 0 {
		r.from, err = r.From(r.Context)
		if err != nil {
			return err
		}
	}
	until := began.Add(-l.settleTime())
	if !r.endedAt.IsZero() {
		until = began.Add(clockSlack)
	}
	for range pagesPerRound {
		lines, full, err := l.readPage(r, until)
		if err == nil {
			err = r.Store(r.Context, lines)
		}
		if err != nil {
			return err
		}
		before := r.from
		if len(lines) > 0 {
			r.from = max(before, lines[len(lines)-1].Position)
		}
		if !full {
			r.CaughtUp(began)
			break
		} else if r.from == before { // more lines than a page holds have one time, and the rest cannot be asked for
			r.from += linesPerPage
		}
	}
	return nil
}

// readPage gives each line its time in ns as its position, or the next free one if several have
// the same. It begins a little early, so that such lines are numbered the same in every read.
func (l *logs) readPage(r *reading, until time.Time) (lines []polling.Line, full bool, err error) {
	start := r.from - linesPerPage
	if r.from == 0 {
		start = cmp.Or(r.Created, time.Now()).Add(-clockSlack).UnixNano()
	}
	if start >= until.UnixNano() {
		return nil, false, nil
	}
	query := queryMode(aliveOrArchived)
	for key, value := range map[string]any{
		"job":        r.JobID,
		"replica":    r.replica,
		"start":      start,
		"end":        until.UnixNano(),
		"limit":      linesPerPage,
		"direction":  "forward",
		"timestamps": true,
	} {
		if value != "" {
			query.Set(key, fmt.Sprint(value))
		}
	}
	var reply struct {
		Data struct {
			Result []struct {
				Stream struct{ Stream string }
				Values [][2]string // the time and the text
			}
		}
	}
	if err := l.get(r.Context, "/logs", query, &reply); err != nil {
		return nil, false, ignoreNotFound(err)
	}
	var whole []polling.Line
	for _, result := range reply.Data.Result {
		for _, value := range result.Values {
			at, err := strconv.ParseInt(value[0], 10, 64)
			if err != nil {
				return nil, false, fmt.Errorf("a line of output has the time %.40q", value[0])
			}
			text := []byte(strings.TrimSuffix(value[1], "\n") + "\n")
			whole = append(whole, polling.Line{
				Text:   text,
				Stderr: result.Stream.Stream == "stderr",
				At:     time.Unix(0, at),
			})
		}
	}
	return numbered(whole), len(whole) >= linesPerPage, nil
}

// numbered orders a page's lines and gives them their positions.
func numbered(whole []polling.Line) (lines []polling.Line) {
	// The two streams come in either order, and lines of one time must be numbered alike in every read.
	rank := map[bool]int{true: 1}
	slices.SortStableFunc(whole, func(a, b polling.Line) int {
		return cmp.Or(a.At.Compare(b.At), rank[a.Stderr]-rank[b.Stderr])
	})
	// A full page may have only some of the lines of its last time.
	last := len(whole) - 1
	if len(whole) >= linesPerPage && whole[0].At.Before(whole[last].At) {
		whole = whole[:slices.IndexFunc(whole, func(line polling.Line) bool { return line.At.Equal(whole[last].At) })]
	}
	var position int64
	for _, line := range whole {
		for piece := range slices.Chunk(line.Text, maxLineBytes) {
			position = max(position+1, line.At.UnixNano())
			lines = append(lines, polling.Line{Position: position, Text: piece, Stderr: line.Stderr, At: line.At})
		}
	}
	return lines
}
