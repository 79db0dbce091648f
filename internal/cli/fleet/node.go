package fleet

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) node() *cobra.Command {
	var reason string
	var force bool
	type request func(ctx context.Context, berth *client.Client, node string) error
	action := func(verb, done, short, example string, act request) *cobra.Command {
		return &cobra.Command{
			Use:     verb + " NODE...",
			Short:   short,
			Example: example,
			Args:    console.Arguments(1, math.MaxInt, "one node or more"),
			RunE: a.Connected(func(ctx context.Context, berth *client.Client, names []string) error {
				for _, name := range names {
					if err := act(ctx, berth, name); err != nil {
						return err
					}
					if !a.JSON {
						a.Printf("%s is %s", name, done)
					}
				}
				if verb == "drain" {
					a.noteTasksLeft(ctx, berth, names)
				}
				return a.Result(map[string][]string{done: names}, func() {})
			}),
		}
	}
	drain := action("drain", "drained", "Give nodes no new work; what runs there runs on",
		`  berth node drain h100-3 --reason "new fan"`,
		func(ctx context.Context, berth *client.Client, name string) error {
			return berth.DrainNode(ctx, events.NodeDrain{Name: name, Reason: reason})
		})
	drain.Flags().StringVar(&reason, "reason", "", "`text` that nodes and why show")
	resume := action("resume", "resumed", "Put drained or removed nodes back in service", "  berth node resume h100-3",
		func(ctx context.Context, berth *client.Client, name string) error { return berth.ResumeNode(ctx, name) })
	remove := action("remove", "removed", "Take nodes out of the fleet, whatever their agents report",
		"  berth node remove h100-3", func(ctx context.Context, berth *client.Client, name string) error {
			return berth.RemoveNode(ctx, events.NodeRemove{Name: name, Force: force})
		})
	remove.Flags().BoolVar(&force, "force", false, "also if tasks run there; their jobs are queued again")
	return console.Group("node", "Drain, resume or remove nodes (admins only)", drain, resume, remove)
}

// noteTasksLeft keeps "drained" from being read as "empty", and a host from being switched off too soon.
func (a *app) noteTasksLeft(ctx context.Context, berth *client.Client, names []string) {
	nodes, _ := berth.Nodes(ctx) // the change has been made, and this is only advice
	for _, node := range nodes {
		if node.Tasks > 0 && slices.Contains(names, node.Name) {
			a.Notef("%s still has %s; berth nodes shows when it is empty", node.Name, countTasks(node.Tasks))
		}
	}
}

func countTasks(tasks int) string {
	if tasks == 1 {
		return "1 task"
	}
	return fmt.Sprintf("%d tasks", tasks)
}
