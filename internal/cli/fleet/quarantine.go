package fleet

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const aNodeAndGPU = "a node, and the ID or the index of one of its GPUs"

func (a *app) gpuQuarantine() *cobra.Command {
	command := &cobra.Command{
		Use:   "quarantine NODE GPU",
		Short: "Take a GPU out of service, and place its jobs again (admins only)",
		Args:  console.Arguments(2, 2, aNodeAndGPU),
		Long: "Take a GPU out of service until it is cleared. The jobs that use it are stopped and placed " +
			"again.\nGPU is its ID, or its index on the node.",
		Example: `  berth gpu quarantine h100-3 5 --reason "runs hot"`,
	}
	reason := command.Flags().String("reason", "", "`text` that gpus and why show")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		done, err := berth.QuarantineGPU(ctx, events.GPUQuarantine{Node: args[0], GPU: args[1], Reason: *reason})
		if err != nil {
			return err
		}
		return a.Result(done, func() { a.Printf("%s on %s is quarantined", done.GPU, done.Node) })
	})
	return command
}

func (a *app) gpuClear() *cobra.Command {
	return &cobra.Command{
		Use:   "clear NODE GPU",
		Short: "Put a quarantined GPU back in service (admins only)",
		Args:  console.Arguments(2, 2, aNodeAndGPU),
		Long: "Put a quarantined GPU back in service. Only a new error quarantines it again.\nGPU is its ID, " +
			"or its index on the node.",
		Example: "  berth gpu clear h100-3 5",
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
			done, err := berth.ClearGPU(ctx, events.GPUClear{Node: args[0], GPU: args[1]})
			if err != nil {
				return err
			}
			return a.Result(done, func() { a.Printf("%s on %s is cleared", done.GPU, done.Node) })
		}),
	}
}
