"""A `concurrent.futures.Executor` whose calls run as jobs."""

import concurrent.futures
import functools
import secrets
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from .calls import ARCHIVE_NAME, write_archive
from .code.snapshot import Snapshot
from .connection import connect, through_outages
from .errors import Error
from .fields import from_keywords, overlaid
from .futures import JobFuture
from .job_files import code_folder, project_defaults
from .jobs import Job
from .status import JobState
from .submitting import post_job
from .watcher import Watcher

P = ParamSpec("P")
T = TypeVar("T")

NOT_STARTED = (JobState.QUEUED, JobState.SUSPENDED, JobState.STARTING)


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. It takes the keywords of `regatta.run`, such as `image`, `code` and `gpu`.

    `python` is the interpreter in the image, which must have the minor version of this one. `parallelism` is the most
    jobs of one `map` that run at once. The folder of `code` is read once, at the first call.
    """

    def __init__(self, *, python: str = "python3", parallelism: int | None = None, **fields: Any) -> None:
        for name in ("command", "array", "manifest"):
            if name in fields:
                raise TypeError(f"an Executor makes the jobs for its calls itself, so it takes no `{name}`")
        self._fields = overlaid(project_defaults(), from_keywords(fields))
        folder = code_folder(self._fields)
        if folder is None and "code" in self._fields:
            raise ValueError("an Executor adds its calls to the code, so `code` must be a folder")
        self._folder = folder and folder.expanduser().resolve()
        self._fields.pop("array", None)
        self._fields["command"] = [python, ARCHIVE_NAME]
        self._fields["outputs"] = self._fields.get("outputs") or True
        self.job_set: str = str(self._fields.setdefault("jobSet", f"python-{secrets.token_hex(6)}"))
        self._parallelism = parallelism
        self._connection = connect()
        self._watcher = Watcher(self._connection, self.job_set)
        self._code: Snapshot | None = None
        self._is_shut_down = False
        # This is held through a whole submission, so that `shutdown` misses no job.
        self._lock = threading.Lock()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Submits one call as one job."""
        [future] = self._start(functools.partial(fn, **kwargs), [args])
        return future

    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], timeout: float | None = None, chunksize: int = 1
    ) -> Iterator[T]:
        """Submits all calls as one array, with `chunksize` calls in each job, and yields their results in order.

        If the results are abandoned, as after an exception or the timeout, jobs that have not started are cancelled.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls = list(zip(*iterables, strict=False))
        chunks = [calls[start : start + chunksize] for start in range(0, len(calls), chunksize)]
        # A lambda is pickled by value, so the job does not need this module for it.
        futures = self._start(lambda *chunk: [fn(*arguments) for arguments in chunk], chunks)
        return self._results_in_order(futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses further calls. `cancel_futures` cancels the jobs that have not started, and leaves those that run."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            self._cancel_unstarted(self._watcher.unsettled())
        if wait:
            concurrent.futures.wait(self._watcher.unsettled())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        """Waits for all jobs. Ctrl-C, whether in the block or during this wait, cancels them instead."""
        try:
            self.shutdown(wait=not isinstance(error, KeyboardInterrupt))
        finally:
            # The last go first, so that none of them starts in the place of one that has just been cancelled.
            for future in reversed(self._watcher.unsettled()):
                future.cancel()
        return False

    def _start(self, function: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[JobFuture[T]]:
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not calls:
                return []
            fields = {**self._fields, "code": self._send(function, calls)}
            if len(calls) > 1:
                fields["array"] = {"size": len(calls), "parallelism": self._parallelism}
            first = post_job(self._connection, fields)
            # Results are unpickled, so futures are made only for the jobs of this very submission.
            jobs = through_outages(Job(self._connection, first).members)
            if len(jobs) != len(calls):
                raise Error(f"some jobs of array {first['id']} were deleted as soon as they were submitted")
            futures = [JobFuture[T](job) for job in jobs]
            self._watcher.add(futures, first["owner"])
            return futures

    def _send(self, function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> str:
        """Sends the calls as one more file of the code, where they may be far larger than in a job's `files`."""
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch) / ARCHIVE_NAME
            write_archive(archive, function, calls, self._folder)
            code = self._code or (Snapshot.of_folder(self._connection, self._folder) if self._folder else Snapshot())
            snapshot_id = code.with_file(ARCHIVE_NAME, archive).send(self._connection)
        self._code = code
        return snapshot_id

    def _results_in_order(self, futures: list[JobFuture[list[T]]], deadline: float | None) -> Iterator[T]:
        # Each future is dropped once it is read, so that its result can be freed.
        unread = deque(futures)
        del futures
        try:
            while unread:
                yield from unread[0].result(None if deadline is None else deadline - time.monotonic())
                unread.popleft()
        finally:
            self._cancel_unstarted(unread)

    def _cancel_unstarted(self, futures: Iterable[JobFuture[Any]]) -> None:
        unsettled = [future for future in futures if not future.done()]
        states = self._watcher.states() if unsettled else {}
        for future in reversed(unsettled):
            if states.get(future.job.id) in NOT_STARTED:
                future.cancel()
