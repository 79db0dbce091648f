//go:build speed

package speed

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

var (
	largeNodes = flag.Int("nodes", 10_000, "how many nodes of 8 GPUs the large stack has")
	largeOpen  = flag.Int("open", 100_000, "how many jobs it has that have not ended")
	largeEnded = flag.Int("ended", 200_000, "how many it has had that were cancelled, at two or three facts each")
	profile    = flag.String("server-profile", "", "a folder for the profiles of berth up")
)

func TestMain(m *testing.M) { berthtest.Main(m) }

// stack is a full fleet with a queue and a history. It begins without a launcher, so its placed jobs need no
// processes.
type stack struct {
	admin, member *berthtest.Home
	clients       []*client.Client // of a member of each team
	names         []string         // each word in capitals that the calls use, followed by its value
}

func (s *stack) replace(call string) string { return strings.NewReplacer(s.names...).Replace(call) }

// distinctJob differs from nearly every other. One in ten has an image, and one in ten runs after another.
func distinctJob(b *testing.B, random *rand.Rand, number int, tag, earlier string) events.JobSpec {
	extra := ""
	switch {
	case number%10 == 3:
		extra = fmt.Sprintf(`, "image": "registry.example/train:%d", "wait_for_capacity": true`, random.IntN(500))
	case number%10 == 7 && earlier != "":
		extra = fmt.Sprintf(`, "after_any": [%q]`, earlier)
	}
	return berthtest.Decode[events.JobSpec](b, fmt.Sprintf(`{"name": "run-%d", "tags": [%q], "command": "python train.py --seed %d",
		"env": {"LR": "%g"}, "time": "%dm", "resources": {"gpu": %d, "cpu": %d, "memory": "%dGB"}%s}`,
		number%200, tag, number, random.Float64(), 30+random.IntN(3000), 1<<random.IntN(4), 1+random.IntN(16), 4+random.IntN(100), extra))
}

func newStack(b *testing.B, nodes, open, ended int) *stack {
	const teams, batch = 4, 500
	admin := berthtest.New(b)
	admin.Settings("storage: {facts: 1000000}\nlimits: {requests_per_second: 1000000}\n")
	fleet := fmt.Sprintf("nodes: [{name: h100, count: %d, gpus: [{name: NVIDIA H100 80GB HBM3, count: 8}], cpu: 208, memory: 1872GB}]", nodes)
	up := admin.Up("--profile", *profile, "--without", "launcher", "--fleet", admin.Write("fleet.yaml", fleet))
	b.Cleanup(func() { up.Kill(syscall.SIGTERM) })
	var members []*berthtest.Home
	var clients []*client.Client
	for i := range teams {
		issued := berthtest.JSON[struct{ Command string }](admin, "user", "add", fmt.Sprint("user-", i), "--team", fmt.Sprint("team-", i))
		members = append(members, berthtest.New(b))
		members[i].OK(strings.Fields(issued.Command)[1:]...)
		clients = append(clients, members[i].Client())
	}
	member := members[0]
	placed := member.Submit("--gpu", "1", "--node-names", "h100-1", "--", "true")
	random, newest := rand.New(rand.NewPCG(1, 1)), make([]string, teams)
	submit := func(jobs int, tag string) {
		size := min(batch, jobs/teams)
		for turn := 0; turn*size < jobs; turn++ {
			team, specs := turn%teams, make([]events.JobSpec, size)
			for i := range specs {
				specs[i] = distinctJob(b, random, turn*size+i, tag, newest[team])
			}
			must(b, clients[team].SubmitAll(b.Context(), specs, client.SubmitOptions{}, func(job *events.JobAccepted) { newest[team] = job.ID }))
		}
	}
	began := time.Now()
	submit(open, "open")
	b.Logf("the open jobs were submitted at %.0f a second", float64(open)/time.Since(began).Seconds())
	queued := member.Submit("--gpu", "8", "--", "true")
	member.Submit("--name", "grid", "--array", fmt.Sprint("0-", open/10), "--gpu", "8", "--", "true")
	for left := ended; left > 0; left -= 20_000 {
		submit(min(left, 20_000), "dropped")
		for i, berth := range clients {
			_, err := berth.CancelAll(b.Context(), events.Selector{Tag: "dropped"}, false)
			must(b, err)
			newest[i] = ""
		}
	}
	last := member.Submit("--gpu", "8", "--paused", "--", "true")
	member.OK("cancel", last)
	member.AwaitState(last, events.Cancelled)
	member.OK("reserve", "create", "booked", "--nodes", "1", "--start", "+20d", "--for", "1h")
	b.Logf("the log has had %d facts", berthtest.Decode[events.Event](b, admin.OK("events", "--job", last, "--type", "finished")).Sequence)
	member.Write("job.sh", "#!/bin/sh\n#SBATCH --gpus=8\ntrue\n")
	return &stack{admin, member, clients, []string{
		"PLACED", placed, "QUEUED", queued, "ENDED", last, "ARRAY", member.Job("grid").ID,
		"NUMBER", fmt.Sprint(member.Job(queued).Number),
	}}
}

// launch starts a launcher. No machine could run a process for each job of the large stack, so first the placed ones
// are cancelled and the queued ones paused.
func (s *stack) launch(b *testing.B) {
	queued := events.Selector{States: []events.State{events.Queued}}
	placed := events.Selector{States: []events.State{events.Starting}}
	for _, berth := range s.clients {
		_, err := berth.Pause(b.Context(), queued)
		must(b, err)
	}
	for _, berth := range s.clients {
		_, err := berth.CancelAll(b.Context(), placed, true)
		if refusal, ok := errors.AsType[*events.Refusal](err); !ok || refusal.Reason.Code != events.CodeNotFound {
			must(b, err)
		}
	}
	s.admin.Serve("launcher")
	berthtest.Await(b, "the end of the placed jobs", func() bool {
		return s.admin.OK("jobs", "--state", "stopping") == ""
	})
	for i := range 100 {
		s.admin.Write(fmt.Sprint("code/", i, ".py"), strings.Repeat(fmt.Sprintln("print(", i, ")"), 1000))
	}
	s.admin.Write("loop.sh", "trap : USR1; seq 40; while :; do sleep 1; done")
	running := s.admin.Submit("--files", ".", "--", "sh", "loop.sh")
	done := s.admin.Submit("--outputs", "result", "--", "sh", "-c", "seq 10000 | tee result")
	s.admin.OK("wait", done)
	s.admin.AwaitState(running, events.Running)
	b.Cleanup(func() { s.admin.OK("cancel", "--force", running) })
	s.names = append(s.names, "RUNNING", running, "DONE", done)
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
