package attempts

import "github.com/berth/berth/pkg/events"

// NeedsLease reports whether berth may start another attempt of a job on its own. If so, the tasks of this one
// need a lease, which stops them when their host is cut off.
func NeedsLease(spec *events.JobSpec) bool {
	return spec.Requeue == nil || *spec.Requeue || spec.Retries > 0 || spec.OnTimeLimit == events.RequeueOnTimeLimit
}

// mayOutliveRequeue reports whether a task without a lease was lost while a user was requeueing its job.
// Nothing stops such a task, so the job must fail instead of running twice.
func (s *step) mayOutliveRequeue(index int, outcome *events.Outcome) bool {
	return outcome.Reason.Code == events.CodeRequeued && s.tasks[index].Failure == events.CodeNodeLost &&
		!NeedsLease(&s.job.Spec)
}
