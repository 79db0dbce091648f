package state

import "hash/maphash"

// entryIndex leads from a key to the sequence of an entry, or to 0. It has no pointers, so the garbage collector
// visits the entries in their order, which takes it a third of the time.
type entryIndex[Key comparable] map[keyHash]uint64

// keyHash is too long for two keys to share one, and its seeds are secret.
type keyHash [2]uint64

var keySeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func (entryIndex[Key]) hash(key Key) keyHash {
	return keyHash{maphash.Comparable(keySeeds[0], key), maphash.Comparable(keySeeds[1], key)}
}

func (x entryIndex[Key]) get(key Key) uint64 { return x[x.hash(key)] }

func (x entryIndex[Key]) set(key Key, entry *Entry) { x[x.hash(key)] = entry.Sequence }

// replace does nothing unless the key leads to the old entry. With nil it deletes.
func (x entryIndex[Key]) replace(key Key, old, into *Entry) {
	switch hash := x.hash(key); {
	case x[hash] != old.Sequence:
	case into == nil:
		delete(x, hash)
	default:
		x[hash] = into.Sequence
	}
}

// acceptedAt returns the entry with a sequence, or nil.
func (s *State) acceptedAt(sequence uint64) *Entry {
	if sequence == 0 {
		return nil
	}
	if from := entriesAfter(s.ordered, sequence-1); len(from) > 0 && from[0].Sequence == sequence {
		return from[0]
	}
	return nil
}

// withID is Entry without the members.
func (s *State) withID(id string) *Entry { return s.acceptedAt(s.byID.get(id)) }

func (s *State) newestNamed(name jobName) *Entry { return s.acceptedAt(s.newestByName.get(name)) }
