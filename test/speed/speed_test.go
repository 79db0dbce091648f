//go:build speed

package speed

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/internal/berthtest"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const pythonTimer = `
import berth, sys, timeit
client = berth.Client()
print(timeit.timeit(sys.argv[1], number=int(sys.argv[2]), globals=globals()))
`

func BenchmarkEverything(b *testing.B) {
	for _, size := range []struct {
		name               string
		nodes, open, ended int
	}{{"small", 8, 80, 80}, {"large", *largeNodes, *largeOpen, *largeEnded}} {
		b.Run(size.name, func(b *testing.B) {
			s := newStack(b, size.nodes, size.open, size.ended)
			s.timeCommands(b, s.member, membersCommands)
			s.timeCommands(b, s.admin, adminsCommands)
			s.timeRoutes(b, s.member, membersRoutes)
			s.timeRoutes(b, s.admin, adminsRoutes)
			s.timeQueries(b, s.member, membersQueries)
			s.timeQueries(b, s.admin, adminsQueries)
			s.timeClient(b)
			s.timePython(b, s.member, inPython)

			s.launch(b)
			s.timeCommands(b, s.admin, launchedCommands)
			s.timeRoutes(b, s.admin, launchedRoutes)
			s.timeQueries(b, s.admin, launchedQueries)
			s.timePython(b, s.admin, launchedInPython)
		})
	}
}

// each times a call that returns how many bytes its answer has.
func each(b *testing.B, name string, call func(*testing.B) int) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			b.ReportMetric(float64(call(b)), "answer-bytes")
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms")
	})
}

func (s *stack) timeCommands(b *testing.B, home *berthtest.Home, commands []string) {
	for _, lines := range commands {
		each(b, "command/"+lines, func(b *testing.B) (size int) {
			var printed string
			for line := range strings.SplitSeq(s.replace(lines), ";") {
				if line == " AWAIT" {
					b.StopTimer()
					home.For(b).AwaitState(s.replace("RUNNING"), events.Running)
					b.StartTimer()
					continue
				}
				line = strings.ReplaceAll(line, "PRINTED", strings.TrimSpace(printed))
				printed = home.For(b).Reading("a value").OK(strings.Fields(line)...)
				size += len(printed)
			}
			return size
		})
	}
}

func (s *stack) timeRoutes(b *testing.B, home *berthtest.Home, routes []string) {
	config := home.Config()
	for _, route := range routes {
		method, path, sent := splitRoute(route)
		each(b, "http"+path, func(b *testing.B) int {
			url, content := config.HTTPURL+s.replace(path), strings.NewReader(s.replace(sent))
			request, err := http.NewRequestWithContext(b.Context(), method, url, content)
			must(b, err)
			request.Header.Set("Authorization", "Bearer "+config.Token)
			request.Header.Set("Content-Type", "application/json")
			answer, err := http.DefaultClient.Do(request)
			must(b, err)
			body, err := io.ReadAll(answer.Body)
			must(b, err)
			must(b, answer.Body.Close())
			if answer.StatusCode != http.StatusOK {
				b.Fatalf("%s: %s", answer.Status, body)
			}
			return len(body)
		})
	}
}

func (s *stack) timeQueries(b *testing.B, home *berthtest.Home, queries []string) {
	berth := home.Client()
	for _, query := range queries {
		name, body, _ := strings.Cut(s.replace(query), " ")
		each(b, "nats/"+name, func(b *testing.B) int {
			subject := events.QuerySubject(berth.Team(), berth.User(), name)
			reply, err := berth.NATS().RequestWithContext(b.Context(), subject, []byte(body))
			must(b, err)
			if strings.HasPrefix(string(reply.Data), `{"error"`) {
				b.Fatalf("%s", reply.Data)
			}
			return len(reply.Data)
		})
	}
}

func (s *stack) timeClient(b *testing.B) {
	berth, queued := s.member.Client(), s.replace("QUEUED")
	spec := berthtest.Decode[events.JobSpec](b, `{"command": "true", "resources": {"gpu": 8}}`)
	for _, call := range []struct {
		name string
		do   func(context.Context) (any, error)
	}{
		{"Submit", func(ctx context.Context) (any, error) { return berth.Submit(ctx, spec, client.SubmitOptions{}) }},
		{"Job", func(ctx context.Context) (any, error) { return berth.Job(ctx, queued) }},
		{"Why", func(ctx context.Context) (any, error) { return berth.Why(ctx, queued) }},
		{"Plan", func(ctx context.Context) (any, error) { return berth.Plan(ctx, spec) }},
		{"Nodes", func(ctx context.Context) (any, error) { return berth.Nodes(ctx) }},
	} {
		each(b, "go/"+call.name, func(b *testing.B) int {
			_, err := call.do(b.Context())
			must(b, err)
			return 0
		})
	}
}

// timePython leaves out the interpreter's start.
func (s *stack) timePython(b *testing.B, home *berthtest.Home, statements []string) {
	source := "PYTHONPATH=" + filepath.Join(berthtest.Repository, "clients", "python", "src")
	home = home.With(home.Credentials()...).With(source, "PYTHONDONTWRITEBYTECODE=1")
	for _, statement := range statements {
		b.Run("python/"+statement, func(b *testing.B) {
			printed := home.For(b).Under("python3", "-c", pythonTimer, s.replace(statement), fmt.Sprint(b.N)).OK()
			seconds, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
			must(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(seconds*1000/float64(b.N), "ms")
		})
	}
}
