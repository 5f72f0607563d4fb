"""Run commands and Python functions as jobs of a Regatta server."""

from .errors import (
    CodeError,
    DownloadError,
    Error,
    FieldError,
    JobCancelled,
    JobFailed,
    PythonVersionMismatch,
    Refused,
    RemoteError,
    Unreachable,
)
from .executor import Executor
from .futures import JobFuture
from .jobs import Job
from .status import JobState, JobStatus, Reason
from .submitting import job, run, submit, submit_all

__all__ = [
    "CodeError",
    "DownloadError",
    "Error",
    "Executor",
    "FieldError",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobFuture",
    "JobState",
    "JobStatus",
    "PythonVersionMismatch",
    "Reason",
    "Refused",
    "RemoteError",
    "Unreachable",
    "job",
    "run",
    "submit",
    "submit_all",
]
