package jobs

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"path"
	"syscall"

	"github.com/berth/berth/internal/session"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// copyLive copies from or to a task that runs.
func (a *app) copyLive(ctx context.Context, berth *client.Client, rank int, from, to location) error {
	// An interrupt must leave no half file.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	entered, err := session.Open(ctx, berth,
		events.SessionQuery{Job: cmp.Or(from.job, to.job), Rank: rank, Purpose: "cp"})
	if err != nil {
		return err
	}
	defer entered.Close()
	var count session.Copied
	if from.job != "" {
		source := path.Clean(from.path)
		folder, name := destination(source, to.path)
		count, err = entered.Download(source, folder, name)
	} else {
		count, err = entered.Upload(from.path, cmp.Or(to.path, "."))
	}
	if err != nil {
		return err
	}
	return a.Result(copied{Job: entered.Job, Files: count.Files, Bytes: count.Bytes}, func() {})
}
