package output

import (
	"github.com/berth/berth/internal/output/frame"
)

const (
	// A span takes further messages until it has spanBytes, so that the index stays small however
	// short they are.
	spanBytes = 64 << 10
	// edgeBytes at each end of a task's output are not part of its middle.
	edgeBytes = 32 << 10
	// recordBytes is about what the server adds to a message, besides its subject.
	recordBytes = 80
)

// span is consecutive messages of one task.
type span struct {
	first, last uint64
	printed     int64 // by the task
	stored      int64 // in the stream
}

// holding is what the stream has of one task. Its middle is cut between head and tail, so that
// there is one gap however often that happens.
type holding struct {
	id          TaskID
	head, tail  []span
	headPrinted int64
	isCut       bool
	printed     int64
	stored      int64
	newest      uint64
}

func (h *holding) add(sequence uint64, subject string, size int64) {
	printed := max(0, size-outputHeaderBytes-frame.HeaderBytes)
	stored := size + int64(len(subject)) + recordBytes
	h.printed += printed
	h.stored += stored
	h.newest = sequence
	if len(h.tail) == 0 || h.tail[len(h.tail)-1].stored >= spanBytes {
		h.tail = append(h.tail, span{first: sequence})
	}
	last := &h.tail[len(h.tail)-1]
	last.last = sequence
	last.printed += printed
	last.stored += stored
}

// middle returns the span to drop next, from the longer of the two ends.
func (h *holding) middle() (next span, found bool) {
	for !h.isCut && len(h.tail) > 1 && (h.headPrinted < edgeBytes || h.headPrinted+h.tail[0].printed <= h.printed/2) {
		h.headPrinted += h.tail[0].printed
		h.head, h.tail = append(h.head, h.tail[0]), h.tail[1:]
	}
	if len(h.head) == 0 {
		return span{}, false
	}
	ofHead, ofTail := h.head[len(h.head)-1], h.tail[0]
	tailPrinted := h.printed - h.headPrinted
	headHasMore := h.headPrinted-ofHead.printed >= edgeBytes
	tailHasMore := tailPrinted-ofTail.printed >= edgeBytes
	if tailHasMore && (tailPrinted >= h.headPrinted || !headHasMore) {
		return ofTail, true
	}
	return ofHead, headHasMore
}

// cut forgets the span that middle has returned.
func (h *holding) cut(dropped span) {
	if dropped == h.tail[0] {
		h.tail = h.tail[1:]
	} else {
		h.head = h.head[:len(h.head)-1]
		h.headPrinted -= dropped.printed
	}
	h.isCut = true
	h.printed -= dropped.printed
	h.stored -= dropped.stored
}
