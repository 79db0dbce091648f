// This submits a job with pkg/client, and follows it to its end. It finds the stack as the berth command does.
//
//	go run ./examples/clients/go
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config, err := client.LoadConfig(os.Getenv)
	if err != nil {
		return err
	}
	berth, err := client.Connect(config)
	if err != nil {
		return err
	}
	defer berth.Close()

	accepted, err := berth.Submit(ctx, events.JobSpec{
		Name:      "hello-go",
		Command:   events.Command{Script: `echo "hello from $BERTH_GPU_IDS"`},
		Resources: events.Resources{GPU: events.GPUChoices{{Count: 1}}},
	}, client.SubmitOptions{})
	if err != nil {
		return err
	}
	return berth.Events(ctx, events.EventsQuery{Job: accepted.ID, Wait: true}, func(fact events.Event) error {
		fmt.Println(fact.Type())
		if finished, ok := fact.Data.(*events.JobFinished); ok {
			fmt.Println("job", accepted.ID, finished.State)
			if finished.State != events.Succeeded {
				return fmt.Errorf("the job did not succeed: %s", finished.Reason.Message)
			}
		}
		return nil
	})
}
