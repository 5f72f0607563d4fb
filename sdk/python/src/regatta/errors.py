"""The errors that this package raises.

Those with fields pass them all on to `Exception`, so that they can be pickled and so cross between processes.
"""

from dataclasses import dataclass

from .status import JobStatus


class Error(Exception):
    """The base of this package's errors."""


class Unreachable(Error):
    """The server is out of reach or busy, so the same call may work later."""


@dataclass(frozen=True)
class FieldError:
    """One mistake in a request. `field` is a path such as "resources.memory"."""

    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class Refused(Error):
    """The server has answered with a problem that repeating the request will not mend."""

    def __init__(self, status: int, code: str, detail: str, errors: list[FieldError]) -> None:
        super().__init__(status, code, detail, errors)
        self.status = status
        self.code = code
        self.detail = detail
        self.errors = errors

    def __str__(self) -> str:
        if len(self.errors) > 1:
            return "\n  ".join(["the request is not valid:", *map(str, self.errors)])
        if self.code == "unauthenticated":
            return f"{self.detail} (run `regatta login`, or set REGATTA_TOKEN)"
        return self.detail


class JobFailed(Error):
    """A job has ended without succeeding."""

    def __init__(self, status: JobStatus) -> None:
        super().__init__(status)
        self.status = status
        self.reason = status.reason
        self.exit_code = status.exit_code
        self.last_lines = status.last_lines

    def __str__(self) -> str:
        summary = f"job {self.status.id} {self.status.state}: {self.reason.message}"
        return "\n  ".join([summary, *self.last_lines])


class JobCancelled(JobFailed):
    """A job has been cancelled."""


class CodeError(Error):
    """A folder of code cannot be sent."""


class DownloadError(Error):
    """A job's files cannot all be downloaded."""


class RemoteError(Error):
    """Holds the traceback of an exception in a job.

    It is the `__cause__` of that exception, and is raised itself if that exception cannot be rebuilt here.
    """


class PythonVersionMismatch(Error):
    """The job's Python cannot load a function that this one has pickled."""
