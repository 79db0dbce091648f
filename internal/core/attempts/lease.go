package attempts

import "github.com/berth/berth/pkg/events"

// NeedsLease reports whether berth may by itself give a job another attempt while a task of this one is out of reach.
func NeedsLease(spec *events.JobSpec) bool {
	return spec.Requeue == nil || *spec.Requeue || spec.Retries > 0 || spec.OnTimeLimit == events.RequeueOnTimeLimit
}

// mayOutliveRequeue reports whether a task without a lease was lost while a user had its job requeued.
// Nothing freezes it, so the job must fail instead.
func (s *step) mayOutliveRequeue(index int, outcome *events.Outcome) bool {
	return outcome.Reason.Code == events.CodeRequeued && s.tasks[index].Failure == events.CodeNodeLost && !NeedsLease(&s.job.Spec)
}
