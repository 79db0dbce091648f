# Starts a command several times, as torchrun does. Before this come the variables of command.go, and after
# it the pipeline. It runs in bash, dash and BusyBox, so that one mechanism serves every backend.
#
# The processes are the members of a pipeline, since a shell has those that it starts with & ignore SIGINT.
# Descriptors 3 and 5 are the task's output, and 4 takes exit codes to berth_watch.
exec 3>&1 5>&2 2>/dev/null
trap : INT

berth_first=0 berth_node=0 WORLD_SIZE=0
for berth_count in $berth_counts; do
  [ $berth_node != "$NODE_RANK" ] || berth_first=$WORLD_SIZE
  berth_node=$((berth_node + 1)) WORLD_SIZE=$((WORLD_SIZE + berth_count))
done
export WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK="$NODE_RANK"

# berth_run LOCAL_RANK COMMAND...
berth_run() {
  trap : INT
  export LOCAL_RANK=$1 RANK=$((berth_first + $1))
  shift
  [ -z "$berth_own_gpu" ] || export JAX_LOCAL_DEVICE_IDS="${JAX_LOCAL_DEVICE_IDS-$LOCAL_RANK}"
  [ $LOCAL_RANK = 0 ] || exec </dev/null
  (exec >&3 2>&5 3>&- 4>&- 5>&-; exec "$@")
  echo $RANK $? >&4
}

# Sets berth_parent, and fails for a process that has ended.
berth_look() { read -r berth_line <"/proc/$1/stat" && set -- ${berth_line##*) } && berth_parent=$2 && [ $1 != Z ]; }

# Sets berth_others to the descendants of this script, but for the caller.
berth_find() {
  read -r berth_self berth_line </proc/self/stat
  berth_others= berth_before=none
  while [ "$berth_others" != "$berth_before" ]; do
    berth_before=$berth_others
    for berth_pid in /proc/[0-9]*; do
      berth_pid=${berth_pid#/proc/}
      case " $berth_self $berth_others " in *" $berth_pid "*) continue ;; esac
      berth_look $berth_pid || continue
      case " $$ $berth_others " in *" $berth_parent "*) berth_others="$berth_others $berth_pid" ;; esac
    done
  done
}

berth_stop() {
  PATH=$PATH:/bin:/usr/bin
  berth_find
  kill -TERM $berth_others
  kill -CONT $berth_others
  while [ "$berth_others" ] && [ $berth_tenths -gt 0 ]; do
    if sleep 0.1; then berth_tenths=$((berth_tenths - 1)); else sleep 1; berth_tenths=$((berth_tenths - 10)); fi
    set -- $berth_others
    berth_others=
    for berth_pid; do ! berth_look $berth_pid || berth_others="$berth_others $berth_pid"; done
  done
  [ -z "$berth_others" ] || kill -KILL $berth_others
}

# Exits with the first failure's code. A process that is never heard of was killed along with its shell.
berth_watch() {
  trap '' INT
  berth_left=$LOCAL_WORLD_SIZE
  while read -r berth_rank berth_code; do
    berth_left=$((berth_left - 1))
    [ $berth_code != 0 ] || continue
    echo "berth: the process with RANK $berth_rank exited with code $berth_code" >&5
    [ $berth_left = 0 ] || berth_stop
    exit $berth_code
  done
  [ $berth_left = 0 ] || exit 137
}
