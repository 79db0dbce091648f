package jobspec

import (
	"cmp"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

// Below smallestRequest, not even a plain job could be submitted.
const (
	smallestRequest = events.MB / 128
	largestRequest  = events.MB
)

func FillLimits(limits events.Limits) events.Limits {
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

func CheckLimits(ps *document.Problems, limits events.Limits) {
	const most = 1_000_000_000
	// A placement is one message, and must stay well inside the largest that NATS carries.
	CheckRange(ps, "limits.gang_size", limits.GangSize, 1, 4096)
	if limits.RequestSize < smallestRequest || limits.RequestSize > largestRequest {
		ps.Add("limits.request_size", "%s is out of range; give %s to %s", limits.RequestSize, smallestRequest, largestRequest)
	}
	CheckRange(ps, "limits.requests_per_second", limits.RequestsPerSecond, 1, most)
	CheckRange(ps, "limits.open_calls", limits.OpenCalls, 1, most)
	CheckRange(ps, "limits.queued_per_user", limits.QueuedPerUser, 1, most)
	CheckRange(ps, "limits.queued_per_team", limits.QueuedPerTeam, 1, most)
	CheckRange(ps, "limits.members_per_user", limits.MembersPerUser, 1, most)
	CheckRange(ps, "limits.members_per_team", limits.MembersPerTeam, 1, most)
	if limits.SpecBytesPerUser < smallestRequest {
		ps.Add("limits.spec_bytes_per_user", "%s is too little; give at least %s", limits.SpecBytesPerUser, smallestRequest)
	}
	CheckRange(ps, "limits.rejections_per_hour", limits.RejectionsPerHour, 1, most)
}
