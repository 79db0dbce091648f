package signals

import (
	"context"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Stop takes SIGTERM through a task from the outside in. The outermost programs that handle it get it
// first, and their helpers only once they have ended, since a program needs those to save its work.
type Stop struct {
	Table Table
	// saving is the programs that have had the signal, and spared the processes that have yet to get it.
	saving, spared []Process
}

// Begin is false if no program handles SIGTERM. Then it has sent nothing, and all can have the signal at once.
func (s *Stop) Begin(ctx context.Context) (bool, error) {
	all, err := s.Table.List(ctx)
	if err != nil {
		return false, err
	}
	return s.signalPrograms(ctx, all)
}

// Continue signals the next processes if the last ones have ended. It is true once none is left to signal.
func (s *Stop) Continue(ctx context.Context) (done bool, _ error) {
	all, err := s.Table.List(ctx)
	if err != nil || slices.ContainsFunc(all, among(s.saving)) {
		return false, err
	}
	// What a trap has started is cleaning up, but what a spared launcher has started is more work.
	var rest []Process
	restPIDs := map[int]bool{}
	for _, p := range all {
		if restPIDs[p.Parent] || among(s.spared)(p) {
			rest = append(rest, p)
			restPIDs[p.PID] = true
		}
	}
	handled, err := s.signalPrograms(ctx, rest)
	if handled || err != nil {
		return false, err
	}
	err = s.terminate(ctx, rest)
	return err == nil, err
}

func (s *Stop) signalPrograms(ctx context.Context, all []Process) (bool, error) {
	var plan stopPlan
	w, roots := newWalk(all, "TERM")
	for _, root := range roots {
		plan.visit(w, root)
	}
	if len(plan.programs) == 0 {
		return false, nil
	}
	if len(plan.paused) > 0 {
		if err := s.Table.Send(ctx, "STOP", plan.paused); err != nil {
			return false, err
		}
	}
	told := slices.Concat(plan.traps, plan.programs)
	s.saving, s.spared = plan.programs, slices.DeleteFunc(all, among(told))
	return true, s.terminate(ctx, told)
}

// terminate adds SIGCONT, because a stopped process cannot act on SIGTERM.
func (s *Stop) terminate(ctx context.Context, to []Process) error {
	if len(to) == 0 {
		return nil
	}
	if err := s.Table.Send(ctx, "TERM", to); err != nil {
		return err
	}
	return s.Table.Send(ctx, "CONT", to)
}

// stopPlan is the outermost programs that handle SIGTERM, and the shells above them.
type stopPlan struct {
	programs []Process
	// traps get the signal too. They do not decide for the program, since many only wait for it.
	traps []Process
	// paused would go on with their scripts if they were spared, and end a container if they died.
	paused []Process
}

func (plan *stopPlan) visit(w walk, p Process) {
	before := len(plan.programs)
	if p.handles(unix.SIGTERM) && !p.isTorchrun() {
		plan.programs = append(plan.programs, p)
		return
	}
	for _, child := range w.children[p.PID] {
		plan.visit(w, child)
	}
	switch {
	case len(plan.programs) == before || !p.isShell():
	case p.traps(unix.SIGTERM):
		plan.traps = append(plan.traps, p)
	default:
		plan.paused = append(plan.paused, p)
	}
}

// isTorchrun finds the launcher that passes SIGTERM to each worker's whole group, data loaders included.
func (p Process) isTorchrun() bool {
	args := strings.Split(p.Command, "\x00")
	return slices.ContainsFunc(args[:min(len(args), 3)], func(arg string) bool {
		return path.Base(arg) == "torchrun" || arg == "torch.distributed.run"
	}) && strings.HasPrefix(path.Base(args[0]), "python")
}

func among(list []Process) func(Process) bool {
	return func(p Process) bool {
		return slices.ContainsFunc(list, func(other Process) bool {
			return other.PID == p.PID && other.StartTicks == p.StartTicks
		})
	}
}
