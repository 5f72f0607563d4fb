"""A handle on one job."""

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from . import downloads
from .connection import Connection, log, through_outages
from .errors import JobCancelled, JobFailed
from .log_lines import lines_of
from .log_records import read_records
from .results import ResultKind
from .status import JobState, JobStatus

# Polling starts fast, so that a short job is not waited for much too long.
FIRST_POLL_SECONDS = 0.1
LONGEST_POLL_SECONDS = 1.0


class Job:
    """A job on the server. `regatta.run`, `regatta.submit` and `regatta.job` return one."""

    def __init__(self, connection: Connection, document: dict[str, Any], *, is_member: bool = False) -> None:
        self.id: str = document["id"]
        self.name: str = document["name"]
        self._connection = connection
        self._owner: str = document["owner"]
        self._array: dict[str, Any] | None = document.get("array")
        # An array's id means its first job, which is a trap unless the caller has asked for the members.
        self._may_be_mistaken_for_array = self._array is not None and self._array["id"] == self.id and not is_member

    def __repr__(self) -> str:
        return f"<regatta.Job {self.id}>"

    def status(self) -> JobStatus:
        """Asks the server how the job is doing."""
        return JobStatus.from_json(self._connection.get(f"jobs/{self.id}"))

    @property
    def state(self) -> JobState:
        """Asks the server for the job's state."""
        return self.status().state

    def members(self) -> list["Job"]:
        """Returns all jobs of this job's array, by index. A job outside an array is its only member."""
        if self._array is None:
            return [self]
        in_set = self._connection.items("jobs", {"owner": self._owner, "jobSet": self._array["jobSet"]})
        members = [job for job in in_set if job.get("array") and job["array"]["id"] == self._array["id"]]
        members.sort(key=lambda job: job["array"]["index"])
        return [Job(self._connection, job, is_member=True) for job in members]

    def wait(self, timeout: float | None = None) -> "Job":
        """Waits until the job has succeeded, even while the server is away, and returns it.

        Raises `JobFailed` if it ends in another way. After `timeout` seconds this raises `TimeoutError`, and the job
        goes on.
        """
        self._warn_of_array("wait")
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        pause = FIRST_POLL_SECONDS
        while not (status := through_outages(self.status, deadline)).state.has_ended:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"job {self.id} is still {status.state}: {status.reason.message}")
            time.sleep(min(pause, left))
            pause = min(2 * pause, LONGEST_POLL_SECONDS)
        raise_unless_succeeded(status)
        return self

    def cancel(self) -> None:
        """Asks the server to stop the job, and does not wait for that. A job that has ended stays as it is."""
        self._warn_of_array("cancel")
        self._connection.post(f"jobs/{self.id}/cancel")

    def logs(
        self,
        *,
        follow: bool = False,
        tail: int | None = None,
        task: str | None = None,
        run: int | Literal["all"] | None = None,
    ) -> Iterator[str]:
        """Yields the lines of the log, each with its line break.

        With `follow`, this goes on until the job has ended, even while the server is away. The default `run` is the
        latest, and with `follow` also those after it.
        """
        query = {"follow": follow, "tail": tail, "task": task, "run": run}
        return lines_of(read_records(self._connection, self.id, query))

    def download(self, folder: str | os.PathLike[str] = ".", *paths: str) -> list[Path]:
        """Puts the job's outputs into the folder, or only those at and below `paths`. Returns the files."""
        return downloads.download(self._connection, self.status(), ResultKind.OUTPUT, Path(folder), paths)

    def download_checkpoints(self, folder: str | os.PathLike[str] = ".", *paths: str) -> list[Path]:
        """Does for the job's checkpoints what `download` does for its outputs."""
        return downloads.download(self._connection, self.status(), ResultKind.CHECKPOINT, Path(folder), paths)

    def _warn_of_array(self, method: str) -> None:
        if self._may_be_mistaken_for_array:
            log.warning("%s() covers only the first job of array %s; members() gives all of them", method, self.id)


def raise_unless_succeeded(status: JobStatus) -> None:
    if status.state is JobState.CANCELLED:
        raise JobCancelled(status)
    if status.state is not JobState.SUCCEEDED:
        raise JobFailed(status)
