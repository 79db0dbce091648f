package vertex

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
)

const (
	entriesPerPage = 1000
	// tasksPerQuery keeps a filter within Cloud Logging's 20,000 characters.
	tasksPerQuery = 125
	// A query gets so many pages in one round, so that a flood of output holds up no other job for long.
	pagesPerRound, maxPagesPerRound = 10, 50
	// lookBack is how far back a silent task's lines are looked for, since a longer span is slow to search.
	lookBack = 15 * time.Minute
	// overlap is read again, so that lines with one timestamp get the same positions every time.
	overlap = 100 * time.Microsecond
)

// logProgress is when each task log was last read to its end.
type logProgress struct {
	mu       sync.Mutex
	caughtUp map[*polling.TaskLog]time.Time
}

type (
	logQuery struct {
		ResourceNames []string `json:"resourceNames"`
		Filter        string   `json:"filter"`
		OrderBy       string   `json:"orderBy"`
		PageSize      int      `json:"pageSize"`
		PageToken     string   `json:"pageToken,omitempty"`
	}
	logPage struct {
		Entries       []logEntry
		NextPageToken string
	}
	logEntry struct {
		Timestamp             time.Time
		Severity, TextPayload string
		JSONPayload           map[string]json.RawMessage
		Resource              struct{ Labels map[string]string }
	}
)

// logSource is one task in a query.
type logSource struct {
	*polling.TaskLog
	stored, position int64
	lines            []polling.Line
}

// Read asks for many tasks' lines at once, each from where it was left, since a project may
// read Cloud Logging only 60 times a minute.
func (a *api) Read(ctx context.Context, taskLogs []*polling.TaskLog) (err error) {
	a.progress.mu.Lock()
	defer a.progress.mu.Unlock()
	caughtUp := map[*polling.TaskLog]time.Time{}
	var ended, running []*polling.TaskLog
	for _, t := range taskLogs {
		caughtUp[t] = a.progress.caughtUp[t]
		if t.Ended() {
			ended = append(ended, t)
		} else {
			running = append(running, t)
		}
	}
	a.progress.caughtUp = caughtUp
	for _, group := range [][]*polling.TaskLog{ended, running} {
		for batch := range slices.Chunk(group, tasksPerQuery) {
			err = cmp.Or(err, a.readBatch(ctx, batch))
		}
	}
	return err
}

func (a *api) readBatch(ctx context.Context, batch []*polling.TaskLog) error {
	began := time.Now()
	sources, filter, err := a.sourcesOf(ctx, batch)
	if err != nil {
		return err
	}
	query := a.queryFor(filter, entriesPerPage)
	for pages, withNewLines := 0, 0; pages < maxPagesPerRound && withNewLines < pagesPerRound; pages++ {
		page, err := a.entries(ctx, query)
		if err != nil {
			return err
		}
		anyNew, err := store(ctx, sources, page.Entries)
		if err != nil {
			return err
		}
		if anyNew {
			withNewLines++
		}
		// An empty page with a token means that the search goes on.
		query.PageToken = page.NextPageToken
		if query.PageToken == "" {
			for _, t := range batch {
				a.progress.caughtUp[t] = began
				t.CaughtUp(began)
			}
			break
		}
	}
	return nil
}

func (r *Region) entries(ctx context.Context, query logQuery) (page logPage, err error) {
	err = r.logs.Fetch(ctx, http.MethodPost, "/entries:list", query, &page)
	return page, err
}

func (r *Region) queryFor(filter string, size int) logQuery {
	return logQuery{
		ResourceNames: []string{"projects/" + r.settings.Project},
		Filter:        `resource.type="ml_job" AND ` + filter,
		OrderBy:       "timestamp asc",
		PageSize:      size,
	}
}

func since(from time.Time) string {
	return fmt.Sprintf("timestamp>=%q", from.UTC().Format(time.RFC3339Nano))
}

func (a *api) sourcesOf(
	ctx context.Context, batch []*polling.TaskLog,
) (sources map[[2]string]*logSource, filter string, err error) {
	sources = map[[2]string]*logSource{}
	var clauses []string
	var earliest time.Time
	for _, t := range batch {
		stored, err := t.From(ctx)
		if err != nil {
			return nil, "", err
		}
		searchFrom := state.Latest(t.Created, a.progress.caughtUp[t]).Add(-lookBack)
		from := state.Latest(time.Unix(0, stored).Add(-overlap), searchFrom)
		name := replicaOf(t.Attempt.Tasks, t.Task).String()
		sources[[2]string{t.JobID, name}] = &logSource{TaskLog: t, stored: stored}
		earliest = state.Earliest(earliest, from)
		clauses = append(clauses, fmt.Sprintf("(resource.labels.job_id=%q AND resource.labels.task_name=%q AND %s)",
			t.JobID, name, since(from)))
	}
	return sources, fmt.Sprintf("%s AND (%s)", since(earliest), strings.Join(clauses, " OR ")), nil
}

func store(ctx context.Context, sources map[[2]string]*logSource, entries []logEntry) (anyNew bool, err error) {
	for _, entry := range entries {
		labels := entry.Resource.Labels
		source := sources[[2]string{labels["job_id"], labels["task_name"]}]
		if source != nil {
			source.position = max(source.position+1, entry.Timestamp.UnixNano())
			anyNew = anyNew || source.position > source.stored
			source.lines = append(source.lines, polling.Line{
				Position: source.position,
				Text:     entry.line(),
				Stderr:   entry.Severity == "ERROR",
				At:       entry.Timestamp,
			})
		}
	}
	for _, source := range sources {
		if len(source.lines) > 0 {
			err = errors.Join(err, source.Store(ctx, source.lines))
			source.lines = nil
		}
	}
	return anyNew, err
}

// line undoes what Google's log agent does: it wraps plain text as a message, and parses a line of JSON.
func (e logEntry) line() []byte {
	text := e.TextPayload
	if len(e.JSONPayload) > 0 {
		own := maps.Clone(e.JSONPayload)
		delete(own, "attrs")
		delete(own, "levelname")
		if len(own) != 1 || json.Unmarshal(own["message"], &text) != nil {
			whole, _ := json.Marshal(own) // it has just been read as JSON
			text = string(whole)
		}
	}
	return []byte(strings.TrimSuffix(text, "\n") + "\n")
}
