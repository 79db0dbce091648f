package gateway

import (
	"net/http"
	"strconv"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/pkg/events"
)

// outputTail gives the after from which an attempt's output has a page or two left, so that a
// browser need not read a gigabyte to show the end of it.
func (g *gateway) outputTail(r *http.Request, caller state.Caller) (any, error) {
	attempt, err := strconv.Atoi(r.FormValue("attempt"))
	q := events.OutputQuery{Job: r.PathValue("job"), Attempt: attempt}
	if rank := r.FormValue("rank"); rank != "" && err == nil {
		q.Rank = new(int)
		*q.Rank, err = strconv.Atoi(rank)
	}
	if err != nil {
		return nil, caller.Refuse(events.CodeInvalid, "the parameters attempt and rank are numbers")
	}
	of, err := g.OutputOf(caller, q)
	if err != nil {
		return nil, err
	}
	return lastFullPage(func(after uint64) (events.OutputPage, error) { return g.Output.Read(r.Context(), of, after) })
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
		page, err = read(probe)
		if err != nil {
			return 0, err
		} else if page.More {
			start, end = probe, page.Next
		} else {
			past = probe
		}
	}
	return start, nil
}
