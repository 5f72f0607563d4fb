"""Settles the futures of one executor as their jobs end."""

import threading
import time
from concurrent.futures import InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from .calls import read_outcome
from .connection import LARGEST_PAGE, Connection, through_outages
from .futures import JobFuture
from .jobs import FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS
from .status import JobState

UNENDED_STATES = ",".join(state.value for state in JobState if not state.has_ended)


class Watcher:
    """Asks about all jobs of a job set at once, in a thread that lives only while a future is not done."""

    def __init__(self, connection: Connection, job_set: str) -> None:
        self._connection = connection
        self._job_set = job_set
        self._lock = threading.Lock()
        self._owner: str | None = None
        self._futures: list[JobFuture[Any]] = []
        self._is_watching = False

    def add(self, futures: list[JobFuture[Any]], owner: str) -> None:
        with self._lock:
            self._owner = owner
            self._futures += futures
            if not self._is_watching:
                threading.Thread(target=self._watch, name="regatta-watcher", daemon=True).start()
                self._is_watching = True

    def unsettled(self) -> list[JobFuture[Any]]:
        with self._lock:
            return [future for future in self._futures if not future.done()]

    def states(self) -> dict[str, JobState]:
        """Returns the states of the set's jobs that have not ended, by their ids."""
        query = {"owner": self._owner, "jobSet": self._job_set, "state": UNENDED_STATES}
        return {job["id"]: JobState(job["state"]) for job in self._connection.items("jobs", query)}

    def _watch(self) -> None:
        pause = FIRST_POLL_SECONDS
        while futures := self._next_round():
            try:
                states = through_outages(self.states)
            except Exception as error:
                # Nobody else would hear of it, and the futures would be waited for in vain.
                for future in futures:
                    _fail(future, error)
                continue
            for future in futures:
                if future.job.id in states:
                    future.last_seen_state = states[future.job.id]
                elif not future.done():
                    self._settle(future)
            # A list of many pages is asked for less often.
            time.sleep(pause * (1 + len(states) // LARGEST_PAGE))
            pause = min(2 * pause, LONGEST_POLL_SECONDS)

    def _next_round(self) -> list[JobFuture[Any]]:
        with self._lock:
            self._futures = [future for future in self._futures if not future.done()]
            self._is_watching = bool(self._futures)
            return list(self._futures)

    def _settle(self, future: JobFuture[Any]) -> None:
        try:
            status = through_outages(future.job.status)
            if not status.state.has_ended:
                return
            value = through_outages(partial(read_outcome, self._connection, status)).unpack()
        except BaseException as error:
            # Unpickling imports modules, and one that calls `sys.exit` must not end this thread.
            _fail(future, error)
        else:
            # The future may have been cancelled meanwhile.
            with suppress(InvalidStateError):
                future.set_result(value)


def _fail(future: JobFuture[Any], error: BaseException) -> None:
    with suppress(InvalidStateError):
        future.set_exception(error)
