package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/cli/specflags"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

const aReservation = "reservation: its name, TEAM/NAME, or its ID"

func (a *app) reserve() *cobra.Command {
	var query events.ReservationsQuery
	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List every team's reservations, and draw the calendar",
		Example: "  berth reserve list",
		Args:    cobra.NoArgs,
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, _ []string) error {
			reservations, err := berth.Reservations(ctx, query)
			if err != nil {
				return err
			}
			return a.Result(reservations, func() { a.printReservations(reservations, query.All) })
		}),
	}
	list.Flags().BoolVarP(&query.All, "all", "a", false, "also those that have ended or been released")
	show := &cobra.Command{
		Use:     "show NAME",
		Short:   "Show a reservation, and its used, lent and idle GPU-hours",
		Example: "  berth reserve show spring-run",
		Args:    console.OneArgument(aReservation),
		RunE: a.Connected(func(ctx context.Context, berth *client.Client, args []string) error {
			reservation, err := berth.Reservation(ctx, args[0])
			if err != nil {
				return err
			}
			return a.Result(reservation, func() { a.printReservation(reservation) })
		}),
	}
	return console.Group("reserve", "Book nodes ahead", a.reserveCreate(), list, show, a.reserveExtend(),
		a.reserveRelease())
}

func reservationFlagTable() []specflags.Flag {
	return []specflags.Flag{
		{Key: "nodes", Kind: specflags.Single, Usage: "the `number` of nodes (default 1)"},
		{Key: "node_names", Kind: specflags.Several, Usage: "exactly these `nodes`, instead of a number"},
		{
			Key:   "resources.gpu",
			Kind:  specflags.Several,
			Usage: "`GPUs` that each node must have, like H100:8; repeat it for alternatives",
		},
		{Key: "resources.min_vram", Kind: specflags.Single, Usage: "the least `size` of each GPU"},
		{Key: "resources.min_cuda", Kind: specflags.Single, Usage: "the oldest CUDA `version` that will do"},
		{Key: "resources.cpu", Kind: specflags.Single, Usage: "`cores` that each node must have"},
		{Key: "resources.memory", Kind: specflags.Single, Usage: "the `size` of memory that each node must have"},
		{Key: "resources.disk", Kind: specflags.Single, Usage: "the `size` of scratch space that each node must have"},
		{Key: "node_labels", Kind: specflags.Pairs, Usage: "a label that every node must have: `KEY=VALUE`"},
		{Key: "same", Kind: specflags.Single, Usage: "keep the nodes within one value of this `label`"},
		{Key: "backends", Kind: specflags.Several, Usage: "`names` or kinds of backends, by preference"},
		{
			Key:   "start",
			Kind:  specflags.Single,
			Usage: "a `time` like '2027-01-04 09:00' in your zone, RFC 3339, or +2h (default: now)",
		},
		{Key: "for", Kind: specflags.Single, Usage: "its `length`, like 12h or 3d"},
		{Key: "until", Kind: specflags.Single, Usage: "the `time` at which it ends, instead of --for"},
		{
			Key:   "team",
			Kind:  specflags.Single,
			Usage: "the `team` that it is for (default: yours; another needs an admin)",
		},
		{
			Key:   "lend_idle",
			Kind:  specflags.Toggle,
			Usage: "let preemptible jobs borrow the nodes while the team does not need them",
		},
	}
}

func (a *app) reserveCreate() *cobra.Command {
	command := &cobra.Command{
		Use: "create NAME", Short: "Book whole nodes for a team's jobs",
		Long: `Book whole nodes for the jobs that give --reservation NAME. It is granted only if it can be kept;
a refusal names the conflict and the next window. The exit code is 3 if the fleet has no such nodes.`,
		Example: "  berth reserve create spring-run --nodes 4 --gpu H100:8 --start '2027-01-04 09:00' --for 3d",
		Args:    console.Arguments(0, 1, "one name for the reservation, and the rest as flags"),
	}
	source := specflags.ForTable(a.App, command, reservationFlagTable(),
		"a `file` with these keys in YAML or JSON, or - for standard input; flags win over it")
	key := source.Flags.String("key", "", "an idempotency `key`: the same one gives the same reservation")
	dryRun := dryRunFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		overrides, err := source.FlagOverrides()
		if err != nil {
			return err
		}
		if len(args) > 0 {
			overrides = append(overrides, document.Override{Flag: "NAME", Path: []string{"name"}, Values: args})
		} else if !source.Flags.Changed("file") {
			return console.Usagef(
				"give the reservation a name, like: berth reserve create spring-run --nodes 4 --for 3d")
		}
		name, data, err := source.FileGiven()
		if err != nil {
			return err
		}
		asked, positions, err := jobspec.ReadReservation(name, data, overrides, time.Now(), a.Zone)
		if err != nil {
			return err
		}
		source.WarnOfEmptyFlags()
		return a.changeReservation(command, *dryRun, events.ReservationPlanQuery{Create: &asked}, positions,
			func(ctx context.Context, berth *client.Client) (string, error) {
				granted, err := berth.Reserve(ctx, asked, *key)
				if err != nil {
					return "", err
				}
				return granted.ID, nil
			})
	}
	return command
}

func (a *app) reserveExtend() *cobra.Command {
	command := &cobra.Command{
		Use: "extend NAME", Short: "Move a reservation's end later, with the jobs that run in it",
		Example: "  berth reserve extend spring-run --for 12h", Args: console.OneArgument(aReservation),
	}
	flags := command.Flags()
	flags.SetNormalizeFunc(specflags.Spellings(map[string]string{"by": "for", "end": "until"}))
	flags.String("for", "", "the `length` to add")
	until := flags.String("until", "", "the new end: a `time` like '2027-01-08 18:00' in your zone, or RFC 3339")
	dryRun := dryRunFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		length, err := console.GivenDuration(flags, "for")
		if err != nil {
			return err
		}
		var problems document.Problems
		asked := events.ReservationExtend{
			ID:    args[0],
			Until: jobspec.InZone(&problems, "until", events.When(*until), time.Now(), a.Zone),
		}
		if length != nil {
			asked.For = *length
		}
		if err := console.FlagPositions(flags).Locate(problems); err != nil {
			return err
		}
		return a.changeReservation(command, *dryRun, events.ReservationPlanQuery{Extend: &asked},
			console.FlagPositions(flags), func(ctx context.Context, berth *client.Client) (string, error) {
				extended, err := berth.ExtendReservation(ctx, asked)
				if err != nil {
					return "", err
				}
				return extended.ID, nil
			})
	}
	return command
}

func (a *app) reserveRelease() *cobra.Command {
	command := &cobra.Command{
		Use:     "release NAME",
		Aliases: []string{"rm", "delete", "cancel"},
		Short:   "Give a reservation up",
		Long: "Give a reservation up. Its queued jobs fail unless they may spill. Jobs that run in it run on " +
			"until it would have ended.",
		Example: "  berth reserve release spring-run",
		Args:    console.OneArgument(aReservation),
	}
	dryRun := dryRunFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		return a.changeReservation(command, *dryRun,
			events.ReservationPlanQuery{Release: &events.ReservationRelease{ID: args[0]}}, nil,
			func(ctx context.Context, berth *client.Client) (string, error) {
				released, err := berth.ReleaseReservation(ctx, args[0])
				if err != nil {
					return "", err
				}
				return released.ID, nil
			})
	}
	return command
}

func dryRunFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("dry-run", false, "say what would come of it, and change nothing")
}

// changeReservation makes a change, or only plans it, and shows the reservation as it then stands.
func (a *app) changeReservation(
	command *cobra.Command,
	dryRun bool,
	plan events.ReservationPlanQuery,
	positions document.Positions,
	change func(context.Context, *client.Client) (id string, _ error),
) error {
	return a.Connected(func(ctx context.Context, berth *client.Client, _ []string) (err error) {
		var reservation events.Reservation
		if dryRun {
			reservation, err = berth.PlanReservation(ctx, plan)
		} else {
			reservation.ID, err = change(ctx, berth)
			if err == nil {
				reservation, err = berth.Reservation(ctx, reservation.ID)
			}
		}
		if err != nil {
			return a.refusedReservation(err, positions)
		}
		if plan.Create != nil {
			a.Warn(reservation.Warnings)
		}
		if plan.Release != nil && reservation.Running > 0 {
			a.Notef("%s in it until it would have ended; berth cancel frees the nodes sooner",
				runOn(reservation.Running))
		}
		if plan.Release != nil && dryRun && reservation.Queued > 0 {
			a.Notef("the jobs that wait for it would fail, unless they may spill")
		}
		if dryRun {
			a.Notef("this is how it would be; nothing has been changed")
		}
		return a.Result(reservation, func() { a.printReservation(reservation) })
	})(command, nil)
}

func runOn(jobs int) string {
	if jobs == 1 {
		return "1 job runs on"
	}
	return fmt.Sprintf("%d jobs run on", jobs)
}

// refusedReservation spells out a refusal, and with --json also prints it for programs.
func (a *app) refusedReservation(err error, positions document.Positions) error {
	refusal, isRefusal := errors.AsType[*events.Refusal](err)
	if !isRefusal {
		return fmt.Errorf(
			"%w\nberth reserve list shows whether the request was stored; if so, it is decided once the matcher runs",
			err)
	}
	if err := a.Result(events.QueryReply{Error: refusal}, func() {}); err != nil {
		return err
	}
	if refusal.Reason.Field != "" {
		return console.Locate(err, positions)
	}
	reasons := refusal.Reasons
	if len(reasons) == 0 {
		reasons = []events.Reason{refusal.Reason}
	}
	lines := console.Explanation(reasons, refusal.Remedies)
	if refusal.Reason.Code == events.CodeNeverFits {
		lines[0] = console.Localized(refusal.Reason.Message)
	}
	return &console.ExitError{Code: console.ExitCodeOf(err, false), Message: strings.Join(lines, "\n")}
}
