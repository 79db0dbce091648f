//go:build e2e

package browser

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

var (
	benchNodes = flag.Int("nodes", 1250, "how many nodes of 8 GPUs BenchmarkALargeFleet has")
	benchJobs  = flag.Int("jobs", 100_000, "how many jobs it has")
)

// largeFleet fills a stack from four teams, with jobs of 100 shapes. It has no launcher, so
// the jobs that are placed hold their GPUs without a process each. It returns a job far back in the queue.
func largeFleet(b *testing.B) (admin *berthtest.Home, last string) {
	admin = berthtest.New(b)
	admin.Up("--without", "launcher", "--fleet", admin.Write("fleet.yaml", h100s(*benchNodes)))
	const teams, shapes, batch = 4, 25, 250
	var clients []*client.Client
	for i := range teams {
		clients = append(clients, addMember(b, admin, fmt.Sprint("team-", i), fmt.Sprint("user-", i)).Client())
	}
	for turn := 0; turn*batch < *benchJobs; turn++ {
		shape := turn / teams % shapes
		job := berthtest.Decode[events.JobSpec](b, fmt.Sprintf(
			`{"name": "sweep-%d", "tags": ["study-%d"], "command": "true", "time": "%dh", "resources": {"gpu": %d}}`, turn, shape, 1+shape, 1<<(shape%4)))
		specs := slices.Repeat([]events.JobSpec{job}, min(batch, *benchJobs-turn*batch))
		if err := clients[turn%teams].SubmitAll(b.Context(), specs, client.SubmitOptions{}, func(job *events.JobAccepted) { last = job.ID }); err != nil {
			b.Fatal(err)
		}
	}
	admin.AwaitJob(last, "be looked at", func(job events.Job) bool { return job.Reason.Code != events.CodeQueued })
	return admin, last
}

// BenchmarkALargeFleet times the gateway's answers, and then the pages in Chromium: from the
// start of a fresh load to the first frame that has their data.
func BenchmarkALargeFleet(b *testing.B) {
	admin, last := largeFleet(b)
	config := admin.Config()
	for _, answer := range [][2]string{
		{"fleet", "/dashboard/fleet"}, {"queue", "/dashboard/queue"}, {"queue search", "/dashboard/queue?q=study-2"}, {"jobs", "/dashboard/jobs"},
		{"jobs search", "/dashboard/jobs?q=study-2"}, {"why", "/v1/jobs/" + last + "/why"}, {"usage", "/v1/usage?by=team&step=day"},
	} {
		b.Run("answer/"+answer[0], func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(fetch(b, config, answer[1]))/1000, "gzip-kB")
			}
		})
	}
	tab := signedIn(b, admin)
	for _, page := range [][3]string{
		{"fleet", "/", ".node .gpu"}, {"queue", "/queue", "tbody tr"}, {"jobs", "/jobs", "tbody tr"}, {"job", "/jobs/" + last, ".timeline"},
		{"node", "/nodes/h100-1", "tbody tr"}, {"usage", "/usage", ".chart"}, {"events", "/events", "tbody tr"},
	} {
		b.Run("page/"+page[0], func(b *testing.B) {
			var total float64
			for b.Loop() {
				tab.open(page[1])
				total += eval[float64](tab, script(`new Promise((resolve) => {
					const look = () => requestAnimationFrame(() => document.querySelector(%s) ? setTimeout(() => resolve(performance.now())) : look());
					look();
				})`, page[2]))
			}
			b.ReportMetric(total/float64(b.N), "ms-to-paint")
		})
		tab.fits("large-" + page[0])
	}
}

// fetch returns the size of an answer as it is sent.
func fetch(b *testing.B, config client.Config, path string) int64 {
	request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, config.HTTPURL+path, nil)
	if err != nil {
		b.Fatal(err)
	}
	request.Header = http.Header{"Authorization": {"Bearer " + config.Token}, "Accept-Encoding": {"gzip"}}
	answer, err := http.DefaultClient.Do(request)
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = answer.Body.Close() }()
	size, err := io.Copy(io.Discard, answer.Body)
	if err != nil || answer.StatusCode != http.StatusOK {
		b.Fatalf("%s: %s, %v", path, answer.Status, err)
	}
	return size
}
