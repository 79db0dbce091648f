#!/usr/bin/env bash
# Submits a job with curl, in the CloudEvents binary mode, and follows it to its end.
#
#   eval "$(berth env)"
#   examples/clients/curl.sh
set -euo pipefail

call() {
  curl --silent --show-error --fail-with-body --no-buffer ${BERTH_HTTP_CA:+--cacert "$BERTH_HTTP_CA"} \
    --header "Authorization: Bearer $BERTH_TOKEN" "$@"
}

# A job's name means your newest job of that name, so this needs nothing from the verdict.
name=hello-curl-$$
call "$BERTH_HTTP_URL/v1/events" --header 'Content-Type: application/json' \
  --header 'ce-specversion: 1.0' --header 'ce-type: berth.job.submit.v1' \
  --header 'ce-source: examples/curl' --header "ce-id: $name-$(date +%s)" \
  --data '{"name": "'$name'", "command": "echo \"hello from $BERTH_GPU_IDS\"", "resources": {"gpu": 1}}' >&2

# The stream has the job's facts from its first, and ends after its last.
call "$BERTH_HTTP_URL/v1/events?job=$name" | grep --line-buffered -o 'berth\.[a-z]*\.[a-z]*\.v1'

state=$(call "$BERTH_HTTP_URL/v1/jobs/$name" | grep -o '"state":"[a-z]*","exit_code"' | cut -d '"' -f 4)
echo "job $name $state"
[[ $state == succeeded ]]
