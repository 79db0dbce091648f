package hardware

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// Error is a sign that a card is broken.
type Error struct {
	events.GPUError
	// At is zero for a condition that holds now.
	At time.Time
}

func newError(id, message string) Error {
	return Error{GPUError: events.GPUError{ID: id, Message: message}}
}

// memoryHealth is what a card says of its memory. One without ECC says nothing.
type memoryHealth struct {
	uncorrectable uint64 // since the driver was loaded or the card reset
	remapFailed   bool
}

func (k kernel) bootID() string { return k.text("proc/sys/kernel/random/boot_id") }

// noteMissing keeps the cards that have left the driver's list, since their XIDs say why.
func (r *reader) noteMissing(before []device) {
	for _, card := range before {
		r.missing[card.address] = card
	}
	for _, card := range r.last {
		delete(r.missing, card.address)
	}
}

// errorsOf lists what is wrong with the cards, given how they were in the reading before. If they
// could not be read this time, only the kernel has news of them.
func (r *reader) errorsOf(before []device, read bool) (all []Error, xidErr error) {
	if len(r.last)+len(r.missing) == 0 {
		return nil, nil
	}
	xidErr = r.xids.catchUp()
	boot := r.kernel.bootID()
	add := func(card device, found Error) {
		found.GPU = card.uuid
		all = append(all, found)
	}
	addXID := func(card device) {
		if xid, found := r.xids.newest[card.address]; found {
			add(card, xid)
		}
	}
	for _, card := range r.last {
		addXID(card)
		if !read {
			continue
		}
		// This is how some drivers tell of a lost card, but once may be a hiccup.
		unknownTwice := card.fault == "Unknown Error" &&
			slices.ContainsFunc(before, func(old device) bool { return old.uuid == card.uuid && old.fault != "" })
		if card.fault == "GPU is lost" || card.fault == "GPU requires reset" || unknownTwice {
			add(card, newError("lost-"+boot, "the driver cannot reach it: "+card.fault))
		}
		if count := card.memory.uncorrectable; count > 0 {
			add(card,
				newError(fmt.Sprintf("ecc-%d-%s", count, boot), fmt.Sprintf("uncorrectable ECC errors: %d", count)))
		}
		if card.memory.remapFailed {
			add(card, newError("remap", "row remapping has failed"))
		}
	}
	for _, address := range slices.Sorted(maps.Keys(r.missing)) {
		addXID(r.missing[address])
	}
	return all, xidErr
}
