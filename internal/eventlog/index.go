package eventlog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/berth/berth/internal/eventlog/streams"
	"github.com/berth/berth/pkg/events"
)

// Index has a few bytes about each fact that the log keeps, so that a search reads only those that may match.
// It is in memory, and is made anew by each process that needs it.
type Index struct {
	log *Log
	// jobNodes has the nodes that each unfinished job has been placed on. Only Keep uses it.
	jobNodes map[string]nodeSet

	mu     sync.RWMutex
	before uint64 // the sequence before that of the first row
	rows   []row
}

// row has hashes, so it can only rule a fact out.
type row struct {
	nodes      nodeSet
	subject    uint32
	family     uint32 // a member's submission, or else the subject
	team, kind uint16
}

// nodeSet is a Bloom filter.
type nodeSet uint64

const anyNode = ^nodeSet(0)

func hash(text string) uint64 { return xxhash.Sum64String(text) }

func nodesOf(names ...string) (set nodeSet) {
	for _, name := range names {
		h := hash(name)
		set |= 1<<(h&63) | 1<<(h>>6&63) | 1<<(h>>12&63) | 1<<(h>>18&63)
	}
	return set
}

// Search says what a fact must have. A field that is empty allows any.
type Search struct {
	Teams, Types []string
	Subjects     []string
	// WithMembers adds the members that derive their IDs from the subjects.
	WithMembers bool
	// Node is one that the fact is about, or that its job or reservation has been given.
	Node string
}

// NewIndex returns an empty index, which Keep fills.
func (l *Log) NewIndex() *Index { return &Index{log: l, jobNodes: map[string]nodeSet{}} }

// Keep reads the facts that are stored, and then follows the fold until ctx ends or the log cannot be read.
func (x *Index) Keep(ctx context.Context) error {
	const trimEvery = time.Minute
	cursor := x.log.CursorAfter(x.through())
	defer cursor.Close()
	trim := time.Tick(trimEvery)
	for {
		if err := cursor.Read(ctx, x.add); err != nil {
			return err
		}
		select {
		case <-cursor.Wake():
		case <-trim:
			oldest, err := x.log.Oldest(ctx)
			if err != nil {
				return err
			}
			x.dropThrough(oldest)
		case <-ctx.Done():
			return nil
		}
	}
}

func (x *Index) through() uint64 { return x.before + uint64(len(x.rows)) }

// dropThrough forgets the facts that the log no longer has.
func (x *Index) dropThrough(oldest uint64) {
	if oldest > x.through() {
		clear(x.jobNodes)
	}
	if oldest > x.before {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.rows, x.before = slices.Clone(x.rows[min(oldest, x.through())-x.before:]), oldest
	}
}

func (x *Index) add(fact Fact) error {
	if fact.Sequence <= x.through() { // it has been trimmed while it waited in the cursor
		return nil
	}
	if fact.Sequence > x.through()+1 {
		x.dropThrough(fact.Sequence - 1)
	}
	subject := uint32(hash(fact.Subject))
	added := row{x.nodesIn(&fact.Event), subject, subject, uint16(hash(fact.Team)), uint16(hash(fact.Type()))}
	if array, _, isMember := events.SplitMemberID(fact.Subject); isMember {
		added.family = uint32(hash(array))
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.rows = append(x.rows, added)
	return nil
}

func (x *Index) nodesIn(fact *events.Event) nodeSet {
	switch data := fact.Data.(type) {
	case *events.JobAccepted:
		x.jobNodes[fact.Subject] = 0
		return 0
	case *events.JobWaiting:
		return 0
	case *events.JobHeld:
		return nodesOf(data.Nodes...)
	case *events.JobPlaced:
		for _, task := range data.Tasks {
			x.jobNodes[fact.Subject] |= nodesOf(task.Site())
		}
	case *events.JobFinished:
		defer delete(x.jobNodes, fact.Subject)
	}
	switch fact.Noun() {
	case events.NounNode, events.NounOffer:
		return nodesOf(fact.Subject)
	case events.NounReservation, events.NounMaintenance:
		return anyNode
	case events.NounJob:
		if nodes, known := x.jobNodes[fact.Subject]; known {
			return nodes
		}
		return anyNode
	}
	return 0
}

func among[Hash uint16 | uint32](names []string) func(Hash) bool {
	hashes := make([]Hash, len(names))
	for i, name := range names {
		hashes[i] = Hash(hash(name))
	}
	slices.Sort(hashes)
	return func(h Hash) bool {
		_, found := slices.BinarySearch(hashes, h)
		return found || len(hashes) == 0
	}
}

// candidates returns a page of the sequences that may match, and how far it has looked.
func (x *Index) candidates(search Search, after, head uint64) (found []uint64, next uint64) {
	hasTeam, hasKind := among[uint16](search.Teams), among[uint16](search.Types)
	hasSubject := among[uint32](search.Subjects)
	var node nodeSet
	if search.Node != "" {
		node = nodesOf(search.Node)
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	for next = after; next >= x.before && next < min(head, x.through()) && len(found) < streams.PageMessages; next++ {
		r := x.rows[next-x.before]
		if search.WithMembers {
			r.subject = r.family
		}
		if r.nodes&node == node && hasKind(r.kind) && hasTeam(r.team) && hasSubject(r.subject) {
			found = append(found, next+1)
		}
	}
	return found, next
}

// History is the log's, without most of the facts that a search does not want. Where the index has yet to
// get to, next is after.
func (x *Index) History(
	ctx context.Context, search Search, after, head uint64,
) (facts []events.Event, next uint64, err error) {
	found, next := x.candidates(search, after, head)
	var page page
	stored := picker{log: x.log}
	for _, sequence := range found {
		fact, err := stored.pick(ctx, sequence)
		if err != nil {
			return nil, after, err
		}
		page.add(fact)
		if page.isFull() {
			return page.facts, sequence, nil
		}
	}
	return page.facts, next, nil
}
