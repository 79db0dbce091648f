// Command berth is a GPU job scheduler: its services, its agent and its client in one binary.
package main

import (
	"context"
	"os"

	_ "github.com/berth/berth/internal/agent/supervisor/early" // a supervisor never reaches main
	"github.com/berth/berth/internal/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], cli.System{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Environ: os.Environ()}))
}
