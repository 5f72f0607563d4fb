"""Sends requests to the server, and repeats those whose errors may pass."""

import functools
import json
import logging
import math
import os
import random
import ssl
import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

import httpx

from .errors import Error, FieldError, Refused, Unreachable
from .login import Login, find_login

T = TypeVar("T")

log = logging.getLogger("regatta")

# An answer counts as dead after a minute of silence, which is four missed heartbeats of a followed log.
TIMEOUT = httpx.Timeout(60, connect=10, pool=None)
TRIES = 5
FIRST_PAUSE_SECONDS = 0.2
# A request is repeated for this long while the server answers with `Retry-After`.
BUSY_PATIENCE_SECONDS = 60
OUTAGE_PAUSE_SECONDS = 0.5
LARGEST_PAGE = 1000


class _Busy(Unreachable):
    """The server has said when to come back."""

    retry_after_seconds = 1


class Connection:
    """One server's REST API. Paths are below /api/v1. Threads may share it."""

    def __init__(self, login: Login) -> None:
        self.login = login
        headers = {"Accept": "application/json"}
        if login.token:
            headers["Authorization"] = f"Bearer {login.token}"
        self._http = httpx.Client(
            base_url=f"{login.url}/api/v1",
            headers=headers,
            timeout=TIMEOUT,
            verify=_certificates(login),
            # A proxy from the environment could not reach this machine's own addresses.
            trust_env=httpx.URL(login.url).host not in ("127.0.0.1", "localhost", "::1"),
        )
        weakref.finalize(self, self._http.close)

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        return self._fetch(self._http.build_request("GET", path, params=_given(query or {})))

    def post(self, path: str, body: bytes = b"", idempotency_key: str | None = None) -> Any:
        """Every try has the same key, so that a lost answer makes nothing twice."""
        headers = {"Idempotency-Key": str(uuid.uuid4()) if idempotency_key is None else idempotency_key}
        return self._fetch(self._http.build_request("POST", path, content=body, headers=headers))

    def items(self, path: str, query: Mapping[str, Any]) -> Iterator[Any]:
        """Reads a list page by page."""
        cursor = None
        while True:
            page = self.get(path, {**query, "limit": LARGEST_PAGE, "cursor": cursor})
            yield from page["items"]
            cursor = page.get("nextCursor")
            if cursor is None:
                return

    def open(self, path: str, query: Mapping[str, Any], accept: str = "*/*") -> httpx.Response:
        """Begins a long answer for `chunks` to read. It makes one try, since only the caller knows where to go on."""
        return self._send(self._http.build_request("GET", path, params=_given(query), headers={"Accept": accept}))

    def chunks(self, response: httpx.Response, chunk_bytes: int | None = None) -> Iterator[bytes]:
        with closing(response):
            try:
                yield from response.iter_bytes(chunk_bytes)
            except httpx.RequestError as error:
                raise self._transport_error(error) from error

    def _fetch(self, request: httpx.Request) -> Any:
        body = with_retries(lambda: self._read(self._send(request)))
        try:
            return json.loads(body) if body else None
        except ValueError as error:
            raise Error(f"{self.login.url} did not answer as Regatta does") from error

    def _send(self, request: httpx.Request) -> httpx.Response:
        """Returns a successful answer whose body has yet to be read."""
        try:
            response = self._http.send(request, stream=True)
        except httpx.RequestError as error:
            raise self._transport_error(error) from error
        if not response.is_success:
            self._read(response)
            raise self._answer_error(response)
        return response

    def _read(self, response: httpx.Response) -> bytes:
        with closing(response):
            try:
                return response.read()
            except httpx.RequestError as error:
                raise self._transport_error(error) from error

    def _transport_error(self, error: httpx.RequestError) -> Error:
        message = f"cannot reach {self.login.url}: {str(error) or type(error).__name__}"
        if isinstance(error, httpx.LocalProtocolError):
            return Error(f"the request cannot be sent: {error}")
        if "CERTIFICATE_VERIFY_FAILED" in message:
            return Error(f"{message} (REGATTA_CA_FILE names the certificates to trust)")
        return Unreachable(f"{message} (`regatta login URL` chooses a server, and `regatta dev` starts one)")

    def _answer_error(self, response: httpx.Response) -> Error:
        is_problem = response.headers.get("Content-Type") == "application/problem+json"
        problem = response.json() if is_problem else {}
        message = problem.get("detail", f"{self.login.url} answered {response.status_code} {response.reason_phrase}")
        if response.status_code in (429, 502, 503, 504):
            retry_after = response.headers.get("Retry-After", "")
            if not retry_after.isdecimal():
                return Unreachable(message)
            busy = _Busy(message)
            busy.retry_after_seconds = max(1, int(retry_after))
            return busy
        if response.has_redirect_location:
            return Error(f"{message}, and points to {response.headers['Location']}; check REGATTA_URL")
        if "code" not in problem:
            return Error(f"{message}, and not as Regatta does")
        errors = [FieldError(error["field"], error["message"]) for error in problem.get("errors", [])]
        return Refused(response.status_code, problem["code"], message, errors)


def connect() -> Connection:
    """Returns the connection for the present login."""
    return _shared_connection(find_login(), os.getpid())


@functools.lru_cache(maxsize=8)
def _shared_connection(login: Login, _process: int) -> Connection:
    """The process is part of the cache's key, since a forked child must not use its parent's sockets."""
    return Connection(login)


def with_retries(attempt: Callable[[], T]) -> T:
    """Makes a few tries, or more while a busy server asks for them."""
    began = time.monotonic()
    tries = 0
    while True:
        tries += 1
        try:
            return attempt()
        except _Busy as error:
            # The jitter keeps clients that were turned away together from coming back together.
            pause = error.retry_after_seconds * random.uniform(1, 1.5)
            if time.monotonic() - began + pause > BUSY_PATIENCE_SECONDS:
                raise
        except Unreachable:
            if tries >= TRIES:
                raise
            pause = FIRST_PAUSE_SECONDS * 2 ** (tries - 1)
        time.sleep(pause)


def through_outages(attempt: Callable[[], T], deadline: float = math.inf) -> T:
    """Tries until the server is back, or until `time.monotonic()` passes the deadline."""
    is_reported = False
    while True:
        try:
            return attempt()
        except Unreachable as error:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the time ran out: {error}") from error
            if not is_reported:
                log.warning("%s; trying again", error)
                is_reported = True
        time.sleep(OUTAGE_PAUSE_SECONDS)


def _given(query: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}


def _certificates(login: Login) -> ssl.SSLContext:
    if login.url.startswith("http:") and not login.ca_file:
        # Loading the system's certificates takes time, and this context trusts none.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=login.ca_file)
    except OSError as error:
        raise Error(f"REGATTA_CA_FILE: cannot read {login.ca_file}: {error}") from error
