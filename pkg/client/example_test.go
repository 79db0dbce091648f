package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// This runs a two-node job on the stack that the berth command would use, and streams its output.
func Example() {
	config, err := client.LoadConfig(os.Getenv)
	if err != nil {
		log.Fatal(err)
	}
	berth, err := client.Connect(config)
	if err != nil {
		log.Fatal(err)
	}
	defer berth.Close()

	ctx := context.Background()
	accepted, err := berth.Submit(ctx, events.JobSpec{
		Command:   events.Command{Script: "torchrun train.py"},
		Workdir:   "/data/llama",
		Nodes:     new(2),
		Resources: events.Resources{GPU: events.GPUChoices{{Model: "H100", Count: 8}}},
	}, client.SubmitOptions{Key: "nightly-0412", Environment: os.Environ()})
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		log.Fatalf("refused (%s): %v; remedies: %q", refusal.Reason.Code, refusal, refusal.Remedies)
	} else if err != nil {
		log.Fatal(err)
	}

	err = berth.Output(ctx, accepted.ID, client.OutputOptions{Follow: true, Later: true}, func(printed client.Printed) error {
		_, err := os.Stdout.Write(printed.Data)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	job, err := berth.Wait(ctx, accepted.ID)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(job.State, job.Reason.Message)
}
