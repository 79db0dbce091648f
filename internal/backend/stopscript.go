package backend

// StopScript defines shell functions that stop a task as signals.Stop does on a host, for a container
// that no agent watches. berth_term TASK TIMER sends SIGTERM to the outermost programs that handle it,
// and to the other processes once those or the process TIMER have ended. It sends nothing and fails if
// there is no such program, or no way to tell. Its variables are prefixed so that they cannot clash with the job's.
//
// In the mask of caught signals, 0x4000 is SIGTERM, and 0x2000000 is SIGVTALRM, which shows that bash
// catches it only for a trap on EXIT.
const StopScript = `berth_alive() { read -r berth_line </proc/$1/stat && set -- ${berth_line##*) } && [ $1 != Z ]; }
berth_walk() {
  berth_caught=0
  while read -r berth_key berth_value; do
    [ "$berth_key" != SigCgt: ] || berth_caught=0x${berth_value#????????}
  done </proc/$1/status
  set -- $1 "$berth_programs" $((berth_caught & 0x2004000)) program
  berth_line=$(tr '\0' ' ' </proc/$1/cmdline) || return
  berth_name=${berth_line%% *} berth_line=${berth_line#* }
  case ${berth_name##*/}:${berth_line%% *} in
    sh:*|bash:*|dash:*|ash:*|ksh:*|zsh:*) set -- $1 "$2" $3 shell;;
    python*:*/torchrun) ;;
    *) [ $(($3 & 0x4000)) = 0 ] || {
      berth_programs="$berth_programs $1" berth_spared="$berth_spared $(cat /proc/$1/task/*/children)"
      return
    };;
  esac
  for berth_child in $(cat /proc/$1/task/*/children); do berth_walk $berth_child; done
  if [ $4 != shell ] || [ "$2" = "$berth_programs" ]; then berth_spared="$berth_spared $1"
  elif [ $3 = 16384 ]; then berth_traps="$berth_traps $1"
  else berth_spared="$berth_spared $1"; kill -STOP $1; fi
}
berth_term() {
  berth_programs= berth_traps= berth_spared=
  berth_walk $1
  [ "$berth_programs" ] || return 1
  kill -TERM $berth_traps $berth_programs
  kill -CONT $berth_programs
  for berth_pid in $berth_programs; do
    while berth_alive $berth_pid && berth_alive $2; do sleep 0.1 || sleep 1; done
  done
  [ "$berth_traps" ] || berth_spared=0
  kill -TERM $berth_spared; kill -CONT $berth_spared
  return 0
} 2>/dev/null
`
