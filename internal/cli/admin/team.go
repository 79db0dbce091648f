package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) team() *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the teams, their settings and their use",
		Example: "  berth team list",
		Args:    cobra.NoArgs,
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			teams, err := berth.Teams(ctx)
			if err != nil {
				return err
			}
			return a.Result(teams, func() { a.printTeams(teams...) })
		}),
	}
	show := &cobra.Command{
		Use:     "show TEAM",
		Short:   "Show one team",
		Example: "  berth team show vision",
		Args:    console.OneArgument("team"),
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
			return a.showTeam(ctx, berth, args[0])
		}),
	}
	remove := &cobra.Command{
		Use:     "remove TEAM",
		Aliases: []string{"rm", "delete"},
		Short:   "Put a team back to the defaults; its users and jobs stay",
		Example: "  berth team remove vision",
		Args:    console.OneArgument("team"),
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
			if err := berth.RemoveTeam(ctx, args[0]); err != nil {
				return err
			}
			return a.Result(events.TeamRemove{Name: args[0]},
				func() { a.Printf("%s is back to the defaults", args[0]) })
		}),
	}
	return console.Group("team", "Share the fleet between teams", a.teamSet(), list, show, remove)
}

func (a *app) teamSet() *cobra.Command {
	command := &cobra.Command{
		Use: "set TEAM", Aliases: []string{"create", "add"},
		Short:       "Create a team, or change the settings that are given (admins only)",
		Example:     "  berth team set vision --weight 2 --quota H100=16 --ceiling H100=32 --max-priority 80",
		Args:        console.OneArgument("team"),
		Annotations: map[string]string{console.MakesTeam: "yes"},
	}
	flags := command.Flags()
	flags.Int("weight", 1, "its share of a busy fleet: a `number` relative to other teams'")
	quota := flags.StringSlice("quota", nil, "GPUs guaranteed to it: `MODEL=COUNT`, any=COUNT, or MODEL=none")
	ceiling := flags.StringSlice("ceiling", nil,
		"the most GPUs that it may use at once: `MODEL=COUNT`, any=COUNT, or MODEL=none")
	userCeiling := flags.StringSlice("user-ceiling", nil,
		"the most GPUs that each of its users may use at once: `MODEL=COUNT`, any=COUNT, or MODEL=none")
	budget := flags.String("budget", "", "the most that it may pay for machines in a month: an `amount`, or none")
	flags.String("max-idle", "", "the longest `time` for which a job may leave all its GPUs idle, or none")
	flags.Int("max-priority", events.DefaultPriority, "the highest priority that its jobs may have: a `number` to 100")
	flags.String("default-time", "", "the time `limit` of a job that gives none, or none")
	flags.String("max-time", "", "the longest time `limit` that a job may have, or none")
	flags.String("max-grace", "", "the longest grace `period` that a job may have (default 15m)")
	reserved := flags.String("max-reserved-gpu-hours", "",
		"the most GPU-`hours` that its reservations may have to come, or none (default: three days of the fleet)")
	command.RunE = a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
		set := events.TeamSet{
			Name:        args[0],
			Weight:      console.GivenInt(flags, "weight"),
			MaxPriority: console.GivenInt(flags, "max-priority"),
		}
		var faults [9]error
		set.UserCeiling, faults[6] = parseLimits("--user-ceiling", *userCeiling)
		set.MaxIdle, faults[7] = console.GivenDuration(flags, "max-idle")
		if set.NoBudget = *budget == "none"; flags.Changed("budget") && !set.NoBudget {
			set.Budget = new(events.Price)
			if set.Budget.UnmarshalText([]byte(*budget)) != nil {
				faults[8] = console.Usagef("--budget %q cannot be read; write an amount like 5000, or none", *budget)
			}
		}
		set.Quota, faults[0] = parseLimits("--quota", *quota)
		set.Ceiling, faults[1] = parseLimits("--ceiling", *ceiling)
		set.DefaultTime, faults[2] = console.GivenDuration(flags, "default-time")
		set.MaxTime, faults[3] = console.GivenDuration(flags, "max-time")
		set.MaxGrace, faults[5] = console.GivenDuration(flags, "max-grace")
		if set.MaxGrace != nil && *set.MaxGrace == 0 {
			faults[5] = console.Usagef("--max-grace needs a length, like 1h; give 1ms for next to none")
		}
		if hours, isCount := countOrNone(*reserved); isCount {
			set.MaxReserved = &hours
		} else if flags.Changed("max-reserved-gpu-hours") {
			faults[4] = console.Usagef(
				"--max-reserved-gpu-hours %q cannot be read; write a whole number like 5000, or none", *reserved)
		}
		if err := errors.Join(faults[:]...); err != nil {
			return err
		}
		a.WarnOfUnknownNames(command, berth, set.Name, "")
		if err := berth.SetTeam(ctx, set); err != nil {
			return console.Locate(err, console.FlagPositions(flags))
		}
		a.warnOfLimitsBeyondFleet(ctx, berth, set)
		return a.showTeam(ctx, berth, set.Name)
	})
	return command
}

// warnOfLimitsBeyondFleet catches a slip in a model's name, which would leave a limit without effect, and
// quotas that promise more than there is.
func (a *app) warnOfLimitsBeyondFleet(ctx context.Context, berth *client.Client, set events.TeamSet) {
	given, _ := config.ChangeTeam(events.Team{}, set) // the server has taken it
	if len(given.Quota)+len(given.Ceiling)+len(given.UserCeiling) == 0 {
		return
	}
	nodes, nodesErr := berth.FindNodes(ctx, events.NodesQuery{Brief: true})
	teams, err := berth.Teams(ctx)
	if cmp.Or(nodesErr, err) != nil {
		return // the change has been made, and this was only advice
	}
	installed := map[string]int{}
	for _, node := range nodes {
		for _, gpu := range node.GPUs {
			if gpu.Kind.HandedOut() {
				installed[gpu.Model]++
				installed[events.AnyModel]++
			}
		}
	}
	models := slices.AppendSeq(slices.Collect(maps.Keys(given.Quota)), maps.Keys(given.Ceiling))
	models = slices.AppendSeq(models, maps.Keys(given.UserCeiling))
	for _, model := range slices.Compact(slices.Sorted(slices.Values(models))) {
		promised := 0
		for _, team := range teams {
			promised += team.Quota[model]
		}
		if installed[model] == 0 && model != events.AnyModel {
			a.Notef("warning: no node has a GPU of the model %s; berth gpus lists the models", model)
		} else if given.Quota[model] > 0 && promised > installed[model] {
			a.Notef("warning: the teams' quotas come to %s=%d, and the fleet has %d, so they cannot all be kept", model,
				promised, installed[model])
		}
	}
}

// parseLimits takes H100=8, and H100:8 as in a spec.
func parseLimits(flag string, pairs []string) (map[string]int, error) {
	limits := map[string]int{}
	for _, pair := range pairs {
		model, text, _ := strings.Cut(strings.Replace(pair, ":", "=", 1), "=")
		if _, given := limits[model]; given {
			return nil, console.Usagef("%s has %s twice; keep one", flag, model)
		}
		var isCount bool
		limits[model], isCount = countOrNone(text)
		if !isCount {
			return nil, console.Usagef("%s %q cannot be read; write it like H100=16, any=64 or H100=none", flag, pair)
		}
	}
	return limits, nil
}

// countOrNone reads none as -1, which removes a limit.
func countOrNone(text string) (count int, valid bool) {
	if text == "none" {
		return -1, true
	}
	number, err := strconv.ParseUint(text, 10, 31)
	return int(number), err == nil
}

func (a *app) showTeam(ctx context.Context, berth *client.Client, name string) error {
	teams, err := berth.Teams(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(teams, func(team events.TeamStatus) bool { return team.Name == name })
	if i < 0 {
		return fmt.Errorf("there is no team %q; berth team list shows them", name)
	}
	return a.Result(teams[i], func() { a.printTeams(teams[i]) })
}

func (a *app) printTeams(teams ...events.TeamStatus) {
	rows := [][]string{
		{
			"TEAM",
			"WEIGHT",
			"QUOTA",
			"CEILING",
			"MAX PRIORITY",
			"DEFAULT TIME",
			"MAX TIME",
			"MAX GRACE",
			"GPUS NOW",
			"LATELY",
			"RUNNING",
			"QUEUED",
			"RESERVED GPU-HOURS",
			"USER CEILING",
			"MAX IDLE",
			"PAID THIS MONTH",
		},
	}
	for _, team := range teams {
		delete(team.InUse, events.AnyModel)
		rows = append(rows, []string{
			team.Name,
			strconv.Itoa(team.Weight),
			byModel(team.Quota),
			byModel(team.Ceiling),
			console.NumberOrDash(team.MaxPriority),
			console.LimitOrNone(team.DefaultTime),
			console.LimitOrNone(team.MaxTime),
			team.MaxGrace.String(),
			byModel(team.InUse),
			fmt.Sprintf("%.1f", team.RecentUse),
			strconv.Itoa(team.Running),
			strconv.Itoa(team.Queued),
			strings.TrimSuffix(fmt.Sprintf("%.0f of %s", team.Reserved, console.NumberOrDash(team.MaxReserved)),
				" of -"),
			byModel(team.UserCeiling),
			console.LimitOrNone(team.MaxIdle),
			paidOfBudget(team),
		})
	}
	a.Table("", rows)
}

func paidOfBudget(team events.TeamStatus) string {
	paid := "-"
	if team.Paid != nil {
		paid = fmt.Sprintf("%.2f", *team.Paid)
	}
	if team.Budget != nil {
		paid += " of " + team.Budget.String()
	}
	return paid
}

func byModel[Count cmp.Ordered](counts map[string]Count) string {
	var pairs []string
	for _, model := range slices.Sorted(maps.Keys(counts)) {
		pairs = append(pairs, fmt.Sprintf("%s=%v", model, counts[model]))
	}
	return console.OrDash(strings.Join(pairs, ","))
}
