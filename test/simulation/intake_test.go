package simulation_test

import (
	"math"
	"slices"

	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/pkg/events"
)

type intake struct {
	*term
	waiting  []*call
	awaiting []awaited
}

// awaited is a call whose last word is the matcher's.
type awaited struct {
	*call
	*admission.Answer
}

func beginIntake(t *term) func() {
	in := &intake{term: t}
	t.receive = func(message any) {
		in.waiting = append(in.waiting, message.(*call))
		t.nudge()
	}
	t.commit(admission.ChangeSettings(t.st, t.users.policy), func() {})
	return in.serve
}

func (in *intake) serve() {
	in.resume(in.takeFeed())
	in.commit(admission.FinishAbandoned(in.st), func() {
		facts, wake := admission.Expire(in.st, in.clock())
		in.wakeAt(wake)
		in.commit(facts, in.answer)
	})
}

func (in *intake) resume(facts []events.Event) {
	in.awaiting = slices.DeleteFunc(in.awaiting, func(a awaited) bool {
		if refusal := slices.IndexFunc(facts, a.RefusedBy); refusal >= 0 {
			in.reply(a.call, facts[refusal])
			return true
		}
		settled := slices.ContainsFunc(facts, a.SettledBy)
		if settled {
			in.waiting = append(in.waiting, a.call)
		}
		return settled
	})
}

func (in *intake) answer() {
	var verdicts []admission.Verdict
	var facts []events.Event
	var together admission.Batch
	most := in.mix.longestWrite
	keys := map[string]bool{}
	for _, c := range in.waiting {
		if !c.Joins(in.waiting[0].Request, keys) {
			break
		}
		verdict := together.Decide(in.st, c.Request, in.clock())
		verdicts, facts = append(verdicts, verdict), append(facts, verdict.Writes()...)
		in.countRepeat(verdict)
		if c.Type == events.TypeJobRerun {
			most = math.MaxInt // admit keeps a rerun small enough for one real write
		}
	}
	batch := in.waiting[:len(verdicts)]
	in.waiting = in.waiting[len(verdicts):]
	in.commitBy(most, facts, func() {
		for i, verdict := range verdicts {
			if verdict.Awaits == nil {
				in.reply(batch[i], verdict.Fact)
			} else {
				in.awaiting = append(in.awaiting, awaited{batch[i], verdict.Awaits})
			}
		}
		in.due = in.due || len(in.waiting) > 0
	})
}

func (in *intake) countRepeat(verdict admission.Verdict) {
	if len(verdict.Writes()) > 0 {
		return
	}
	request := verdict.Fact.Type()
	if applied, ok := verdict.Fact.Data.(*events.RequestApplied); ok && applied.Changed > 0 {
		request = applied.Request
	}
	in.counts["repeats recognised: "+request]++
	if entry := in.st.Entry(verdict.Fact.Subject); entry != nil && entry.Expired {
		in.counts["repeats answered from a summary"]++
	}
}

func (in *intake) reply(c *call, verdict events.Event) {
	in.send(func() { in.users.hear(c, verdict) })
}
