package gateway

import (
	"encoding/json"
	"net/http"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// outputTail gives the after from which an attempt's output has a page or two left, so that a
// browser need not read a gigabyte to show the end of it.
func (g *gateway) outputTail(r *http.Request, caller state.Caller) (any, error) {
	var q events.OutputQuery
	data, err := queryOf(r, events.QueryOutput, []string{"attempt", "rank"})
	if err == nil {
		err = json.Unmarshal(data, &q)
	}
	if err != nil {
		return nil, caller.Refuse(events.CodeInvalid, "%v", err)
	}
	of, err := g.outputOf(caller, q)
	if err != nil {
		return nil, err
	}
	return lastFullPage(func(after uint64) (events.OutputPage, error) { return g.output.Read(r.Context(), of, after) })
}

// lastFullPage finds a sequence after which there is one full page and less than another, or 0.
// It doubles its stride until it has passed the end, and then halves the gap.
func lastFullPage(read func(after uint64) (events.OutputPage, error)) (start uint64, err error) {
	page, err := read(0)
	if err != nil || !page.More {
		return 0, err
	}
	var past uint64 // after this there is no full page
	for end, stride := page.Next, uint64(0); past == 0 || end < past; stride = 2*stride + 64 {
		probe := end + stride
		if past != 0 {
			probe = end + (past-end)/2
		}
		if page, err = read(probe); err != nil {
			return 0, err
		} else if page.More {
			start, end = probe, page.Next
		} else {
			past = probe
		}
	}
	return start, nil
}
