package jobs

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func TestPrinter(t *testing.T) {
	gang := []events.Task{{Pool: "worker", Rank: new(0)}, {Pool: "worker", Rank: new(1)}, {Pool: "reducer"}, {Pool: "reducer"}}
	first, second := &events.Attempt{Number: 1, Tasks: gang}, &events.Attempt{Number: 2, Tasks: gang}
	alone := &events.Attempt{Number: 1, Tasks: gang[:1]}
	out := func(attempt *events.Attempt, task int, text string) client.Printed {
		return client.Printed{Attempt: attempt, Output: events.Output{Task: task, Data: []byte(text)}}
	}
	onStderr := func(printed client.Printed) client.Printed { printed.Stderr = true; return printed }
	afterGap := func(printed client.Printed) client.Printed { printed.Dropped = 2 << 20; return printed }
	long := strings.Repeat("x", longestLine+1)
	for name, c := range map[string]struct {
		printed        []client.Printed
		json           bool
		stdout, stderr string
	}{
		"one task is unchanged": {
			printed: []client.Printed{out(alone, 0, "a\r\x00\xff"), onStderr(out(alone, 0, "b")), out(alone, 0, "c")},
			stdout:  "a\r\x00\xffc", stderr: "b",
		},
		"ranks do not cut into each other": {
			printed: []client.Printed{out(first, 0, "be"), out(first, 1, "one\n\ntw"), out(first, 0, "gun\n"), out(first, 1, "o")},
			stdout:  "[1] one\n[1] \n[0] begun\n[1] two\n",
		},
		"nor do a task's two streams": {
			printed: []client.Printed{out(first, 0, "be"), onStderr(out(first, 0, "oops\n")), out(first, 0, "gun\n")},
			stdout:  "[0] begun\n", stderr: "[0] oops\n",
		},
		"a task without a rank goes by its pool": {printed: []client.Printed{out(first, 3, "up\n")}, stdout: "[reducer 1] up\n"},
		"a progress bar is redrawn as it comes": {
			printed: []client.Printed{out(first, 0, "1%\r2%\r3"), out(first, 1, "other\n"), out(first, 0, "%\n")},
			stdout:  "[0] 1%\r[0] 2%\r[1] other\n[0] 3%\n",
		},
		"a CRLF that is split is one line end": {printed: []client.Printed{out(first, 0, "a\r"), out(first, 0, "\nb\r\n")}, stdout: "[0] a\r\n[0] b\r\n"},
		"an endless line is not held back": {
			printed: []client.Printed{out(first, 0, long), out(first, 1, "other\n")}, stdout: "[0] " + long + "\n[1] other\n",
		},
		"a new attempt ends the lines of the last": {
			printed: []client.Printed{out(first, 0, "cut"), out(second, 0, "again\n")},
			stdout:  "[0] cut\n[0] again\n", stderr: "berth: attempt 2\n",
		},
		"a gap is reported": {
			printed: []client.Printed{afterGap(out(alone, 0, "rest"))}, stdout: "rest",
			stderr: "berth: 2097152 bytes of output (2MB) are missing here: " +
				"they were past limits.output, or dropped to make room (storage.output)\n",
		},
		"JSON keeps a split character whole, and puts both streams in one": {
			printed: []client.Printed{onStderr(out(alone, 0, "b")), out(alone, 0, "\xc3"), out(alone, 0, "\xa9\r<")}, json: true,
			stdout: `{"attempt":1,"pool":"worker","rank":0,"node":"","stream":"stdout","text":"é\r<"}` + "\n" +
				`{"attempt":1,"pool":"worker","rank":0,"node":"","stream":"stderr","text":"b"}` + "\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var stdout, stderr strings.Builder
			printer := (&app{&console.App{System: console.System{Out: &stdout, Err: &stderr}}}).newPrinter(false)
			printer.asJSON = c.json
			for _, printed := range c.printed {
				if err := printer.print(printed); err != nil {
					t.Fatal(err)
				}
			}
			printer.flush()
			if stdout.String() != c.stdout || stderr.String() != c.stderr {
				t.Errorf("got  %.300q and %q\nwant %.300q and %q", stdout.String(), stderr.String(), c.stdout, c.stderr)
			}
		})
	}
}
