package state

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/berth/berth/pkg/events"
)

// An offer that has refused a job gets no work for so long, and twice as long each further time.
const (
	firstBackoff   = 30 * time.Second
	longestBackoff = 16 * time.Minute
)

// Backoff is a time in which an offer gets no work, so that jobs try their next choice.
type Backoff struct {
	Until    time.Time `json:"until,omitzero"`
	Cause    string    `json:"cause,omitzero"`
	Refusals int       `json:"refusals,omitzero"`
}

// backOff pauses the offer that an attempt could not start on. If it is out of quota, the offers that
// share that quota pause too.
func (s *State) backOff(attempt *Attempt, reason events.Reason, at time.Time) {
	blamed := s.siteByKey[siteKey{reason.Node, true}]
	if blamed == nil || !attempt.StartedAt.IsZero() || !reason.Code.IsFault() {
		return
	}
	offers := []*Site{blamed}
	if reason.Code == events.CodeOutOfQuota {
		offers = append(offers, s.SharingQuota(blamed)...)
	}
	for _, offer := range offers {
		// Jobs that were sent together are refused together, and count as one refusal.
		if !offer.Backoff.Until.After(at) {
			refusals := offer.Backoff.Refusals
			length := min(firstBackoff<<min(refusals, 10), longestBackoff)
			offer.Backoff = Backoff{Until: at.Add(length), Cause: reason.Message, Refusals: refusals + 1}
		}
	}
}

// SharingQuota returns the other offers that draw on an offer's quota, withdrawn ones included.
func (s *State) SharingQuota(offer *Site) []*Site {
	if offer.Terms.Quota == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.byQuota[quotaKey(offer)]), func(other *Site) bool { return other == offer })
}

func quotaKey(offer *Site) [2]string { return [2]string{offer.Backend, offer.Terms.Quota.Name} }

// listQuota adds an offer to those of its quota, or with sign -1 takes it off.
func (s *State) listQuota(offer *Site, sign int) {
	if offer.Terms.Quota == nil {
		return
	}
	key := quotaKey(offer)
	s.byQuota[key] = slices.DeleteFunc(s.byQuota[key], func(other *Site) bool { return other == offer })
	if sign > 0 {
		s.byQuota[key] = append(s.byQuota[key], offer)
	}
}

// CloudReservation returns an offer on which a job can run in a reservation that a cloud
// keeps, or nil. It prefers the backends in the order given, by name or kind.
func (s *State) CloudReservation(name string, backends []string) *Site {
	var found []*Site
	accepts := map[string]bool{"": false}
	for _, site := range s.sites {
		pattern := site.Terms.Accepts
		if _, known := accepts[pattern]; !known {
			accepts[pattern], _ = regexp.MatchString(pattern, name) // a pattern that cannot be read accepts nothing
		}
		if listed := site.Terms.Reservation; accepts[pattern] || (listed != nil && listed.IsCalled(name)) {
			found = append(found, site)
		}
	}
	for _, backend := range backends {
		for _, site := range found {
			if backend == site.Backend || backend == site.BackendKind {
				return site
			}
		}
	}
	return cmp.Or(found...)
}
