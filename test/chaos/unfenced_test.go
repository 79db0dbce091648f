//go:build e2e && unfenced

package chaos

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/berth/berth/internal/audit"
	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/internal/eventlog/natstest"
)

// buildUnfenced builds a berth whose writes expect nothing of the log. The product has no such switch.
func (s *testbed) buildUnfenced() string {
	writer := filepath.Join(berthtest.Repository, "internal", "eventlog", "writer.go")
	fence, source := regexp.MustCompile(`messages\[0\]\.Header(\.Set\(jetstream\.ExpectedLastSubjSeq)`), s.home.Read(writer)
	if lines := len(fence.FindAllString(source, -1)); lines != 2 {
		s.t.Fatalf("%s sets the fence in %d lines, and this test knows of two", writer, lines)
	}
	unfenced := fence.ReplaceAllString(source, "nats.Header{}$1") // the fence goes into a header that is not sent
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{writer: s.home.Write("writer.go", unfenced)}})
	natstest.Must(s.t, err)
	binary := filepath.Join(s.home.Temp, "berth-unfenced")
	build := exec.Command("go", "build", "-buildvcs=false", "-overlay", s.home.Write("overlay.json", string(overlay)), "-o", binary, "./cmd/berth")
	build.Dir = berthtest.Repository
	if output, err := build.CombinedOutput(); err != nil {
		s.t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

func TestTheCheckerFailsWithoutTheFence(t *testing.T) {
	s := newTestbed(t)
	s.binary = s.buildUnfenced()
	s.cluster()
	l := s.startLoad(*seed, *perSecond)
	// A matcher wakes to a backlog, and decides on its first facts before it has read that it is deposed.
	const mostPauses = 20
	for pauses, unfenced := 0, false; pauses < mostPauses && !unfenced; pauses++ {
		paused := pause(s.withRole("matcher")[pauses%2])
		l.awaitPlacement(time.Now())
		paused.heal()
		l.awaitPlacement(time.Now())
		l.mu.Lock()
		unfenced = len(audit.Deposed(l.facts)) > 0
		l.mu.Unlock()
	}
	faults := l.check(l.drain())
	if len(faults) == 0 {
		t.Fatalf("the checker has found nothing after %d pauses", mostPauses)
	}
	t.Logf("the checker has %d findings, from %q to %q", len(faults), faults[0], faults[len(faults)-1])
}
