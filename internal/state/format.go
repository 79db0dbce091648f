package state

import (
	"fmt"
	"slices"

	"github.com/berth/berth/pkg/events"
)

// Format is the highest format level of the log that this build can fold.
const Format = 2

// TooNewError says that a newer berth has stored something.
type TooNewError struct {
	What  string
	Level int
}

func (e TooNewError) Error() string {
	return fmt.Sprintf("%s is at format level %d, and this berth reads up to level %d; upgrade berth", e.What, e.Level, Format)
}

// Raise returns the fact that must be stored before these, if they would mislead a reader of the
// log's present level. Until there is one, processes of the release before can run beside this one.
func (s *State) Raise(facts []events.Event) []events.Event {
	if s.level == Format || !slices.ContainsFunc(facts, s.needsLevel2) {
		return nil
	}
	return []events.Event{{Team: events.FleetTeam, Subject: "log", Data: &events.FormatRaised{Format: Format}}}
}

func (s *State) needsLevel2(fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.ArrayAccepted, *events.JobPaused, *events.JobRequeueing, *events.JobSignalled, *events.UserReplaced, *events.LogRestored:
		return true
	case *events.JobCancelling:
		return data.Force
	case *events.TeamChanged:
		return data.MaxGrace > 0 || (data.MaxReserved != nil && *data.MaxReserved < 0)
	case *events.HistoryExpired:
		return data.Teams != nil
	case *events.JobAccepted:
		job := &data.Spec
		lists := len(job.AfterAny) + len(job.AfterFailure) + len(job.AfterEach) + len(job.NodeNames) + len(job.ExcludeNodes)
		afterArray := slices.ContainsFunc(job.After, func(id string) bool { return s.Exact(id).Array != nil })
		return lists > 0 || afterArray || job.Paused || job.NotBefore != "" || job.OnTimeLimit != "" || job.Warn != events.Warn{} || data.Replaces != ""
	}
	return false
}
