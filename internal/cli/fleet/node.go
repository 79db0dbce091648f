package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) node() *cobra.Command {
	return console.Group("node", "Drain, resume or remove nodes (admins only)", a.drain(), a.resume(), a.removeNodes())
}

// onNodes completes a command that takes nodes by name or by label.
func (a *app) onNodes(
	command *cobra.Command, act func(ctx context.Context, berth *client.Client, names []string) error,
) *cobra.Command {
	labels := command.Flags().StringArray("label", nil, "also the nodes that have every such `KEY=VALUE`")
	command.Args = func(_ *cobra.Command, names []string) error {
		if len(names)+len(*labels) == 0 {
			return console.Usagef("give one node or more, or --label")
		}
		return nil
	}
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, names []string) error {
		labelled, err := nodesLabelled(ctx, berth, *labels)
		if err != nil {
			return err
		}
		labelled = slices.DeleteFunc(labelled, func(name string) bool { return slices.Contains(names, name) })
		return act(ctx, berth, append(names, labelled...))
	})
	return command
}

func nodesLabelled(ctx context.Context, berth *client.Client, labels []string) ([]string, error) {
	if len(labels) == 0 {
		return nil, nil
	}
	nodes, err := berth.FindNodes(ctx, events.NodesQuery{Brief: true})
	if err != nil {
		return nil, err
	}
	for _, label := range labels {
		key, want, isPair := strings.Cut(label, "=")
		if !isPair {
			return nil, console.Usagef("--label: write %q as KEY=VALUE", label)
		}
		nodes = slices.DeleteFunc(nodes, func(node events.NodeStatus) bool {
			have, found := node.Labels[key]
			return !found || have != want
		})
	}
	if len(nodes) == 0 {
		return nil, console.Usagef("no node has %s; berth nodes shows their labels", strings.Join(labels, " and "))
	}
	return console.Map(nodes, func(node events.NodeStatus) string { return node.Name }), nil
}

// changeEach stops at the first node that is refused, having named those that are done.
func (a *app) changeEach(names []string, done, line string, change func(name string) error) error {
	for _, name := range names {
		if err := change(name); err != nil {
			return err
		}
		if !a.JSON {
			a.Printf("%s %s", name, line)
		}
	}
	return a.Result(map[string][]string{done: names}, func() {})
}

func (a *app) drain() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain [NODE...]",
		Short: "Give nodes no new work, now or for a maintenance window",
		Example: `  berth node drain h100-3 --reason "new fan"
  berth node drain --label rack=r1 --at +2d --for 4h --reason "driver upgrade"`,
	}
	var drain events.NodeDrain
	flags := command.Flags()
	flags.StringVar(&drain.Reason, "reason", "", "`text` that nodes and why show")
	flags.StringVar((*string)(&drain.At), "at", "",
		"start at this `time`, like '2027-01-04 09:00' or +2h; jobs that would still run then are evicted")
	flags.String("for", "", "put the nodes back in service after this `duration`")
	flags.BoolVar(&drain.Evict, "evict", false, "evict the jobs that run there, with their grace period")
	return a.onNodes(command, func(ctx context.Context, berth *client.Client, names []string) error {
		length, err := console.GivenDuration(flags, "for")
		if err != nil {
			return err
		} else if length != nil && *length == 0 {
			return console.Usagef("--for needs a length, like 4h; without it the nodes stay out until they are resumed")
		} else if length != nil {
			drain.For = *length
		}
		if drain.IsWindow() {
			drain.Names = names
			return console.Locate(a.scheduleMaintenance(ctx, berth, drain), console.FlagPositions(flags))
		}
		err = a.changeEach(names, "drained", "is drained", func(name string) error {
			return berth.DrainNode(ctx, events.NodeDrain{Name: name, Reason: drain.Reason})
		})
		if err == nil {
			a.noteTasksLeft(ctx, berth, names)
		}
		return err
	})
}

func (a *app) scheduleMaintenance(ctx context.Context, berth *client.Client, drain events.NodeDrain) error {
	var problems document.Problems
	if drain.At = jobspec.InZone(&problems, "at", drain.At, time.Now(), a.Zone); len(problems) > 0 {
		return problems
	}
	window, err := berth.ScheduleMaintenance(ctx, drain)
	if err != nil {
		return err
	}
	a.Warn(window.Warnings)
	if drain.At == "" {
		a.noteTasksLeft(ctx, berth, window.Nodes)
	}
	return a.Result(window, func() {
		a.Printf("%s: maintenance %s", console.Summarize(window.Nodes, 8),
			console.Localized(window.Period(time.Time{})))
	})
}

func (a *app) resume() *cobra.Command {
	command := &cobra.Command{
		Use:     "resume [NODE...]",
		Short:   "Put nodes that are drained, removed or in maintenance back in service",
		Example: "  berth node resume h100-3",
	}
	upcoming := command.Flags().Bool("upcoming", false, "instead, call off their maintenance that has not begun")
	return a.onNodes(command, func(ctx context.Context, berth *client.Client, names []string) error {
		if *upcoming {
			return a.changeEach(names, "called_off", "has no maintenance to come", func(name string) error {
				return berth.CancelMaintenance(ctx, name)
			})
		}
		err := a.changeEach(names, "resumed", "is resumed", func(name string) error {
			return berth.ResumeNode(ctx, name)
		})
		for _, node := range nodesNamed(ctx, berth, names) {
			if err == nil && len(node.Maintenance) > 0 {
				a.Notef("%s still has %s; --upcoming calls that off", node.Name,
					describeMaintenance(node.Maintenance[0]))
			}
		}
		return err
	})
}

func (a *app) removeNodes() *cobra.Command {
	command := &cobra.Command{
		Use:     "remove [NODE...]",
		Short:   "Take nodes out of the fleet, whatever their agents report",
		Example: "  berth node remove h100-3",
	}
	force := command.Flags().Bool("force", false, "also if tasks run there; their jobs are queued again")
	return a.onNodes(command, func(ctx context.Context, berth *client.Client, names []string) error {
		return a.changeEach(names, "removed", "is removed", func(name string) error {
			return berth.RemoveNode(ctx, events.NodeRemove{Name: name, Force: *force})
		})
	})
}

// nodesNamed is for advice after a change has been made, so it ignores errors.
func nodesNamed(ctx context.Context, berth *client.Client, names []string) []events.NodeStatus {
	nodes, _ := berth.FindNodes(ctx, events.NodesQuery{Names: names})
	return nodes
}

// noteTasksLeft keeps "drained" from being read as "empty", and a host from being switched off too soon.
func (a *app) noteTasksLeft(ctx context.Context, berth *client.Client, names []string) {
	for _, node := range nodesNamed(ctx, berth, names) {
		if node.Tasks > 0 {
			a.Notef("%s still has %s; berth nodes shows when it is empty", node.Name, countTasks(node.Tasks))
		}
	}
}

func describeMaintenance(window events.Maintenance) string {
	return "maintenance " + console.Localized(window.Period(time.Now()))
}

func countTasks(tasks int) string {
	if tasks == 1 {
		return "1 task"
	}
	return fmt.Sprintf("%d tasks", tasks)
}
