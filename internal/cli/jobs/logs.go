package jobs

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/core/attempts"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) logs() *cobra.Command {
	command := &cobra.Command{
		Use:   "logs [JOB...]",
		Short: "Print a job's output",
		Long: `Print a job's output: a single task's unchanged, a gang's with the rank before each line.
What a task wrote to standard error goes to standard error. An array's members, or several
jobs, come one after another, each under a heading.`,
		Example: `  berth logs --follow llama-sft
  berth logs llama-sft --rank 2 --attempt 1
  berth logs llama-sft --attempt all --tail 20
  berth logs 'grid[4]'
  berth logs grid --state failed`,
	}
	selected := selectJobs(command)
	var options client.OutputOptions
	flags := command.Flags()
	flags.BoolVarP(&options.Follow, "follow", "f", false, "go on until the job has ended")
	attempt := flags.String("attempt", "", "the `number` of the attempt, or all (default: the newest)")
	tail := flags.Int("tail", 0, "only the last so many `lines` of each attempt, of all ranks together")
	rank := flags.Int("rank", 0, "only the worker with this `rank`")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
		options.All = *attempt == "all"
		options.Attempt, _ = strconv.Atoi(*attempt) // any other word counts as 0
		if *rank < 0 || (flags.Changed("attempt") && options.Attempt < 1 && !options.All) {
			return console.Usagef("ranks count from 0, and attempts from 1; --attempt also takes all")
		}
		if *tail < 0 || *tail > events.MaxTailLines {
			return console.Usagef("--tail takes 0 to %d lines", events.MaxTailLines)
		}
		if flags.Changed("tail") {
			options.Tail = tail
		}
		if flags.Changed("rank") {
			options.Rank = rank
		}
		// Following never gives up, so this is where credentials that nobody answers show.
		rows, err := a.find(ctx, berth, selected)
		if err != nil {
			return err
		}
		options.Later = options.Attempt == 0
		several := len(rows) > 1 || rows[0].Size() > 1
		expired := 0
		print := func(job events.Job) error {
			printer := a.newPrinter(options.Rank != nil)
			printer.asJSON = a.JSON
			printer.namesFirst = options.All
			defer printer.flush()
			if job.Expired {
				expired++
				return nil
			} else if several && len(job.Attempts) < max(1, options.Attempt) && (job.State.Final() || !options.Follow) {
				return nil // it has nothing to show
			} else if several && a.JSON {
				printer.job = job.ID
			} else if several {
				a.Printf("==> %s <==", strings.TrimSpace(job.ID+" "+nameAndIndex(job)+" "+describeParameters(job)))
			}
			options.Queued = a.sayQueued()
			return berth.Output(ctx, job.ID, options, printer.print)
		}
		if !several && !isArray(rows[0]) {
			err = print(rows[0])
		} else {
			err = eachAgain(ctx, berth, rows, false, print)
		}
		if err == nil && expired > 0 {
			err = fmt.Errorf("the output of %s has expired; see retention in the settings", countJobs(expired))
		}
		return err
	})
	return command
}

// sayQueued explains a silence, again whenever its cause changes.
func (a *app) sayQueued() func(events.Job) {
	var said events.Code
	return func(job events.Job) {
		if job.Reason.Code != said {
			said = job.Reason.Code
			a.Notef("job %s is queued: %s", job.ID, console.Localized(job.Reason.Message))
		}
	}
}

// longestLine bounds what is held back while a line has no end.
const longestLine = 4 << 20

// printer prints tasks' output. In a gang it prints whole lines, so that ranks do not cut into each other.
type printer struct {
	*app
	stdout  io.Writer
	oneTask bool
	asJSON  bool
	// namesFirst has the first attempt announced, as the later ones always are.
	namesFirst bool
	job        string // its ID, where several jobs' lines are printed
	attempt    *events.Attempt
	partial    map[outputStream][]byte
}

type outputStream struct {
	task   int
	stderr bool
}

func compareStreams(a, b outputStream) int {
	return cmp.Or(cmp.Compare(a.task, b.task), cmp.Compare(b.name(), a.name()))
}

func (a *app) newPrinter(oneTask bool) *printer {
	return &printer{app: a, stdout: a.Out, oneTask: oneTask, partial: map[outputStream][]byte{}}
}

func (p *printer) print(printed client.Printed) error {
	if p.attempt == nil && p.namesFirst {
		p.Notef("attempt %d", printed.Attempt.Number)
	} else if p.attempt != nil && p.attempt.Number != printed.Attempt.Number {
		p.flush()
		if p.attempt.Stage && !printed.Attempt.Stage {
			p.Notef("the stage is done")
		} else {
			p.Notef("attempt %d", printed.Attempt.Number)
		}
	}
	p.attempt = printed.Attempt
	if printed.Dropped > 0 || printed.Cut {
		p.sayMissing(printed)
	}
	if len(printed.Data) == 0 {
		return nil
	}
	stream := outputStream{printed.Task, printed.Stderr}
	if !p.asJSON && (p.oneTask || len(p.attempt.Tasks) == 1) {
		_, err := p.writerFor(stream).Write(printed.Data)
		return err
	}
	pending := append(p.partial[stream], printed.Data...)
	whole := bytes.LastIndexByte(pending, '\n') + 1
	if !p.asJSON {
		// A progress bar redraws its line and never ends it. The last byte may be half of a CRLF.
		whole = max(whole, bytes.LastIndexByte(pending[:len(pending)-1], '\r')+1)
	}
	if len(pending)-whole > longestLine {
		whole = len(pending)
	}
	p.partial[stream] = pending[whole:]
	return p.writeLines(stream, pending[:whole])
}

// sayMissing first ends the task's lines, so that none is joined across the gap.
func (p *printer) sayMissing(printed client.Printed) {
	for _, stream := range []outputStream{{printed.Task, false}, {printed.Task, true}} {
		_ = p.writeLines(stream, p.partial[stream]) // as in flush
		delete(p.partial, stream)
	}
	label := ""
	if len(p.attempt.Tasks) > 1 {
		label = labelOf(p.attempt.Tasks, printed.Task)
	}
	size := fmt.Sprintf("%s%d bytes of output", label, printed.Dropped)
	if printed.Dropped >= int64(events.MB) {
		size += fmt.Sprintf(" (%s)", events.Size(printed.Dropped).Rounded())
	}
	if printed.Unsent {
		p.Notef("%s are missing here: they have not arrived from %s", size, p.attempt.Tasks[printed.Task].Site())
	} else if printed.Dropped > 0 {
		p.Notef("%s are missing here: they were past limits.output, or dropped to make room (storage.output)", size)
	}
	if printed.Cut {
		p.Notef("%sberth lost sight of the task, so whatever it printed after this is missing", label)
	}
}

// flush prints the lines that were never ended.
func (p *printer) flush() {
	for _, stream := range slices.SortedFunc(maps.Keys(p.partial), compareStreams) {
		_ = p.writeLines(stream, p.partial[stream]) // a failed write has been reported already, or is the last
	}
	clear(p.partial)
}

func (p *printer) writerFor(stream outputStream) io.Writer {
	if stream.stderr && !p.asJSON {
		return p.Err
	}
	return p.stdout
}

func (p *printer) writeLines(stream outputStream, text []byte) error {
	if len(text) == 0 {
		return nil
	}
	task := p.attempt.Tasks[stream.task]
	prefix := labelOf(p.attempt.Tasks, stream.task)
	var out bytes.Buffer
	for len(text) > 0 {
		line := text[:p.lineEnd(text)]
		text = text[len(line):]
		if p.asJSON {
			_ = console.WriteJSON(
				&out,
				logLine{p.job, p.attempt.Number, task.Pool, task.Rank, task.Node, stream.name(), string(line)},
			) // a Buffer does not fail
			continue
		}
		out.WriteString(prefix)
		out.Write(line)
		if !bytes.ContainsAny(line[len(line)-1:], "\r\n") {
			out.WriteByte('\n')
		}
	}
	_, err := p.writerFor(stream).Write(out.Bytes())
	return err
}

func (p *printer) lineEnd(text []byte) int {
	for i, c := range text {
		if c == '\n' || (c == '\r' && !p.asJSON && !bytes.HasPrefix(text[i+1:], []byte("\n"))) {
			return i + 1
		}
	}
	return len(text)
}

type logLine struct {
	Job     string `json:"job,omitempty"`
	Attempt int    `json:"attempt"`
	Pool    string `json:"pool"`
	Rank    *int   `json:"rank"`
	Node    string `json:"node"`
	Stream  string `json:"stream"`
	Text    string `json:"text"`
}

func (s outputStream) name() string {
	if s.stderr {
		return "stderr"
	}
	return "stdout"
}

func labelOf(tasks []events.Task, index int) string {
	task := tasks[index]
	if task.Rank != nil {
		return fmt.Sprintf("[%d] ", *task.Rank)
	}
	return "[" + attempts.NameInPool(tasks, index) + "] "
}
