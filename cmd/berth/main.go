// Command berth is a GPU job scheduler: its services, its agent and its client in one binary.
package main

import (
	"context"
	"os"

	"github.com/berth/berth/internal/agent/docker"
	_ "github.com/berth/berth/internal/agent/supervisor/early" // a supervisor never reaches main
	"github.com/berth/berth/internal/cli"
	"github.com/berth/berth/internal/cli/console"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == docker.Command {
		os.Exit(docker.Main(os.Args[2:]))
	}
	os.Exit(cli.Main(context.Background(), os.Args[1:], console.System{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Environ: os.Environ()}))
}
