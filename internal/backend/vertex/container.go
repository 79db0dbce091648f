package vertex

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend"
	"github.com/berth/berth/internal/backend/polling"
	"github.com/berth/berth/internal/jobspec"
	"github.com/berth/berth/pkg/events"
)

type (
	containerSpec struct {
		ImageURI string   `json:"imageUri"`
		Command  []string `json:"command,omitempty"`
		Env      []envVar `json:"env,omitempty"`
	}
	envVar struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	}
)

const defaultChiefWait = events.Duration(30 * time.Minute)

// containerOf returns the container that all the replicas of a task's pool share.
func containerOf(attempt *backend.Attempt, task int, m machineType) containerSpec {
	pool := attempt.Pool(task)
	container := containerSpec{ImageURI: pool.Image}
	env := slices.Concat(polling.Environment(attempt, task), attempt.Secrets)
	if pool.Role == events.Reducer && pool.Command.IsZero() { // a reduction server needs nothing of the job's
		env = nil
		for _, name := range slices.Sorted(maps.Keys(pool.Env)) {
			env = append(env, name+"="+pool.Env[name])
		}
	}
	prelude := preludeOf(attempt, task)
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case name == "BERTH_GPU_IDS":
		case value == "": // which Vertex AI takes for a missing field
			prelude = append(prelude, "export "+name+"=")
		default:
			container.Env = append(container.Env, envVar{name, polling.Literal(value)})
		}
	}
	command := polling.Entry(attempt, task, strings.Join(prelude, "\n"))
	if m.RDMA && command != nil {
		command = append(withRDMA(container.Env), command...)
	}
	for _, word := range command {
		container.Command = append(container.Command, polling.Literal(word))
	}
	return container
}

// rdmaScript is on the machines with RDMA, and sets NCCL's variables.
const rdmaScript = "/usr/local/gib/scripts/set_nccl_env.sh"

// withRDMA returns a prefix for a command that sources rdmaScript, in bash if the image has it, and then puts
// the job's own settings of NCCL back.
func withRDMA(env []envVar) []string {
	script := fmt.Sprintf(`if [ -r %s ]; then . %[1]s; else echo "berth: %[1]s is missing" >&2; fi`, rdmaScript)
	for _, own := range env {
		if strings.HasPrefix(own.Name, "NCCL_") {
			script = fmt.Sprintf("berth_%s=$%[1]s\n%s\nexport %[1]s=\"$berth_%[1]s\"", own.Name, script)
		}
	}
	return []string{"sh", "-c", `exec "$(command -v bash || echo sh)" -c "$0" berth "$@"`, script + "\nexec \"$@\""}
}

// readCluster sets berth_hosts to a pool's hosts, each after a comma, with nothing but the shell. All tasks
// have the same port in CLUSTER_SPEC, which becomes berth_port.
const readCluster = `set -f; berth_spec=
for berth_word in ${CLUSTER_SPEC-}; do berth_spec=$berth_spec$berth_word; done
berth_pool() {
  berth_hosts=
  case $berth_spec in *"\"workerpool$1\":["*) ;; *) return ;; esac
  berth_list=${berth_spec#*"\"workerpool$1\":["} IFS=,
  for berth_word in ${berth_list%%]*}; do berth_word=${berth_word#\"}; ` +
	`berth_hosts=$berth_hosts,${berth_word%%[:\"]*}; done
  unset IFS
}
berth_pool 2; export BERTH_REDUCER_ADDRS="${berth_hosts#,}"
berth_pool 0; berth_chief=${berth_hosts#,} berth_port=${berth_word##*:}; berth_port=${berth_port%\"}
berth_pool 1; set +f
berth_index=${berth_spec#*\"task\":\{}; berth_index=${berth_index#*\"index\":}; berth_index=${berth_index%%[!0-9]*}`

// usePorts takes ports that CLUSTER_SPEC names, since others may be closed between the machines. If it names
// only one, that is the chief's MASTER_PORT.
const usePorts = `berth_word=
case $berth_spec in *'"open_ports":['*) berth_word=${berth_spec#*'"open_ports":['} ;; esac
berth_word=${berth_word%%[!0-9]*}
[ -z "${MASTER_PORT-}" ] || export MASTER_PORT="${berth_word:-$berth_port}" PET_MASTER_PORT="${berth_word:-$berth_port}"
[ "${NODE_RANK-}:${MASTER_PORT-}" = "0:$berth_port" ] || export BERTH_PORT="$berth_port"
berth_list=${BERTH_REDUCER_PORTS:+$BERTH_REDUCER_PORTS,} berth_word=
while [ -n "$berth_list" ]; do berth_word=$berth_word,$berth_port berth_list=${berth_list#*,}; done
export BERTH_REDUCER_PORTS="${berth_word#,}"`

// findOwnHost is for the workers after the chief.
const findOwnHost = `berth_list=${berth_hosts#,} NODE_RANK=1
while [ $NODE_RANK -le $berth_index ]; do berth_list=${berth_list#*,} NODE_RANK=$((NODE_RANK+1)); done
export NODE_RANK PET_LOCAL_ADDR="${PET_LOCAL_ADDR:-${berth_list%%,*}}"`

// runOnce ends a container that Vertex AI has restarted after a failure. Such a container has a new file
// system, but the same /dev/shm. It prints nothing, so that the first container's exit line stays last. Only
// the tests' fake server, whose replicas share one /dev/shm, sets the folder.
const runOnce = `berth_word=${BERTH_RUN_ONCE_DIR:-/dev/shm}/berth-$BERTH_JOB_ID-$BERTH_ATTEMPT
[ ! -e "$berth_word" ] || exit 1
true 2>/dev/null >"$berth_word"`

func preludeOf(attempt *backend.Attempt, task int) []string {
	job := attempt.Spec
	pool := attempt.Pool(task)
	at := replicaOf(attempt.Tasks, task)
	lines := []string{runOnce, readCluster}
	if len(attempt.Tasks) == 1 {
		lines = []string{runOnce, `berth_chief=127.0.0.1 berth_hosts=; export BERTH_REDUCER_ADDRS=`}
	} else {
		lines = append(lines,
			orFail(`[ -n "$berth_chief" ] && [ -n "$berth_index" ]`, "CLUSTER_SPEC lacks the chief or the index"))
	}
	lines = append(lines, `export BERTH_NODE_ADDRS="$berth_chief$berth_hosts" BERTH_GPU_IDS=`)
	if pool.Role == events.Worker {
		own := `export NODE_RANK=0 PET_LOCAL_ADDR="${PET_LOCAL_ADDR:-$berth_chief}"`
		if at.pool == workersPool {
			own = findOwnHost
		}
		lines = append(lines, `export MASTER_ADDR="$berth_chief"`, own)
	}
	if len(attempt.Tasks) > 1 {
		// Vertex AI starts each task as soon as its own machine is ready.
		lines = append(lines, usePorts, polling.StartsEarly)
	}
	if len(attempt.Tasks[task].GPUs) > 0 {
		lines = append(lines,
			`BERTH_GPU_IDS=$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null | paste -s -d , -)`)
	}
	shm := pool.Resources.SHM
	if shm > 0 {
		enough := fmt.Sprintf(`df -Pk /dev/shm | { read -r _; read -r _ size _; [ "$size" -ge %d ]; }`, shm>>10)
		lines = append(lines,
			orFail(enough, fmt.Sprintf("Vertex AI has made /dev/shm smaller than %s; ask for less shm", shm)))
	}
	for i, mount := range job.Mounts {
		target := path.Clean(mount.Target)
		link := fmt.Sprintf(`mkdir -p %s && { [ ! -e %[2]s ] || rmdir %[2]s; } && ln -s /mnt/nfs/%s %[2]s`,
			jobspec.ShellQuote(path.Dir(target)), jobspec.ShellQuote(target), mountPoint(i))
		lines = append(lines, orFail(link, "the volume "+mount.Volume+" cannot be linked at "+target))
	}
	wait := chiefWait(attempt)
	if at.pool == chiefPool && wait > 0 {
		lines = append(lines,
			fmt.Sprintf(`trap '[ $? != 0 ] || { trap "exit 0" TERM; trap "" USR1; sleep %s & wait $!; }' EXIT`,
				polling.Seconds(wait)))
	}
	return lines
}

// chiefWait is how long the chief's container stays after a success, since Vertex AI then stops
// all the others. berth ends the job as soon as those have finished.
func chiefWait(attempt *backend.Attempt) time.Duration {
	awaited := slices.DeleteFunc(slices.Clone(attempt.Spec.Pools), func(pool events.Pool) bool {
		return pool.Role == events.Reducer
	})
	switch {
	case len(awaited) == 1 && awaited[0].Size() == 1:
		return 0
	case attempt.Spec.DoneWhen.ByChief():
		return time.Duration(*attempt.Spec.Grace)
	}
	return time.Duration(cmp.Or(attempt.Spec.Vertex.ChiefWait, defaultChiefWait))
}

func mountPoint(index int) string { return fmt.Sprint("berth", index) }

func orFail(condition, cause string) string {
	return fmt.Sprintf(`%s || { printf '%%s\n' %s >&2; exit 1; }`, condition, jobspec.ShellQuote("berth: "+cause))
}
