package simulation_test

import "github.com/berth/berth/pkg/events"

// key is what one request has had accepted, in one decision.
type key struct {
	team     string
	unkeyed  bool
	expired  bool
	first    *unit
	sequence uint64 // of its newest acceptance
}

// unit is a job, or the jobs of an array, which expire together.
type unit struct {
	unfinished int
	ended      uint64
}

func (c *checker) unitOf(accepted *events.JobAccepted) *unit {
	name := accepted.ID
	if array := accepted.Spec.Array; array != nil {
		name = array.Name
	}
	if c.units[name] == nil {
		c.units[name] = &unit{}
	}
	return c.units[name]
}

// checkKey lets a request be accepted again only once its first job has expired.
func (c *checker) checkKey(fact events.Event, job *history) {
	switch known := c.keys[job.key]; {
	case known == nil:
	case known.sequence == fact.Sequence || (known.sequence+1 == fact.Sequence && c.users.isRerun[job.key]):
		known.sequence = fact.Sequence
		return
	case !known.expired:
		c.fail(acceptedTwice, "%s is a second of the key %s", job.ID, job.key)
	default:
		c.counts["keys reused"]++
	}
	c.keys[job.key] = &key{team: fact.Team, unkeyed: job.Unkeyed, first: job.unit, sequence: fact.Sequence}
}

// expire frees the keys that an expiry may take. One of a user's own outlasts its job's details.
func (c *checker) expire(expired *events.HistoryExpired) {
	for _, k := range c.keys {
		border := expired.Teams[k.team]
		if k.unkeyed {
			border.Summaries = max(border.Summaries, border.Details)
		}
		k.expired = k.expired || (k.first.unfinished == 0 && k.first.ended <= border.Summaries)
	}
}
