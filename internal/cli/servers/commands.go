// Package servers has the commands that run berth itself, or work on its data with the services'
// credentials. Read servers.go first.
package servers

import (
	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
)

type app struct{ *console.App }

// Commands lists the package's commands.
func Commands(shared *console.App) []*cobra.Command {
	a := &app{shared}
	return []*cobra.Command{
		a.up(), a.serve(), a.agent(), a.initHome(), a.doorkeeper(), a.health(), a.backup(), a.restore(),
	}
}
