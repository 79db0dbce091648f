// Package fleet has the commands on capacity: GPUs, nodes, offers and reservations.
// Read capacity.go first.
package fleet

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
)

type app struct{ *console.App }

// Commands lists the package's commands.
func Commands(shared *console.App) []*cobra.Command {
	a := &app{shared}
	return []*cobra.Command{
		a.gpus(), a.nodes(), a.offers(), a.node(), a.gpu(), a.reserve(),
	}
}
