package cli

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

type flagKind int

const (
	single  flagKind = iota
	toggle           // true unless given =false
	several          // repeats, or takes commas
	pairs            // repeats, each KEY=VALUE
	lists            // repeats, each KEY=VALUE,VALUE
)

// specFlag is the flag for one simple key of a spec. Its text goes through the same reader as a file's.
type specFlag struct {
	key   string // the flag is the last part, with - for _
	kind  flagKind
	usage string
}

func specFlagTable() []specFlag {
	return []specFlag{
		{"name", single, "a `name` for the job"},
		{"tags", several, "`tags` for finding the job"},
		{"command", single, "a `script` for bash, instead of -- COMMAND"},
		{"workdir", single, "the `folder` on the node to run in (default: the current one)"},
		{"env", pairs, "set a variable: `NAME=VALUE`"},
		{"secrets", several, "`names` of secrets to set as variables"},
		{"nodes", single, "the `number` of nodes in the gang"},
		{"resources.gpu", several, "`GPUs` per node, like 2, H100:8 or 0.25; repeat it for alternatives"},
		{"resources.min_vram", single, "the least `size` of each GPU, like 40GB"},
		{"resources.min_cuda", single, "the oldest CUDA `version`, like 12.4"},
		{"resources.cpu", single, "`cores` per node (default: one per GPU, at least one)"},
		{"resources.memory", single, "the `size` of memory per node"},
		{"resources.disk", single, "the `size` of scratch space per node"},
		{"node_labels", pairs, "a label that every node must have: `KEY=VALUE`"},
		{"node_names", several, "the only `nodes` that it may run on"},
		{"exclude_nodes", several, "`nodes` that it must not run on"},
		{"same", single, "keep the gang within one value of this node `label`"},
		{"done_when", single, "`who` must exit with 0: all or chief"},
		{"time", single, "the time `limit` of each attempt, like 12h"},
		{"grace", single, "the `time` from SIGTERM to SIGKILL (default 30s)"},
		{"on_time_limit", single, "`what` the time limit does: fail, or requeue at no cost in retries (default fail)"},
		{"warn", single, "a `signal` to send before the time limit and other planned stops, like USR1@90s"},
		{"priority", single, "a `number` from 0 to 100, higher first; above 50 only where the team allows it (default 50)"},
		{"preemptible", toggle, "the job may be evicted, and in return may borrow held nodes and other teams' idle quota"},
		{"after", several, "`jobs` that must succeed first"},
		{"after_any", several, "`jobs` that must end first, in any way"},
		{"after_failure", several, "`jobs` of which one must fail first"},
		{"after_each", several, "arrays whose member with the same index must succeed first: their `jobs`"},
		{"paused", toggle, "wait in the queue for berth resume"},
		{"not_before", single, "wait in the queue until this `time`, like '2027-01-04 09:00' or +2h"},
		{"array", single, "one job for each of these `indices`, like 0-99, or 0-99%10 to run 10 at once"},
		{"sweep", lists, "one job for each combination of values: `NAME=VALUE,VALUE`; repeat it for more variables"},
		{"retries", single, "the `number` of further attempts after the job's own failures"},
		{"requeue", toggle, "run again after an eviction or a fault that is not the job's; it is on unless given =false"},
		{"backends", several, "`names` or kinds of backends, by preference"},
		{"max_price", single, "the highest `price` per hour for the whole job"},
		{"wait_for_capacity", toggle, "stay queued although nothing in the fleet could run the job"},
		{"image", single, "a container `image`; without one, the command is a plain process on the host"},
		{"resources.shm", single, "the `size` of a container's /dev/shm"},
		{"reservation", single, "the `reservation` to run in"},
		{"spill", toggle, "the job may also run outside its reservation"},
		{"reducers", single, "the `number` of reduction servers on Vertex AI, or auto"},
	}
}

func (f specFlag) name() string {
	return strings.ReplaceAll(f.key[strings.LastIndexByte(f.key, '.')+1:], "_", "-")
}

// split parts a value at its commas. In 0,5 one may be a decimal point, so GPUs need a file's brackets.
func (f specFlag) split(value string) []string {
	if strings.HasPrefix(f.key, "after") {
		return splitReferences(value)
	} else if f.name() != "gpu" {
		return strings.Split(value, ",")
	}
	if strings.HasPrefix(value, "[") && strings.HasSuffix(value, "]") {
		return strings.Split(value[1:len(value)-1], ",")
	}
	return []string{value}
}

// splitReferences leaves the commas in grid[1,4] alone.
func splitReferences(value string) (references []string) {
	for _, part := range strings.Split(value, ",") {
		last := len(references) - 1
		if last >= 0 && strings.LastIndexByte(references[last], '[') > strings.LastIndexByte(references[last], ']') {
			references[last] += "," + part
		} else {
			references = append(references, part)
		}
	}
	return references
}

// specSource is where a command gets its job spec: a file, flags and the arguments.
type specSource struct {
	*app
	flags *pflag.FlagSet
	table []specFlag
	file  string
	// runsNothing lets flags alone describe a job, since the command has no bearing on its fit.
	runsNothing bool
}

func (a *app) specFlags(command *cobra.Command) *specSource {
	// What follows the first word of the job's command is the job's, even without --.
	command.Flags().SetInterspersed(false)
	return a.tableFlags(command, specFlagTable(), "a spec `file` in YAML or JSON, or - for standard input; flags win over it")
}

// spellings lets a flag be typed with _ for -, or by another name.
func spellings(others map[string]string) func(*pflag.FlagSet, string) pflag.NormalizedName {
	return func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		name = strings.ReplaceAll(name, "_", "-")
		return pflag.NormalizedName(cmp.Or(others[name], name))
	}
}

func (a *app) tableFlags(command *cobra.Command, table []specFlag, fileUsage string) *specSource {
	s := &specSource{app: a, flags: command.Flags(), table: table}
	s.flags.SortFlags = false
	others := map[string]string{"tag": "tags", "secret": "secrets", "node-label": "node-labels", "backend": "backends"}
	others["node"], others["node-name"], others["exclude-node"], others["exclude"], others["end"] = "node-names", "node-names", "exclude-nodes", "exclude-nodes", "until"
	maps.DeleteFunc(others, func(name, _ string) bool { return s.flags.Lookup(name) != nil }) // a selector of the command's
	s.flags.SetNormalizeFunc(spellings(others))
	s.flags.StringVarP(&s.file, "file", "f", "", fileUsage)
	for _, f := range table {
		switch f.kind {
		case single:
			s.flags.String(f.name(), "", f.usage)
		case toggle:
			s.flags.Bool(f.name(), false, f.usage)
		default:
			s.flags.StringArray(f.name(), nil, f.usage)
		}
	}
	return s
}

func (s *specSource) read(args []string) (job events.JobSpec, positions document.Positions, err error) {
	overrides, err := s.overrides(args)
	if err != nil {
		return job, nil, err
	}
	name, data, err := s.fileGiven()
	if err != nil {
		return job, nil, err
	}
	job, positions, err = jobspec.ReadJob(name, data, overrides)
	if err != nil {
		return job, nil, err
	}
	s.warnOfEmptyFlags()
	job.NotBefore = s.inOwnZone(job.NotBefore)
	if job.Workdir == "" && runsOnHost(job) {
		job.Workdir, err = os.Getwd()
		if err != nil {
			err = usagef("the current folder cannot be the job's (%v); change to another, or give --workdir", err)
		}
	}
	return job, positions, err
}

// warnOfEmptyFlags catches a script's variable that was not set. Beside a file, an empty flag takes its key out.
func (s *specSource) warnOfEmptyFlags() {
	for _, f := range s.table {
		if flag := s.flags.Lookup(f.name()); flag.Changed && flag.Value.String() == "" && !s.flags.Changed("file") {
			s.notef("warning: --%s is empty, so it counts as not given", flag.Name)
		}
	}
}

// inOwnZone gives a wall clock's time the user's offset, which the server does not know.
func (a *app) inOwnZone(when events.When) events.When {
	if at, err := when.Resolve(time.Time{}, a.zone); err == nil && !when.IsRelative() {
		return events.At(at)
	}
	return when
}

// readChanges reads keys that are to replace those of another job's spec.
func (s *specSource) readChanges(into *json.RawMessage) (positions document.Positions, err error) {
	overrides, err := s.flagOverrides()
	if err != nil {
		return nil, err
	}
	name, data, err := s.fileGiven()
	if err == nil {
		*into, positions, err = jobspec.ReadChanges(name, data, overrides)
	}
	return positions, err
}

func (s *specSource) fileGiven() (name string, data []byte, err error) {
	if !s.flags.Changed("file") {
		return "", nil, nil
	}
	return s.readUpTo(s.file, maxSpecFileBytes)
}

func runsOnHost(job events.JobSpec) bool {
	return slices.ContainsFunc(jobspec.Normalize(job).Pools, func(pool events.Pool) bool { return pool.Image == "" })
}

func (s *specSource) flagOverrides() (overrides []document.Override, _ error) {
	for _, f := range s.table {
		flag := s.flags.Lookup(f.name())
		if !flag.Changed {
			continue
		}
		override := document.Override{Flag: "--" + flag.Name, Path: strings.Split(f.key, "."), Values: []string{flag.Value.String()}}
		values, _ := flag.Value.(pflag.SliceValue)
		switch f.kind {
		case pairs:
			for _, pair := range values.GetSlice() {
				key, value, found := strings.Cut(pair, "=")
				if !found {
					return nil, usagef("%s %q has no value; write it as KEY=VALUE", override.Flag, pair)
				}
				overrides = append(overrides, document.Override{Flag: override.Flag, Path: []string{f.key, key}, Values: []string{value}})
			}
			continue
		case lists:
			variables, err := listOverrides(override.Flag, f.key, values.GetSlice())
			if err != nil {
				return nil, err
			}
			overrides = append(overrides, variables...)
			continue
		case several:
			override.Values = nil
			for _, value := range values.GetSlice() {
				override.Values = append(override.Values, f.split(value)...)
			}
		}
		if f.key == "not_before" {
			override.Values[0] = string(s.inOwnZone(events.When(override.Values[0])))
		}
		if f.key == "workdir" && override.Values[0] != "" {
			absolute, err := s.absolute(override.Values[0])
			if err != nil {
				return nil, err
			}
			override.Values[0] = absolute
		}
		overrides = append(overrides, override)
	}
	return overrides, nil
}

// absolute also reads the ~ that a shell leaves alone in quotes and after --workdir=.
func (a *app) absolute(path string) (string, error) {
	switch first, rest, _ := strings.Cut(path, "/"); {
	case first == "~" && a.getenv("HOME") != "":
		return filepath.Join(a.getenv("HOME"), rest), nil
	case strings.HasPrefix(first, "~"), strings.HasPrefix(first, "$"):
		return "", usagef("--workdir %q begins with what only a shell can read; give the full path, or leave the quotes out", path)
	}
	return filepath.Abs(path)
}

func listOverrides(flag, key string, pairs []string) (overrides []document.Override, _ error) {
	for _, pair := range pairs {
		name, list, _ := strings.Cut(pair, "=")
		values := strings.Split(list, ",")
		if slices.Contains(values, "") {
			return nil, usagef("%s %q lacks a value; write it like LR=1e-3,1e-4", flag, pair)
		}
		if slices.ContainsFunc(overrides, func(earlier document.Override) bool { return earlier.Path[1] == name }) {
			return nil, usagef("%s has %s twice; give all its values at once, with commas between them", flag, name)
		}
		overrides = append(overrides, document.Override{Flag: flag, Path: []string{key, name}, Values: values, List: true})
	}
	return overrides, nil
}

func (s *specSource) overrides(args []string) ([]document.Override, error) {
	overrides, err := s.flagOverrides()
	if err != nil {
		return nil, err
	}
	if s.runsNothing && len(args) == 0 && len(overrides) > 0 && !slices.ContainsFunc([]string{"file", "command", "image"}, s.flags.Changed) {
		args = []string{"true"}
	}
	if len(args) == 0 {
		return overrides, nil
	}
	if s.flags.Changed("command") {
		return nil, usagef("the command is given twice, with --command and as arguments; keep one")
	}
	if extension := filepath.Ext(args[0]); s.flags.ArgsLenAtDash() != 0 && slices.Contains([]string{".yaml", ".yml", ".json"}, extension) {
		return nil, usagef("%s looks like a spec, not a program; give it as -f %[1]s", args[0])
	}
	if err := s.checkStrayWords(args); err != nil {
		return nil, err
	}
	// It may yet be a program on the node, so this is no error.
	if _, err := os.Stat(args[0]); err != nil && len(args) == 1 && strings.Contains(args[0], " ") {
		s.notef("warning: %q is taken as the name of one program; to run it in a shell, give it as --command", args[0])
	}
	return append(overrides, document.Override{Flag: "the arguments", Path: []string{"command"}, Values: args, List: true}), nil
}

// checkStrayWords catches a word that was meant for a flag, and would become the program.
func (s *specSource) checkStrayWords(args []string) error {
	if s.flags.ArgsLenAtDash() == 0 {
		return nil
	}
	for _, f := range specFlagTable() {
		if f.kind == toggle && s.flags.Changed(f.name()) && len(args) > 1 && (args[0] == "true" || args[0] == "false") {
			return usagef("--%s takes its value after an equals sign, like --%[1]s=%s", f.name(), args[0])
		}
	}
	if slices.Contains(args, "--") {
		return usagef("%q stands before -- and belongs to no flag; remove it, or put a -- before the whole command", args[0])
	}
	return nil
}
