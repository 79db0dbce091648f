package polling

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/internal/backend"
)

// workerPort is every task's port, since each has a machine's network to itself.
// For workers it is MASTER_PORT, and ownPort is their BERTH_PORT.
const workerPort, ownPort = 29400, 29401

// Discovered lists the variables that only a running task can know, and that a prelude sets.
// The first three are for workers.
func Discovered() []string {
	return []string{"NODE_RANK", "MASTER_ADDR", "PET_LOCAL_ADDR", "BERTH_NODE_ADDRS", "BERTH_REDUCER_ADDRS"}
}

// Environment returns a task's variables as NAME=VALUE, each once, without its secrets and
// without those of Discovered, unless the job sets one. All the tasks of a pool have the same.
func Environment(attempt *backend.Attempt, task int) (env []string) {
	gang := attempt.Gang
	gang.Ports = slices.Repeat([]int{workerPort}, len(gang.Tasks))
	seen := map[string]bool{"BERTH_NODE": true, "PET_NODE_RANK": true, "PET_MASTER_ADDR": true}
	for _, name := range Discovered() {
		seen[name] = true
	}
	// Entry sets all but the first, since Vertex AI has no room for more variables.
	for _, name := range []string{
		"PET_LOCAL_ADDR", "JAX_COORDINATOR_ADDRESS", "PL_TRAINER_NUM_NODES", "LT_NUM_NODES",
		"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
	} {
		_, chosen := attempt.Spec.Env[name]
		seen[name] = !chosen && attempt.Pool(task).Env[name] == ""
	}
	all := slices.Concat([]string{"PYTHONUNBUFFERED=1"}, attempt.Threads(task), gang.Environment(task))
	if gang.Tasks[task].Rank != nil {
		all = append(all, fmt.Sprint("BERTH_PORT=", ownPort))
	}
	for _, entry := range slices.Backward(all) {
		name, _, _ := strings.Cut(entry, "=")
		if !seen[name] && entry != "TRACEPARENT=" && entry != "BERTH_REDUCER_PORTS=" {
			seen[name] = true
			env = append(env, entry)
		}
	}
	slices.Reverse(env)
	return env
}

// entryScript runs the command, enforces its time limit and grace period, and prints an exit line, since
// neither cloud reports each task's exit code. It prints that on both streams, so that it is the last line
// whichever is collected later. A first line shows that a silent task has run. A shell that dies of SIGTERM may
// have children that are still saving their work, so the grace period covers those too. The script's variables
// are prefixed so that they cannot clash with the job's, and Literal leaves it unchanged.
const entryScript = backend.StopScript + backend.StartScript + `
[ "$(ulimit -n)" != 1024 ] || ulimit -Sn "$(ulimit -Hn)"
[ -z "${NODE_RANK-}" ] || export PET_NODE_RANK="$NODE_RANK" PET_MASTER_ADDR="$MASTER_ADDR"
[ -z "${NODE_RANK-}" ] || export JAX_COORDINATOR_ADDRESS="${JAX_COORDINATOR_ADDRESS-$MASTER_ADDR:$MASTER_PORT}"
[ "${NNODES-1}" = 1 ] ||
  export PL_TRAINER_NUM_NODES="${PL_TRAINER_NUM_NODES-$NNODES}" LT_NUM_NODES="${LT_NUM_NODES-$NNODES}"
export BERTH_SCRATCH="${BERTH_SCRATCH:-${TMPDIR:-/tmp}/berth-$BERTH_JOB_ID-$BERTH_ATTEMPT-${$}}"
mkdir -p "$BERTH_SCRATCH" 2>/dev/null
berth_mark=$1 berth_limit=$2 berth_grace=$3 berth_how=exited
[ "$berth_limit" = 0 ] || ! berth_now=$(date +%s 2>/dev/null) || export BERTH_DEADLINE=$((berth_now + berth_limit))
[ -z "${berth_early-}" ] || berth_limit=0
[ -z "$4" ] || cd "$4" || { echo "$berth_mark exited 1" >&2; exit 1; }
shift 4
if [ "$1" = script ]; then set -- "$(command -v bash || echo sh)" -c "$2"; else shift; fi
stop() {
  berth_how=$1; trap '' TERM USR1
  { sleep "$berth_grace"; kill -KILL $berth_task; } >/dev/null 2>&1 &
  killer=$!
  berth_term $berth_task $killer || kill -TERM 0
}
lingers() {
  for stat in /proc/[0-9]*/stat; do
    read -r line <$stat && set -- ${line%% *} ${line##*) } || continue
    [ $2 = Z ] || [ $4 != ${$} ] || [ $1 = ${$} ] || [ $1 = $killer ] || [ $3 = $killer ] || return 0
  done
  return 1
}
trap berth_how=stopped TERM
echo "$berth_mark started 0"
berth_fifo=$BERTH_SCRATCH/.ended-${NODE_RANK-}-${HOSTNAME-}
exec 3</dev/null
berth_start "$@"
berth_waiter=$!
trap 'stop stopped' TERM
trap 'stop timeout' USR1
[ $berth_how = exited ] || stop stopped
[ "$berth_limit" = 0 ] || { sleep "$berth_limit" && kill -USR1 ${$}; } >/dev/null 2>&1 &
{
  wait $berth_waiter
  code=$?
  trap '' TERM USR1
  if [ $berth_how != exited ]; then
    wait $berth_waiter; last=$?; [ $last = 127 ] || code=$last
    while lingers && kill -0 $killer; do sleep 0.1 || sleep 1; done
  fi
} 2>/dev/null
echo "$berth_mark $berth_how $code"
echo "$berth_mark $berth_how $code" >&2
[ $berth_how = exited ] || code=143
exit $code`

// StartsEarly is a line for the prelude of a task that may start long before the rest of its gang. The script
// cannot tell when those have, so it leaves the time limit to the runner.
const StartsEarly = "berth_early=yes"

const exportProcessRank = `
export RANK="${RANK-$NODE_RANK}" WORLD_SIZE="${WORLD_SIZE-$NNODES}"
export LOCAL_RANK="${LOCAL_RANK-0}" LOCAL_WORLD_SIZE="${LOCAL_WORLD_SIZE-1}"`

// Entry returns the command of a task's container. The prelude is shell that exports the
// variables of Discovered; users' text is only ever an argument. It is nil if the pool has no
// command, since an image's own cannot be wrapped.
func Entry(attempt *backend.Attempt, task int, prelude string) []string {
	command := attempt.Command(task)
	job := attempt.Spec
	if command.IsZero() {
		return nil
	}
	if attempt.HasProcessRank(task) {
		prelude += exportProcessRank
	}
	entry := []string{
		"sh", "-c", prelude + "\n" + entryScript, "berth",
		markOf(attempt), Seconds(time.Duration(job.Time)), Seconds(time.Duration(*job.Grace)), job.Workdir,
	}
	if command.Script != "" {
		return append(entry, "script", command.Script)
	}
	return slices.Concat(entry, []string{"arguments"}, command.Args)
}

// Literal escapes a word of a command or the value of a variable, because the clouds run on Kubernetes, which
// expands $(NAME) and $$ there. Text with neither is unchanged.
func Literal(text string) string {
	expands := strings.Contains(text, "$$")
	for _, rest := range strings.Split(text, "$(")[1:] {
		end := strings.IndexAny(rest, "() ")
		expands = expands || (end >= 0 && rest[end] == ')')
	}
	if !expands {
		return text
	}
	return strings.ReplaceAll(text, "$", "$$")
}

// markOf returns the start of an attempt's exit lines. No other job prints it by chance.
func markOf(attempt *backend.Attempt) string {
	return fmt.Sprintf("berth-end-%.4x", sha256.Sum256(fmt.Appendf(nil, "%s %d", attempt.Job, attempt.Attempt)))
}

// Seconds writes a length in whole seconds, rounded up.
func Seconds(length time.Duration) string {
	return fmt.Sprint(int64((length + time.Second - 1) / time.Second))
}
