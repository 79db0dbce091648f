// Package slurm is Slurm's commands and sbatch scripts, on top of pkg/client and sessions.
//
// Read slurm.go first, then sbatch.go and srun.go.
//
//	getopt.go, joboptions.go, script.go   reading options from flags, variables and directives
//	values.go, hostlist.go, patterns.go   Slurm's notations
//	convert.go, resources.go              from options to a spec
//	container.go                          pyxis's options
//	prologue.go                           the shell that runs before the script
//	step.go, slots.go                     where a step's tasks go
//	launch.go, output.go                  srun's side of a step
//	link.go, node.go                      how it reaches a node, and what happens there
//	columns.go, jobs.go, nodes.go         what squeue, sacct, sinfo and scontrol print
package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/login"
	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/internal/support/version"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// Commands lists those of Slurm's that berth has.
func Commands() []string {
	return []string{"sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"}
}

// NodeCommand is what a job's other nodes run while its script runs on the first.
const NodeCommand = "node"

// System is the process that a command runs in.
type System struct {
	In       io.Reader
	Out, Err io.Writer
	Environ  []string
	// Attach submits a job and passes its input and output on, as berth run does. It returns the exit code.
	Attach func(ctx context.Context, berth *client.Client, job *Job, onTerminal bool) (int, error)
}

func (s System) getenv(name string) string {
	for _, entry := range slices.Backward(s.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// command is one run of one of Commands.
type command struct {
	System
	name   string
	client *client.Client // once it is needed
}

// exitCode ends a command that has said all that it has to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// Main runs one of Commands, or NodeCommand, and returns its exit code.
func Main(ctx context.Context, name string, args []string, system System) int {
	c := &command{System: system, name: name}
	run := map[string]func(context.Context, []string) error{
		"sacct": c.sacct, "salloc": c.salloc, "sbatch": c.sbatch, "scancel": c.scancel, "scontrol": c.scontrol,
		"sinfo": c.sinfo, "squeue": c.squeue, "srun": c.srun, NodeCommand: c.serveNode,
	}[name]
	err := run(ctx, args)
	if c.client != nil {
		c.client.Close()
	}
	if code, said := errors.AsType[exitCode](err); said || err == nil {
		return int(code)
	}
	c.report(err)
	if _, isBadOption := errors.AsType[document.Problems](err); isBadOption && (name == "sbatch" || name == "srun") {
		return 255
	}
	return 1
}

func (c *command) report(err error) {
	text := err.Error()
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && refusal.Reason.Code == events.CodeNeverFits {
		text = "Requested node configuration is not available"
		for _, reason := range refusal.Reasons {
			text += "\n" + reason.Message
		}
	}
	for line := range strings.SplitSeq(text, "\n") {
		c.say("error", line)
	}
}

func (c *command) say(kind string, lines ...string) {
	for _, line := range lines {
		_, _ = fmt.Fprintf(c.Err, "%s: %s: %s\n", c.name, kind, printable.Line(line)) // there is nobody else to tell
	}
}

func (c *command) println(values ...any) error {
	_, err := fmt.Fprintln(c.Out, values...)
	return err
}

// connect uses the login of the job that the command runs in, and otherwise the user's.
func (c *command) connect() (_ *client.Client, err error) {
	if c.client != nil {
		return c.client, nil
	}
	if login.Exists(c.getenv) {
		c.client, err = login.Connect(c.getenv)
		return c.client, err
	}
	config, err := client.LoadConfig(c.getenv)
	if err == nil {
		c.client, err = client.Connect(config)
	}
	return c.client, err
}

// user is the caller's name in berth.
func (c *command) user(ctx context.Context) (string, error) {
	berth, err := c.connect()
	if err != nil {
		return "", err
	} else if !login.Exists(c.getenv) {
		return berth.User(), nil
	}
	job, err := berth.Job(ctx, c.getenv("BERTH_JOB_ID"))
	return job.User, err
}

// slurmVersion is the release of Slurm that these commands are compared with. Some programs read it.
const slurmVersion = "22.05.8"

// answerCommonFlags ends the command if it was only asked about itself.
func (c *command) answerCommonFlags(o *options) (err error) {
	switch {
	case o.has("version"):
		err = c.println("slurm", slurmVersion)
	case o.has("help"), o.has("usage"):
		err = c.println(fmt.Sprintf("This is the %s of berth %s. It takes these options, as Slurm's does:\n%s",
			c.name, version.Current().Version, o.table.describe()))
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return exitCode(0)
}

// parse reads a command line in which options and arguments may be mixed.
func (c *command) parse(table table, args []string) (o *options, rest []string, _ error) {
	o = &options{table: table}
	for len(args) > 0 {
		if args = o.read(args, document.Position{}); len(args) > 0 {
			rest, args = append(rest, args[0]), args[1:]
		}
	}
	if err := o.err(); err != nil {
		return nil, nil, err
	}
	c.say("warning", o.warnings()...)
	return o, rest, c.answerCommonFlags(o)
}
