// Package study has the commands that simulate, measure and describe berth. Read sim.go first.
package study

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
)

type app struct{ *console.App }

// Commands lists the package's commands.
func Commands(shared *console.App) []*cobra.Command {
	a := &app{shared}
	return []*cobra.Command{
		a.sim(), a.bench(), a.schema(),
	}
}
