#!/usr/bin/env bash
# Submits a job with the nats CLI, and follows it to its end.
#
#   eval "$(berth env)"
#   examples/clients/nats.sh
set -euo pipefail

ask() { nats request --raw --no-templates --timeout 10s "$@"; }

name=hello-nats-$$
verdict=$(ask "berth.request.$BERTH_TEAM.$BERTH_USER" '{
  "specversion": "1.0", "type": "berth.job.submit.v1", "source": "examples/nats", "id": "'"$name-$(date +%s)"'",
  "data": {"name": "'$name'", "command": "echo \"hello from $BERTH_GPU_IDS\"", "resources": {"gpu": 1}}
}')
[[ $verdict == *'"berth.job.accepted.v1"'* ]] || { echo "refused: $verdict" >&2; exit 1; }

# `nats sub 'berth.event.>'` shows facts as they come, but misses what came before it. The query misses nothing.
state=queued
until [[ $state =~ succeeded|failed|cancelled ]]; do
  state=$(ask "berth.query.$BERTH_TEAM.$BERTH_USER.job" '{"job": "'$name'", "wait": true}' | grep -o '"state":"[a-z]*","exit_code"' | cut -d '"' -f 4)
  echo "job $name $state"
done
[[ $state == succeeded ]]
