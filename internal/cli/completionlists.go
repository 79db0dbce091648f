package cli

import (
	"context"
	"slices"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

// lister gives names for a completion, each with a tab and a remark if it has one. After an error it gives none.
type lister func(context.Context, *client.Client) []string

func liveJobs(ctx context.Context, berth *client.Client) []string {
	return jobWords(ctx, berth, events.JobsQuery{})
}

func ownJobs(ctx context.Context, berth *client.Client) []string {
	return jobWords(ctx, berth, events.JobsQuery{All: true, User: berth.User()})
}

// jobWords puts the newest first. A name stands only for one of the caller's own jobs.
func jobWords(ctx context.Context, berth *client.Client, query events.JobsQuery) (words []string) {
	query.Arrays = true
	jobs, _ := berth.Jobs(ctx, query)
	for _, job := range slices.Backward(jobs) {
		remark := "\t" + string(job.State)
		if isPlainWord(job.Name) {
			if job.User == berth.User() {
				words = append(words, job.Name+remark)
			}
			remark += " " + job.Name
		}
		words = append(words, job.ID+remark)
	}
	return words
}

func nodeNames(ctx context.Context, berth *client.Client) []string {
	nodes, _ := berth.FindNodes(ctx, events.NodesQuery{Brief: true})
	return console.Map(nodes, func(node events.NodeStatus) string { return node.Name })
}

func gpusOf(name string) lister {
	return func(ctx context.Context, berth *client.Client) []string {
		nodes, _ := berth.FindNodes(ctx, events.NodesQuery{Names: []string{name}})
		at := slices.IndexFunc(nodes, func(node events.NodeStatus) bool { return node.Name == name })
		if at >= 0 {
			return console.Map(nodes[at].GPUs, func(gpu events.GPUStatus) string { return gpu.ID })
		}
		return nil
	}
}

func nodeModels(ctx context.Context, berth *client.Client) (models []string) {
	nodes, _ := berth.FindNodes(ctx, events.NodesQuery{Brief: true})
	seen := map[string]bool{} // a spelling is slow to work out
	for _, node := range nodes {
		for _, gpu := range node.GPUs {
			if !seen[gpu.Name] && gpu.Kind.HandedOut() {
				seen[gpu.Name] = true
				if gpu.Kind == events.KindCard {
					models = append(models, gpu.Model)
				}
				models = append(models, gpu.Spelling())
			}
		}
	}
	return models
}

func offerModels(ctx context.Context, berth *client.Client) (models []string) {
	offers, _ := berth.Offers(ctx)
	for _, offer := range offers {
		if offer.GPU != nil {
			models = append(models, offer.GPU.Spelling())
		}
	}
	return models
}

func reservationNames(ctx context.Context, berth *client.Client) []string {
	reservations, _ := berth.Reservations(ctx, events.ReservationsQuery{})
	return console.Map(reservations, func(reservation events.Reservation) string { return reservation.Name })
}

func teamNames(ctx context.Context, berth *client.Client) []string {
	teams, _ := berth.Teams(ctx)
	return console.Map(teams, func(team events.TeamStatus) string { return team.Name })
}

func userNames(ctx context.Context, berth *client.Client) []string {
	accounts, _ := berth.Accounts(ctx)
	agents := func(account events.Account) bool { return account.Team == "" }
	return console.Map(slices.DeleteFunc(accounts, agents), func(account events.Account) string { return account.Name })
}

func secretNames(ctx context.Context, berth *client.Client) []string {
	secrets, _ := berth.Secrets(ctx)
	return console.Map(secrets, func(secret events.Secret) string { return secret.Name })
}
