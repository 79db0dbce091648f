package capacity

import (
	"bytes"
	"slices"

	"github.com/berth/berth/internal/state"
	"github.com/berth/berth/internal/support/json"
	"github.com/berth/berth/pkg/events"
)

// Offers compares all that a backend now offers with the state, and withdraws what it no longer does.
func Offers(st *state.State, backend string, offers []events.Offer) (facts []events.Event) {
	for _, offer := range offers {
		offer.Machine = Describe(offer.Machine)
		known := st.SiteOf(events.Task{Offer: offer.Name})
		if known == nil || known.Limit != offer.Limit || known.Excluded != offer.Excluded ||
			!sameInLog(known.Machine, offer.Machine) {
			facts = append(facts, offerFact(offer))
		}
	}
	for _, site := range st.Sites() {
		if site.IsOffer && site.Backend == backend && !slices.ContainsFunc(offers, func(offer events.Offer) bool {
			return offer.Name == site.Name
		}) {
			facts = append(facts, offerFact(events.Offer{Machine: site.Machine}))
		}
	}
	return facts
}

// Unreachable is why the offers of a silent backend are left out.
const Unreachable = "its backend cannot be reached"

// SuspendOffers keeps new work off the offers of a silent backend. They are not withdrawn, so
// that a job which needs them waits rather than being refused.
func SuspendOffers(st *state.State, backend string) (facts []events.Event) {
	for _, site := range st.Sites() {
		if site.IsOffer && site.Backend == backend && site.Excluded != Unreachable {
			facts = append(facts, offerFact(events.Offer{
				Machine:  site.Machine,
				Limit:    site.Limit,
				Excluded: Unreachable,
			}))
		}
	}
	return facts
}

// Retire removes the capacity of backends other than these. A node with tasks only becomes
// unreachable, since they may run on, and are found again if the backend comes back.
func Retire(st *state.State, backends []string) (facts []events.Event) {
	for _, site := range st.Sites() {
		switch {
		case slices.Contains(backends, site.Backend):
		case site.IsOffer:
			facts = append(facts, offerFact(events.Offer{Machine: site.Machine}))
		case site.Use.Tasks == 0:
			facts = append(facts, fleetFact(site.Name, &events.NodeRemoved{Name: site.Name}))
		case site.Health == events.Ready:
			facts = append(facts, fleetFact(site.Name, &events.NodeSilent{
				Name:     site.Name,
				Health:   events.Unreachable,
				Revision: site.Revision,
			}))
		}
	}
	return facts
}

func offerFact(offer events.Offer) events.Event {
	return fleetFact(offer.Name, &events.OfferReported{Offer: offer})
}

func sameInLog(a, b events.Machine) bool {
	// A machine always encodes.
	first, _ := json.Marshal(a)
	second, _ := json.Marshal(b)
	return bytes.Equal(first, second)
}
