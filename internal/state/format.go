package state

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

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
	return fmt.Sprintf("%s is at format level %d, and this berth reads up to level %d; upgrade berth",
		e.What, e.Level, Format)
}

// Raise returns the fact that must be stored before these, if they would mislead a reader of the
// log's present level. Until there is one, processes of the release before can run beside this one.
func (s *State) Raise(facts []events.Event) []events.Event {
	if s.level == Format || !slices.ContainsFunc(facts, s.needsLevel2) {
		return nil
	}
	return raising()
}

func raising() []events.Event {
	return []events.Event{{Team: events.FleetTeam, Subject: "log", Data: &events.FormatRaised{Format: Format}}}
}

// FinishUpgrade reports whether no process of the release before is needed any more, and if so returns any fact that
// must be stored to stop those that are left.
func (s *State) FinishUpgrade() (facts []events.Event, isDue bool) {
	if s.level == Format {
		return nil, true
	}
	for _, writer := range s.writers {
		if writer.Format < Format {
			return nil, false
		}
	}
	return raising(), true
}

// needsLevel2 lists what a reader of level 1 knows, so that a new type of fact or a new key of a
// spec raises the level without a line here.
func (s *State) needsLevel2(fact events.Event) bool {
	switch data := fact.Data.(type) {
	case *events.JobCancelling:
		return data.Force
	case *events.TeamChanged:
		return data.MaxGrace > 0 || data.MaxIdle > 0 || data.Budget != nil || len(data.UserCeiling) > 0 ||
			(data.MaxReserved != nil && *data.MaxReserved < 0)
	case *events.NodeResumed:
		return data.Upcoming
	case *events.HistoryExpired:
		return data.Teams != nil
	case *events.JobAccepted:
		afterArray := slices.ContainsFunc(data.Spec.After, func(id string) bool { return s.Exact(id).Array != nil })
		return afterArray || data.Replaces != "" || hasNewerKeys(&data.Spec)
	case *events.JobPlaced, *events.JobStarted, *events.JobFinished, *events.JobWaiting, *events.JobRejected,
		*events.JobHeld, *events.JobPreempted, *events.JobUpdated,
		*events.AttemptStarting, *events.AttemptStopping, *events.AttemptEnded, *events.TaskEnded,
		*events.NodeReported, *events.NodeSilent, *events.NodeRemoved, *events.NodeDrained,
		*events.GPUQuarantined, *events.GPUCleared, *events.OfferReported, *events.TeamRemoved,
		*events.ReservationRequested, *events.ReservationGranted, *events.ReservationRefused,
		*events.ReservationExtending, *events.ReservationExtended, *events.ReservationReassigned,
		*events.ReservationOpened, *events.ReservationDegraded, *events.ReservationRestored,
		*events.ReservationClosed, *events.ReservationReleased,
		*events.SecretStored, *events.SecretRemoved, *events.RequestRejected, *events.SettingsChanged,
		*events.ServiceStarted, *events.ServiceCheckpointed, *events.FormatRaised:
		return false
	case *events.AccountUpdated, *events.UsageMeasured: // they have no effect on any decision
		return false
	}
	return true
}

// The fields that the parts of a spec have gained since level 1, by their indices.
var (
	newerJobFields = fieldsBesides[events.JobSpec](`Name Tags Image Command Workdir Env Secrets Mounts Nodes
		Resources Pools NodeLabels Same Reducers Stage Reservation Spill DoneWhen Time Grace Priority Preemptible
		Retries Requeue After Array Backends MaxPrice WaitForCapacity Vertex Lepton Kubernetes`)
	newerPoolFields     = fieldsBesides[events.Pool]("Name Role Nodes Resources Image Command Env")
	newerResourceFields = fieldsBesides[events.Resources]("GPU MinVRAM MinCUDA CPU Memory Disk SHM")
)

// fieldsBesides also lists the fields within known ones that have the tag level.
func fieldsBesides[Struct any](known string) (indices [][]int) {
	for field := range reflect.TypeFor[Struct]().Fields() {
		if !slices.Contains(strings.Fields(known), field.Name) {
			indices = append(indices, field.Index)
		} else if field.Type.Kind() == reflect.Struct {
			for inner := range field.Type.Fields() {
				if inner.Tag.Get("level") != "" {
					indices = append(indices, slices.Concat(field.Index, inner.Index))
				}
			}
		}
	}
	return indices
}

// hasNewerKeys takes a normalized spec, which has its resources in pools.
func hasNewerKeys(job *events.JobSpec) bool {
	for i := range job.Pools {
		if anyIsSet(&job.Pools[i], newerPoolFields) || anyIsSet(&job.Pools[i].Resources, newerResourceFields) {
			return true
		}
	}
	return job.DoneWhen == events.DoneWhenChiefAlone || anyIsSet(job, newerJobFields)
}

func anyIsSet(pointer any, fields [][]int) bool {
	return slices.ContainsFunc(fields, func(index []int) bool {
		field := reflect.ValueOf(pointer).Elem().FieldByIndex(index)
		if field.Kind() == reflect.Slice || field.Kind() == reflect.Map {
			return field.Len() > 0
		}
		return !field.IsZero()
	})
}
