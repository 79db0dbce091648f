//go:build unix

package vertextest

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend/polling/pollingtest"
)

// The one form of filter that the stand-in reads.
const (
	sinceTerm = `timestamp>="([^"]+)"`
	taskTerm  = `\(resource\.labels\.job_id="(\d+)" AND resource\.labels\.task_name="([-\w]+)" AND ` + sinceTerm + `\)`
)

type entry struct {
	Timestamp   time.Time      `json:"timestamp"`
	Severity    string         `json:"severity"`
	JSONPayload map[string]any `json:"jsonPayload"`
	Resource    map[string]any `json:"resource"`
}

func (s *Server) listEntries(r request) (any, *refusal) {
	var query struct {
		ResourceNames              []string
		Filter, OrderBy, PageToken string
		PageSize                   int
	}
	refused := decode(r.body, &query)
	switch {
	case refused != nil:
		return nil, refused
	case !slices.Equal(query.ResourceNames, []string{"projects/" + Project}) || query.OrderBy != "timestamp asc" ||
		query.PageSize < 1 || query.PageSize > 1000:
		return nil, invalid("The resource names, the order or the page size is invalid.")
	case len(query.Filter) > 20000 ||
		!matches(`resource\.type="ml_job" AND `+sinceTerm+`( AND \(`+taskTerm+`( OR `+taskTerm+`)*\))?`, query.Filter):
		return nil, invalid("The filter is too long, or cannot be parsed.")
	case query.PageToken != "":
		return s.turnPage(query.PageToken)
	}
	var entries []entry
	overall := regexp.MustCompile(sinceTerm).FindStringSubmatch(query.Filter)[1]
	for _, term := range regexp.MustCompile(taskTerm).FindAllStringSubmatch(query.Filter, -1) {
		id := term[1]
		task := term[2]
		from, err := time.Parse(time.RFC3339Nano, term[3])
		floor, floorErr := time.Parse(time.RFC3339Nano, overall)
		if err != nil || floorErr != nil {
			return nil, invalid("A timestamp cannot be parsed.")
		}
		for _, j := range s.jobs { // logs outlast their job
			if j.ID != id {
				continue
			}
			for _, replica := range j.replicas[task] {
				lines, _ := replica.Lines()
				for _, line := range lines {
					// Coarse enough for lines to share a timestamp.
					line.At = line.At.Truncate(10 * time.Microsecond)
					if !line.At.Before(from) && !line.At.Before(floor) {
						entries = append(entries, entryOf(id, task, line))
					}
				}
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.Timestamp.Compare(b.Timestamp) })
	return paged(s, "entries", entries, query.PageSize, s.faults.PageSize > 0), nil
}

func entryOf(id, task string, line pollingtest.Line) entry {
	e := entry{
		Timestamp: line.At.UTC(),
		Severity:  "INFO",
		Resource:  map[string]any{"type": "ml_job", "labels": map[string]string{"job_id": id, "task_name": task}},
	}
	if line.Stderr {
		e.Severity = "ERROR"
	}
	if !strings.HasPrefix(line.Text, `{"`) || json.Unmarshal([]byte(line.Text), &e.JSONPayload) != nil {
		e.JSONPayload = map[string]any{"message": line.Text}
	}
	e.JSONPayload["levelname"] = e.Severity
	e.JSONPayload["attrs"] = map[string]string{"tag": task}
	return e
}
