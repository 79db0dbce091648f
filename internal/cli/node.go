package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) node() *cobra.Command {
	var reason string
	var force bool
	action := func(verb, done, short, example string, act func(context.Context, *client.Client, string) error) *cobra.Command {
		return &cobra.Command{
			Use: verb + " NODE...", Short: short, Example: example, Args: cobra.MinimumNArgs(1),
			RunE: a.connected(func(ctx context.Context, berth *client.Client, names []string) error {
				for _, name := range names {
					if err := act(ctx, berth, name); err != nil {
						return err
					}
					if !a.json {
						a.printf("%s is %s", name, done)
					}
				}
				return a.result(map[string][]string{done: names}, func() {})
			}),
		}
	}
	drain := action("drain", "drained", "Give nodes no new work; what runs there runs on", `  berth node drain h100-3 --reason "new fan"`,
		func(ctx context.Context, berth *client.Client, name string) error {
			return berth.DrainNode(ctx, events.NodeDrain{Name: name, Reason: reason})
		})
	drain.Flags().StringVar(&reason, "reason", "", "`text` that nodes and why show")
	resume := action("resume", "resumed", "Put drained or removed nodes back in service", "  berth node resume h100-3",
		func(ctx context.Context, berth *client.Client, name string) error { return berth.ResumeNode(ctx, name) })
	remove := action("remove", "removed", "Take nodes out of the fleet, whatever their agents report", "  berth node remove h100-3",
		func(ctx context.Context, berth *client.Client, name string) error {
			return berth.RemoveNode(ctx, events.NodeRemove{Name: name, Force: force})
		})
	remove.Flags().BoolVar(&force, "force", false, "also if tasks run there; their jobs are queued again")
	return parent("node", "Drain, resume or remove nodes (admins only)", drain, resume, remove)
}
