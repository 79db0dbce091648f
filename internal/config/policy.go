package config

import (
	"cmp"
	"math"
	"time"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

// The range of limits.request_size. Below the smallest, not even a plain job could be submitted.
const (
	smallestRequest = events.MB / 128
	largestRequest  = events.MB
)

// FillPolicy gives every setting that is left out its default.
func FillPolicy(policy events.Policy) events.Policy {
	fill := func(setting *events.Duration, value time.Duration) {
		*setting = cmp.Or(*setting, events.Duration(value))
	}
	fill(&policy.Defaults.Grace, 30*time.Second)
	fill(&policy.Timeouts.Unreachable, 30*time.Second)
	fill(&policy.Timeouts.Lost, 10*time.Minute)
	fill(&policy.Timeouts.Start, 2*time.Minute)
	fill(&policy.Queue.HalfLife, 24*time.Hour)
	fill(&policy.Queue.Patience, 12*time.Hour)
	fill(&policy.Retention.Age, 30*24*time.Hour)
	policy.Retention.Jobs = cmp.Or(policy.Retention.Jobs, 100_000)
	policy.Limits = fillLimits(policy.Limits)
	policy.Limits.Output = cmp.Or(policy.Limits.Output, events.GB)
	if len(policy.HostMounts) == 0 {
		policy.HostMounts = nil
	}
	if len(policy.Volumes) == 0 {
		policy.Volumes = nil // as the log has it
	}
	return policy
}

func fillLimits(limits events.Limits) events.Limits {
	limits.GangSize = cmp.Or(limits.GangSize, 2048)
	limits.RequestSize = cmp.Or(limits.RequestSize, largestRequest)
	limits.RequestsPerSecond = cmp.Or(limits.RequestsPerSecond, 100_000)
	limits.OpenCalls = cmp.Or(limits.OpenCalls, 4096)
	limits.MembersPerUser = cmp.Or(limits.MembersPerUser, limits.QueuedPerUser, 2_000_000)
	limits.MembersPerTeam = cmp.Or(limits.MembersPerTeam, limits.QueuedPerTeam, 5_000_000)
	limits.QueuedPerUser = cmp.Or(limits.QueuedPerUser, 200_000)
	limits.QueuedPerTeam = cmp.Or(limits.QueuedPerTeam, 500_000)
	limits.SpecBytesPerUser = cmp.Or(limits.SpecBytesPerUser, 256*events.MB)
	limits.RejectionsPerHour = cmp.Or(limits.RejectionsPerHour, 1000)
	return limits
}

func checkLimits(ps *document.Problems, limits events.Limits) {
	const most = 1_000_000_000
	// A placement is one message, and must stay well inside the largest that NATS carries.
	jobspec.CheckRange(ps, "limits.gang_size", limits.GangSize, 1, 4096)
	if limits.RequestSize < smallestRequest || limits.RequestSize > largestRequest {
		ps.Add("limits.request_size", "%s is out of range; give %s to %s",
			limits.RequestSize, smallestRequest, largestRequest)
	}
	jobspec.CheckRange(ps, "limits.requests_per_second", limits.RequestsPerSecond, 1, most)
	jobspec.CheckRange(ps, "limits.open_calls", limits.OpenCalls, 1, most)
	jobspec.CheckRange(ps, "limits.queued_per_user", limits.QueuedPerUser, 1, most)
	jobspec.CheckRange(ps, "limits.queued_per_team", limits.QueuedPerTeam, 1, most)
	jobspec.CheckRange(ps, "limits.members_per_user", limits.MembersPerUser, 1, most)
	jobspec.CheckRange(ps, "limits.members_per_team", limits.MembersPerTeam, 1, most)
	if limits.SpecBytesPerUser < smallestRequest {
		ps.Add("limits.spec_bytes_per_user", "%s is too little; give at least %s",
			limits.SpecBytesPerUser, smallestRequest)
	}
	jobspec.CheckRange(ps, "limits.rejections_per_hour", limits.RejectionsPerHour, 1, most)
}

func checkRetention(ps *document.Problems, retention events.Retention) {
	jobspec.CheckRange(ps, "retention.jobs", retention.Jobs, 1, math.MaxInt32)
	age := retention.Age
	if age < events.Duration(time.Second) {
		ps.Add("retention.age", "%s leaves no time to read how a job has ended; write it like 30d", age)
	}
}

// checkPolicy checks the limits, the defaults, the queue and the timeouts.
func checkPolicy(ps *document.Problems, policy events.Policy) {
	output := policy.Limits.Output
	if output < events.MB {
		ps.Add("limits.output", "%s is too little; give at least 1MB", output)
	}
	if policy.Defaults.Grace == 0 {
		ps.Add("defaults.grace", "the default cannot be 0; give 1ms for next to none")
	}
	if policy.Queue.HalfLife == 0 || policy.Queue.Patience == 0 {
		ps.Add("queue", "neither half_life nor patience can be 0; write them like 1d and 12h")
	}
	timeouts := policy.Timeouts
	if timeouts.Start == 0 {
		ps.Add("timeouts.start", "0 leaves a gang no time to start; write it like 2m")
	}
	if timeouts.Unreachable < events.Duration(time.Second) {
		ps.Add("timeouts.unreachable", "%s is too short for heartbeats; give at least 1s", timeouts.Unreachable)
	}
	if timeouts.Lost < timeouts.Unreachable {
		ps.Add("timeouts.lost", "%s is less than timeouts.unreachable; set it to %s or more",
			timeouts.Lost, timeouts.Unreachable)
	}
	checkLimits(ps, policy.Limits)
}
