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

// taskIndex is what the stream has of one task. Its middle is cut between head and tail, so that
// there is one gap however often that happens.
type taskIndex struct {
	id          TaskID
	head, tail  []span
	headPrinted int64
	isCut       bool
	printed     int64
	stored      int64
	newest      uint64
}

func (index *taskIndex) add(sequence uint64, subject string, size int64) {
	printed := max(0, size-headerBytes-frame.HeaderBytes)
	stored := size + int64(len(subject)) + recordBytes
	index.printed += printed
	index.stored += stored
	index.newest = sequence
	if len(index.tail) == 0 || index.tail[len(index.tail)-1].stored >= spanBytes {
		index.tail = append(index.tail, span{first: sequence})
	}
	last := &index.tail[len(index.tail)-1]
	last.last = sequence
	last.printed += printed
	last.stored += stored
}

// middle returns the span to drop next, from the longer of the two ends.
func (index *taskIndex) middle() (next span, found bool) {
	// Until the first cut, the head grows to half of the output.
	for !index.isCut && len(index.tail) > 1 {
		if index.headPrinted >= edgeBytes && index.headPrinted+index.tail[0].printed > index.printed/2 {
			break
		}
		index.headPrinted += index.tail[0].printed
		index.head = append(index.head, index.tail[0])
		index.tail = index.tail[1:]
	}
	if len(index.head) == 0 {
		return span{}, false
	}
	ofHead := index.head[len(index.head)-1]
	ofTail := index.tail[0]
	tailPrinted := index.printed - index.headPrinted
	headHasMore := index.headPrinted-ofHead.printed >= edgeBytes
	tailHasMore := tailPrinted-ofTail.printed >= edgeBytes
	if tailHasMore && (tailPrinted >= index.headPrinted || !headHasMore) {
		return ofTail, true
	}
	return ofHead, headHasMore
}

// cut forgets the span that middle has returned.
func (index *taskIndex) cut(dropped span) {
	if dropped == index.tail[0] {
		index.tail = index.tail[1:]
	} else {
		index.head = index.head[:len(index.head)-1]
		index.headPrinted -= dropped.printed
	}
	index.isCut = true
	index.printed -= dropped.printed
	index.stored -= dropped.stored
}
