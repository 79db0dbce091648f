package jobspec

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/pkg/events"
)

const (
	MaxNameBytes   = 200
	MaxGPUsPerNode = 256
	maxPools       = 32
	maxChoices     = 32
	maxRetries     = 1000
	// MaxArgumentBytes is the most that Linux passes to a program in one argument or variable.
	MaxArgumentBytes = 128<<10 - 1
)

// Validate finds every fault that can be seen from the spec alone.
func Validate(job *events.JobSpec) document.Problems {
	var ps document.Problems
	checkLengths(&ps, job)
	CheckLabel(&ps, "name", job.Name)
	for i, tag := range job.Tags {
		checkWord(&ps, document.Element("tags", i), tag)
	}
	checkImage(&ps, "image", job.Image)
	checkCommand(&ps, "command", job.Command)
	checkEnv(&ps, "env", job.Env)
	if job.Workdir != "" {
		CheckPath(&ps, "workdir", job.Workdir)
	}
	checkSecrets(&ps, job)
	checkMounts(&ps, job.Mounts)
	checkGang(&ps, job)
	CheckLabels(&ps, "node_labels", job.NodeLabels)
	CheckLabel(&ps, "same", job.Same)
	CheckLabel(&ps, "reservation", job.Reservation)
	if job.Stage != nil {
		checkStage(&ps, job.Stage)
	}
	if job.Spill && job.Reservation == "" {
		ps.Add("spill", "there is no reservation to spill out of; name one, or remove spill")
	}
	if !slices.Contains([]events.DoneWhen{"", events.DoneWhenAll, events.DoneWhenChief}, job.DoneWhen) {
		ps.Add("done_when", "%q is not known; write all or chief", job.DoneWhen)
	}
	if job.Priority != nil {
		CheckRange(&ps, "priority", *job.Priority, 0, 100)
	}
	CheckRange(&ps, "retries", job.Retries, 0, maxRetries)
	checkDependencies(&ps, job)
	checkArray(&ps, job)
	checkTimes(&ps, job)
	checkNodeNames(&ps, job)
	for i, name := range job.Backends {
		checkWord(&ps, document.Element("backends", i), name)
	}
	return ps
}

func checkTimes(ps *document.Problems, job *events.JobSpec) {
	if !slices.Contains([]events.OnTimeLimit{"", events.FailOnTimeLimit, events.RequeueOnTimeLimit}, job.OnTimeLimit) {
		ps.Add("on_time_limit", "%q is not known; write fail or requeue", job.OnTimeLimit)
	}
	// Only the reader knows the user's zone, so that is checked when the time is resolved.
	if _, err := job.NotBefore.Resolve(time.Time{}, time.Local); err != nil {
		ps.Add("not_before", "%v", err)
	}
}

func checkNodeNames(ps *document.Problems, job *events.JobSpec) {
	check := func(key string, names []string) {
		checkLength(ps, key, len(names), maxNodeNames)
		for i, name := range names {
			checkWord(ps, document.Element(key, i), name)
		}
	}
	check("node_names", job.NodeNames)
	check("exclude_nodes", job.ExcludeNodes)
}

func CheckRange(ps *document.Problems, field string, number, low, high int) {
	if number < low || number > high {
		ps.Add(field, "%d is out of range; give %d to %d", number, low, high)
	}
}

// CheckLabel allows any short text that is safe to print.
func CheckLabel(ps *document.Problems, field, text string) {
	if len(text) > MaxNameBytes {
		ps.Add(field, "this is %d bytes long; shorten it to %d", len(text), MaxNameBytes)
	} else if strings.ContainsFunc(text, unicode.IsControl) {
		ps.Add(field, "%q has a line break or another control character; remove it", text)
	}
}

func checkWord(ps *document.Problems, field, text string) {
	if strings.TrimSpace(text) == "" {
		ps.Add(field, "this is empty; fill it in or remove it")
	}
	CheckLabel(ps, field, text)
}

func checkImage(ps *document.Problems, field, image string) {
	if strings.ContainsFunc(image, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		ps.Add(field, "%q is not an image's name; write it without spaces, like example/train:1", image)
	}
}

func CheckPath(ps *document.Problems, field, text string) {
	if text == "" {
		ps.Add(field, "the path is missing; give one that starts with /")
	} else if !path.IsAbs(text) {
		ps.Add(field, "%q is not an absolute path; give the full path on the node, starting with /", text)
	}
	CheckArgument(ps, field, text)
}

func CheckLabels(ps *document.Problems, field string, labels map[string]string) {
	checkLength(ps, field, len(labels), maxEntries)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		checkWord(ps, document.Child(field, key), key)
		CheckLabel(ps, document.Child(field, key), labels[key])
	}
}

// CheckArgument notes text that cannot be passed to a program.
func CheckArgument(ps *document.Problems, field, text string) {
	if strings.ContainsRune(text, 0) {
		ps.Add(field, "this has a NUL byte, which no program can receive; remove it")
	} else if len(text) > MaxArgumentBytes {
		ps.Add(field, "this is %d bytes long, and a program can receive %d; put it in a file", len(text), MaxArgumentBytes)
	}
}

func checkCommand(ps *document.Problems, field string, command events.Command) {
	CheckArgument(ps, field, command.Script)
	for i, arg := range command.Args {
		CheckArgument(ps, document.Element(field, i), arg)
	}
	if (command.Script != "" && strings.TrimSpace(command.Script) == "") || (len(command.Args) > 0 && command.Args[0] == "") {
		ps.Add(field, "the command is blank; say what to run")
	}
}

// CheckVariable notes a name that a job cannot give to an environment variable or a secret.
func CheckVariable(ps *document.Problems, field, name string) {
	valid := name != "" && len(name) <= MaxNameBytes && (name[0] < '0' || name[0] > '9') &&
		!strings.ContainsFunc(name, func(r rune) bool { return r != '_' && !isAlphanumeric(r) })
	if !valid {
		ps.Add(field, "%q is not a variable's name; use letters, digits and _, and start with a letter", name)
	} else if IsFixedVariable(name) {
		ps.Add(field, "berth sets %s for each task; remove it", name)
	}
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

func checkEnv(ps *document.Problems, field string, env map[string]string) {
	checkLength(ps, field, len(env), maxVariables)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		CheckVariable(ps, document.Child(field, name), name)
		CheckArgument(ps, document.Child(field, name), name+"="+env[name])
	}
}

func checkSecrets(ps *document.Problems, job *events.JobSpec) {
	for i, name := range job.Secrets {
		field := document.Element("secrets", i)
		if end := strings.IndexAny(name, "=:"); end >= 0 {
			// The message must not repeat the value, because rejections enter the log.
			ps.Add(field, "give the name alone, and store the value with: berth secret set %s", name[:end])
			continue
		}
		CheckVariable(ps, field, name)
		if _, inEnv := job.Env[name]; inEnv {
			ps.Add(field, "%s is also in env; keep one", name)
		}
	}
}

func checkMounts(ps *document.Problems, mounts []events.Mount) {
	for i, mount := range mounts {
		field := document.Element("mounts", i)
		if (mount.Volume == "") == (mount.Source == "") {
			ps.Add(field, "a mount needs one origin; give either volume (from the settings) or source (a host path)")
		} else if mount.Source != "" {
			CheckPath(ps, document.Child(field, "source"), mount.Source)
		}
		CheckPath(ps, document.Child(field, "target"), mount.Target)
	}
}

func checkStage(ps *document.Problems, stage *events.Stage) {
	if stage.Command.IsZero() && stage.Image == "" {
		ps.Add("stage", "there is nothing to run; give a command or an image")
	}
	if wantsGPU(stage.Resources) {
		ps.Add("stage.resources", "the stage runs on CPUs only; remove gpu and min_vram")
	}
	checkImage(ps, "stage.image", stage.Image)
	checkCommand(ps, "stage.command", stage.Command)
	checkEnv(ps, "stage.env", stage.Env)
}

func checkGang(ps *document.Problems, job *events.JobSpec) {
	runnable := !job.Command.IsZero() || job.Image != ""
	checkNodes(ps, "nodes", job.Nodes)
	checkResources(ps, "resources", job.Resources)
	checkReducers(ps, job)
	if len(job.Pools) == 0 {
		if !runnable {
			ps.Add("", "there is nothing to run; give a command (on the command line, after --) or an image")
		}
		return
	}
	if job.Nodes != nil {
		ps.Add("nodes", "pools replaces nodes; give each pool its own")
	}
	if !isZero(job.Resources) {
		ps.Add("resources", "pools replaces resources; give each pool its own")
	}
	names := map[string]bool{}
	if hasReducers(job) {
		names[string(events.Reducer)] = true
	}
	if pools := len(job.Pools) + len(names); pools > maxPools {
		ps.Add("pools", "%d pools are too many; give at most %d, counting reducers", pools, maxPools)
	}
	hasWorkers, rolesKnown := false, true
	for i, pool := range job.Pools {
		field := document.Element("pools", i)
		name, role := poolIdentity(pool)
		hasWorkers = hasWorkers || role == events.Worker
		if !slices.Contains([]events.Role{events.Worker, events.Reducer, events.Evaluator}, role) {
			ps.Add(document.Child(field, "role"), "%q is not known; write worker, reducer or evaluator (the chief is the first worker)", role)
			rolesKnown = false
		} else if !ValidNodeName(name) {
			ps.Add(document.Child(field, "name"), "%q cannot name a pool; use letters, digits, ., _ and -", name)
		} else if names[name] {
			ps.Add(document.Child(field, "name"), "two pools are called %s; give each a name of its own", name)
		}
		names[name] = true
		if !runnable && pool.Command.IsZero() && pool.Image == "" {
			ps.Add(field, "there is nothing to run; give the pool or the job a command or an image")
		}
		checkNodes(ps, document.Child(field, "nodes"), pool.Nodes)
		checkResources(ps, document.Child(field, "resources"), pool.Resources)
		checkImage(ps, document.Child(field, "image"), pool.Image)
		checkCommand(ps, document.Child(field, "command"), pool.Command)
		checkEnv(ps, document.Child(field, "env"), pool.Env)
	}
	if !hasWorkers && rolesKnown {
		ps.Add("pools", "no pool has the role worker; add one")
	}
}

func checkNodes(ps *document.Problems, field string, nodes *int) {
	if nodes != nil && *nodes < 1 {
		ps.Add(field, "%d is too few; give 1 or more", *nodes)
	}
}

func checkReducers(ps *document.Problems, job *events.JobSpec) {
	reducers := job.Reducers
	described := !reducers.Command.IsZero() || reducers.Image != "" || !isZero(reducers.Resources)
	if reducers.Count < 0 || (reducers.Count == 0 && described) {
		ps.Add("reducers.count", "reducers need a count; give 1 or more, or remove them")
	}
	checkResources(ps, "reducers.resources", reducers.Resources)
	checkImage(ps, "reducers.image", reducers.Image)
	checkCommand(ps, "reducers.command", reducers.Command)
}

// ValidNodeName reports whether a node or a pool may have this name.
func ValidNodeName(name string) bool {
	return name != "" && len(name) <= MaxNameBytes && isAlphanumeric(rune(name[0])) &&
		!strings.ContainsFunc(name, func(r rune) bool { return !isAlphanumeric(r) && !strings.ContainsRune("._-", r) })
}
