"""Submits a job over HTTP and follows it to its end, with the standard library alone.

    eval "$(berth env)"
    python3 examples/clients/submit.py
"""

import json
import os
import ssl
import sys
import time
import uuid
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def call(path: str, event: dict[str, Any] | None = None) -> HTTPResponse:
    """Asks again while berth is away. That is safe: an event's source and id are its idempotency key."""
    request = Request(os.environ["BERTH_HTTP_URL"] + path, json.dumps(event).encode() if event else None)
    request.add_header("Authorization", "Bearer " + os.environ["BERTH_TOKEN"])
    request.add_header("Content-Type", "application/cloudevents+json")
    trusted = ssl.create_default_context(cafile=os.environ.get("BERTH_HTTP_CA"))
    while True:
        try:
            response: HTTPResponse = urlopen(request, timeout=30, context=trusted)
            return response
        except HTTPError as refusal:
            if refusal.code not in (429, 503):
                sys.exit(f"refused with {refusal.code}: {refusal.read().decode()}")
        except OSError as cause:
            print(f"berth does not answer ({cause}); trying again", file=sys.stderr)
        time.sleep(1)


def facts_of(job: str) -> Iterator[dict[str, Any]]:
    """Reads the job's server-sent events, and resumes without a gap if the stream breaks."""
    resume = ""
    while True:
        try:
            with call(f"/v1/events?job={job}{resume}") as stream:
                for line in stream:
                    if line.startswith(b"data: ") and line.endswith(b"\n"):
                        fact = json.loads(line.removeprefix(b"data: "))
                        resume = "&after=" + fact["logsequence"]
                        yield fact
        except (OSError, HTTPException) as cause:
            print(f"the stream broke ({cause}); resuming", file=sys.stderr)


def main() -> None:
    spec = {"name": "hello-python", "command": 'echo "hello from $BERTH_GPU_IDS"', "resources": {"gpu": 1}}
    event = {"specversion": "1.0", "type": "berth.job.submit.v1", "source": "examples/python", "id": str(uuid.uuid4()), "data": spec}
    with call("/v1/events", event) as verdict:
        job = json.load(verdict)["data"]["id"]
    for fact in facts_of(job):
        print(fact["type"])
        if fact["type"] == "berth.job.finished.v1":
            print("job", job, fact["data"]["state"])
            sys.exit(0 if fact["data"]["state"] == "succeeded" else 1)


if __name__ == "__main__":
    main()
