"""HTTP calls to a gateway, which are repeated while berth is away."""

import json
import os
import ssl
import time
import uuid
from collections.abc import Mapping
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import HTTPErrorProcessor, HTTPSHandler, Request, build_opener

from .errors import BerthError, Refused, Unreachable

# A gateway answers, or says that it is alive, every few seconds.
SILENCE_SECONDS = 30
RETRY_SECONDS = 0.25
TRY_AGAIN = (429, 502, 503, 504)
# The command line's sources, so that a key means the same job to both.
KEYED_SOURCE = "berth-client"
UNKEYED_SOURCE = "berth-client/unkeyed"


class KeepEveryAnswer(HTTPErrorProcessor):
    """Follows no redirect, which would take the token along."""

    def http_response(self, request: Request, response: HTTPResponse) -> HTTPResponse:
        return response

    https_response = http_response


def stored_login() -> dict[str, str]:
    """Returns what berth up or berth login has left in BERTH_HOME."""
    path = Path(os.environ.get("BERTH_HOME") or Path.home() / ".berth") / "client.json"
    try:
        login: dict[str, str] = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as cause:
        raise BerthError(f"{path} is damaged: {cause}") from None
    return login


def refusal_in(status: int, body: bytes) -> Refused:
    """Reads the answer to a query, or the verdict on a request."""
    try:
        answer = json.loads(body)
        reason = (answer.get("error") or answer["data"])["reason"]
        return Refused(reason["code"], reason["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return Refused("", f"the server answers {status}: {body[:200]!r}")


class Connection:
    def __init__(self, url: str | None, token: str | None, ca: str | None, patience: float) -> None:
        if url is None:  # the stored token goes only to the stored address
            login = stored_login()
            url = os.environ.get("BERTH_HTTP_URL") or login.get("http_url")
            token = token or os.environ.get("BERTH_TOKEN") or login.get("token")
            ca = ca or os.environ.get("BERTH_HTTP_CA") or login.get("http_ca")
        if not url or not token:
            raise BerthError("no stack is known; run berth login, or give url and token, which berth env prints")
        self.url = url.rstrip("/")
        self.patience = patience
        self._token = token
        self._opener = build_opener(HTTPSHandler(context=ssl.create_default_context(cafile=ca)), KeepEveryAnswer)

    def open(self, method: str, path: str, query: Mapping[str, Any], body: bytes | None = None) -> HTTPResponse:
        """Makes one try. It raises Unreachable where another may succeed."""
        given = {name: value for name, value in query.items() if value is not None}
        request = Request(f"{self.url}{path}?{urlencode(given, doseq=True)}", body, method=method)
        request.add_header("Authorization", "Bearer " + self._token)
        try:
            response: HTTPResponse = self._opener.open(request, timeout=SILENCE_SECONDS)
            if response.status < 300:
                return response
            with response:
                refusal = refusal_in(response.status, response.read())
        except (OSError, HTTPException) as cause:
            if isinstance(cause, URLError) and isinstance(cause.reason, ssl.SSLCertVerificationError):
                raise BerthError(f"{self.url} is not trusted; give ca or BERTH_HTTP_CA: {cause.reason}") from None
            raise Unreachable(f"{self.url} does not answer: {cause}") from None
        if response.status in TRY_AGAIN and refusal.code != "queue_limit":
            raise Unreachable(refusal.message)
        raise refusal

    def call(self, method: str, path: str, query: Mapping[str, Any], body: bytes | None = None) -> bytes:
        """Tries until there is a whole answer. Every call of berth's API is safe to repeat."""
        deadline = time.monotonic() + self.patience
        while True:
            try:
                with self.open(method, path, query, body) as response:
                    return response.read()
            except (Unreachable, OSError, HTTPException) as cause:
                if time.monotonic() >= deadline:
                    raise Unreachable(str(cause)) from None
            time.sleep(RETRY_SECONDS)

    def get(self, path: str, **query: Any) -> Any:
        return json.loads(self.call("GET", path, query))

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        return json.loads(self.call("POST", path, {}, json.dumps(body).encode()))

    def request(self, event_type: str, data: Mapping[str, Any], key: str | None = None) -> dict[str, Any]:
        """Returns the data of the verdict. Each try has the same ID, so the request counts once."""
        event = {
            "specversion": "1.0",
            "type": event_type,
            "source": KEYED_SOURCE if key else UNKEYED_SOURCE,
            "id": key or str(uuid.uuid4()),
            "data": data,
        }
        if os.environ.get("TRACEPARENT"):
            event["traceparent"] = os.environ["TRACEPARENT"]
        verdict = self.call("POST", "/v1/events", {}, json.dumps(event, default=os.fspath).encode())
        result: dict[str, Any] = json.loads(verdict)["data"]
        return result
