"""The log as a stream of facts, which resumes without a gap."""

import json
import time
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any

from .connection import RETRY_SECONDS, Connection
from .errors import Unreachable

JOB_HAS_ENDED = 204


def tail(connection: Connection, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Reads server-sent events. Each message ends with a blank line, and only then does its ID count."""
    ends_by_itself = not query["follow"] or query.get("until") is not None
    heard = time.monotonic()
    while True:
        try:
            with connection.open("GET", "/v1/events", query) as stream:
                if stream.status == JOB_HAS_ENDED:
                    return
                fields: dict[bytes, bytes] = {}
                # Unlike readline, read1 raises an error if the stream is cut short.
                rest = b""
                while chunk := stream.read1():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        if line:
                            name, _, fields[name] = line.partition(b": ")
                            continue
                        query["after"] = int(fields[b"id"])
                        if b"data" in fields:
                            yield json.loads(fields[b"data"])
                        fields = {}
                    heard = time.monotonic()
            if ends_by_itself:
                return
        except (Unreachable, OSError, HTTPException) as cause:
            if time.monotonic() - heard >= connection.patience:
                raise Unreachable(str(cause)) from None
            time.sleep(RETRY_SECONDS)
