"""Reads a job's log as records, across broken connections and restarts of the server."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from .connection import Connection, through_outages, with_retries
from .errors import Error, Unreachable

EVENT_STREAM = "text/event-stream"
PAUSE_SECONDS = 0.5
# A followed answer without a record was merely idle if it lasted this long. Otherwise it broke.
IDLE_AFTER_SECONDS = 2
MOST_BREAKS = 7


@dataclass(frozen=True)
class _Event:
    cursor: str
    record: dict[str, Any] | None
    """A heartbeat has none."""


def read_records(connection: Connection, job_id: str, query: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each event bears a cursor, so a new request goes on exactly where the last one stopped."""
    is_following = query["follow"]
    cursor = None
    breaks = 0
    while True:
        open_once = partial(connection.open, f"jobs/{job_id}/logs", {**query, "cursor": cursor}, EVENT_STREAM)
        response = through_outages(partial(with_retries, open_once)) if is_following else with_retries(open_once)
        opened_at = time.monotonic()
        breaks += 1
        with closing(response), suppress(Unreachable):
            # Without this check, a proxy's login page would read as an empty log.
            if not response.headers.get("Content-Type", "").startswith(EVENT_STREAM):
                raise Error(f"{connection.login.url} did not answer with a log, as Regatta does")
            for event in _events(connection.chunks(response)):
                cursor = event.cursor
                if event.record:
                    breaks = 0
                    yield event.record
                    if event.record["type"] == "end":
                        return
            if not is_following:
                return
        if is_following and time.monotonic() - opened_at >= IDLE_AFTER_SECONDS:
            breaks = 0
        if breaks == MOST_BREAKS:
            raise Error(f"the log of job {job_id} broke off {breaks} times at the same place; the job is not affected")
        time.sleep(PAUSE_SECONDS * (breaks + 1))


def _events(chunks: Iterable[bytes]) -> Iterator[_Event]:
    """Splits bytes and not text, since a record may hold characters that Python takes for line breaks."""
    unfinished = b""
    for chunk in chunks:
        *events, unfinished = (unfinished + chunk).split(b"\n\n")
        for event in events:
            fields = dict(line.split(b": ", 1) for line in event.splitlines())
            yield _Event(fields[b"id"].decode(), json.loads(fields.get(b"data", b"null")))
