package jobs

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/cli/console"
	"github.com/berth/berth/internal/cli/specflags"
	"github.com/berth/berth/internal/config"
	"github.com/berth/berth/internal/core/admission"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/internal/stack"
	"github.com/berth/berth/internal/support/printable"
	"github.com/berth/berth/pkg/client"
	"github.com/berth/berth/pkg/events"
)

func (a *app) render() *cobra.Command {
	var commands []*cobra.Command
	for _, kind := range stack.Kinds {
		_, renders := kind.NewSettings().(backend.Renderer)
		if renders {
			commands = append(commands, a.renderFor(kind))
		}
	}
	return console.Group("render", "Print what berth would send to a backend for a job; send nothing", commands...)
}

func (a *app) renderFor(kind backend.Kind) *cobra.Command {
	command := &cobra.Command{
		Use:   kind.Name + " [flags] [-- COMMAND...]",
		Short: "Print what berth would send to a backend of kind " + kind.Name,
		Long: `Print the request bodies that the launcher would send, in order. It needs no stack and no
credentials, and what only those can tell is a placeholder in <angle brackets>. If the settings
have backends of this kind, it uses the first that the job allows.`,
		Example: "  berth render " + kind.Name + " -f train.yaml --json",
	}
	source := specflags.ForJob(a.App, command)
	source.Offline = true
	readSettings := a.SettingsFlag(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		job, positions, err := source.Read(args)
		if err != nil {
			return err
		}
		settings, _, err := readSettings()
		if err != nil {
			return err
		}
		policy := config.FillPolicy(settings.Policy)
		hadPools := len(job.Pools) > 0
		job = jobspec.ApplyDefaults(jobspec.Normalize(job), policy)
		problems := unrenderable(job, kind, policy)
		if len(problems) == 0 {
			problems = admission.ObjectionsTo(stack.Kinds.Rules(), kind.Name, job, hadPools)
		}
		if err := positions.Locate(problems); err != nil {
			return err
		}
		known, _ := client.LoadConfig(a.Getenv) // it only suggests a team
		team := cmp.Or(a.Getenv("BERTH_TEAM"), known.Team, client.DefaultTeam)
		chosen := chooseBackend(settings.Backends, kind, job.Backends)
		bodies, err := chosen.(backend.Renderer).Render(policy, job, team)
		if refusal, ok := errors.AsType[*events.Refusal](err); ok && len(refusal.Reasons) > 0 && !a.JSON {
			// As it is, it would be printed with advice on queueing.
			refusal.Reason.Message = console.NeverFits(refusal)
			refusal.Reasons = nil
		}
		if err != nil {
			return console.Locate(err, positions)
		}
		if a.JSON {
			return a.Result(bodies, nil)
		}
		for _, body := range bodies {
			if err := a.printYAML(body); err != nil {
				return err
			}
		}
		return nil
	}
	return command
}

// printYAML goes by way of berth's own JSON, since the library fails on a control character that is not escaped.
func (a *app) printYAML(value any) error {
	var encoded bytes.Buffer
	if err := console.WriteJSON(&encoded, value); err != nil {
		return err
	}
	text, err := yaml.JSONToYAML(encoded.Bytes())
	if err == nil {
		_, err = io.WriteString(a.Out, "---\n"+printable.Lines(string(text)))
	}
	return err
}

func unrenderable(job events.JobSpec, kind backend.Kind, policy events.Policy) (problems document.Problems) {
	tasks := job.Reducers.Count
	for _, pool := range job.Pools {
		tasks += pool.Size()
	}
	if specflags.RunsOnHost(job) {
		problems.Add("image", "a backend of kind %s runs only images; give one", kind.Name)
	}
	if job.HasOwnFolder() || job.Setup != "" {
		problems.Add("", "a backend of kind %s cannot honour files, setup or outputs; remove them", kind.Name)
	}
	if job.LogFile != "" {
		problems.Add("log_file", "a backend of kind %s cannot write it; remove it", kind.Name)
	}
	if tasks > policy.Limits.GangSize {
		problems.Add("nodes", "the gang has %d tasks, and limits.gang_size in the settings allows %d",
			tasks, policy.Limits.GangSize)
	}
	if (job.Reducers.Auto || job.Reducers.Count > 0) && !kind.BringsReducers {
		problems.Add("reducers", "a backend of kind %s brings no reducers of its own; "+
			"give a count and a command, like {count: 2, command: ./reduce}", kind.Name)
	}
	return problems
}

// chooseBackend returns the settings of the first backend of a kind that a job prefers. If the settings
// have none of the kind, it makes one up with every default.
func chooseBackend(declared []config.Backend, kind backend.Kind, preferred []string) config.KindSettings {
	for _, name := range slices.Concat(preferred, []string{kind.Name}) {
		for _, candidate := range declared {
			if candidate.Kind == kind.Name && (name == candidate.Name || name == kind.Name) {
				return candidate.Settings
			}
		}
	}
	madeUp := kind.NewSettings()
	*madeUp.CommonKeys() = config.Common{Name: "<backend>", Kind: kind.Name}
	return madeUp
}
