package state

import (
	"encoding/binary"
	"errors"
	"slices"
)

// messageTable says which facts each message of the log's stream has. It is empty while each has had just one,
// so that a fact's sequence is its message's. The fold does not read it.
type messageTable struct {
	first uint64
	// ends has the sequence of the newest fact by the end of each message, from the first on.
	ends []uint64
}

// EndMessage notes that the newest so many facts came in one message. There may be none.
func (s *State) EndMessage(facts int) {
	if s.messages.ends == nil {
		if facts == 1 {
			return
		}
		before := s.Sequence - uint64(facts)
		s.messages = messageTable{before, []uint64{before}}
	}
	s.messages.ends = append(s.messages.ends, s.Sequence)
}

// LastMessage is the stream's sequence of the newest message that has been folded.
func (s *State) LastMessage() uint64 { return s.messages.last(s.Sequence) }

func (t messageTable) last(newestFact uint64) uint64 {
	if len(t.ends) == 0 {
		return newestFact
	}
	return t.first + uint64(len(t.ends)) - 1
}

// MessageOf returns the message that has a fact, which must have been folded. If that message has been forgotten,
// it returns one that is forgotten too.
func (s *State) MessageOf(sequence uint64) uint64 {
	if s.messages.ends == nil {
		return sequence
	}
	at, _ := slices.BinarySearch(s.messages.ends, sequence)
	if at == 0 {
		return min(sequence, s.messages.first)
	}
	return s.messages.first + uint64(at)
}

// LastFactOf returns the sequence of the newest fact by the end of a message.
func (s *State) LastFactOf(message uint64) uint64 {
	message = min(message, s.LastMessage())
	switch {
	case s.messages.ends == nil:
		return message
	case message < s.messages.first:
		return min(message, s.messages.ends[0])
	}
	return s.messages.ends[message-s.messages.first]
}

// ForgetMessages drops the notes on the messages up to one, which the stream no longer has.
func (s *State) ForgetMessages(through uint64) {
	through = min(through, s.LastMessage())
	if s.messages.ends != nil && through > s.messages.first {
		s.messages = messageTable{through, s.messages.ends[through-s.messages.first:]}
	}
}

// TakeMessages gives the snapshot of a fold that has not seen the messages the table of one that has, and that is
// no further behind. It reports whether that table still goes back far enough.
func (s *Snapshot) TakeMessages(from *State) bool {
	through, _ := slices.BinarySearch(from.messages.ends, s.head.Sequence+1)
	s.messages = messageTable{from.messages.first, from.messages.ends[:through]}
	return through > 0 || from.messages.ends == nil
}

// LastMessage is the state's.
func (s *Snapshot) LastMessage() uint64 { return s.messages.last(s.head.Sequence) }

type storedMessages struct {
	First uint64 `json:"first"`
	// Steps is how much each end is greater than the one before, as varints.
	Steps []byte `json:"steps"`
}

func (t messageTable) stored() storedMessages {
	if len(t.ends) == 0 {
		return storedMessages{}
	}
	stored := storedMessages{First: t.first}
	var before uint64
	for _, end := range t.ends {
		stored.Steps, before = binary.AppendUvarint(stored.Steps, end-before), end
	}
	return stored
}

func (m storedMessages) table() (messageTable, error) {
	table := messageTable{first: m.First}
	var end uint64
	for steps := m.Steps; len(steps) > 0; {
		step, size := binary.Uvarint(steps)
		if size <= 0 {
			return table, errors.New("its table of messages is damaged")
		}
		end, steps = end+step, steps[size:]
		table.ends = append(table.ends, end)
	}
	return table, nil
}
