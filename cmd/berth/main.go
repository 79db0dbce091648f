// Command berth is a GPU job scheduler: its services, its agent and its client in one binary.
package main

import (
	"context"
	"os"

	"github.com/berth/berth/internal/agent/supervisor"
	"github.com/berth/berth/internal/cli"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == supervisor.Command {
		os.Exit(supervisor.Main())
	}
	os.Exit(cli.Main(context.Background(), os.Args[1:], cli.System{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Environ: os.Environ()}))
}
