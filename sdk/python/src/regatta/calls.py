"""Packs calls of a function for the worker, and unpacks what came of one."""

import io
import json
import pickle
import sys
import zipfile
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import cloudpickle

from . import worker
from .connection import Connection
from .errors import Error, PythonVersionMismatch, RemoteError
from .jobs import raise_unless_succeeded
from .results import Result, ResultKind, copy_result, list_results
from .status import JobState, JobStatus
from .worker import Ending

ARCHIVE_NAME = ".regatta-calls.zip"


def write_archive(path: Path, function: Callable[..., Any], calls: Sequence[Sequence[Any]], code: Path | None) -> None:
    """Writes a program that Python can run as it is. Each element of `calls` is the arguments for one job."""
    settings = {"python": worker.python_version(), "importPaths": _import_paths(code)}
    with zipfile.ZipFile(path, "w") as archive:

        def add(name: str, content: bytes) -> None:
            # Without a time in it, the same function makes the same blobs, which are not uploaded again.
            archive.writestr(zipfile.ZipInfo(name), content)

        add("__main__.py", resources.files("regatta").joinpath("worker.py").read_bytes())
        for module in resources.files(cloudpickle).iterdir():
            if module.name.endswith(".py"):
                add(f"cloudpickle/{module.name}", module.read_bytes())
        add(worker.SETTINGS_ENTRY, json.dumps(settings).encode())
        add(worker.FUNCTION_ENTRY, cloudpickle.dumps(function))
        for index, arguments in enumerate(calls):
            add(worker.arguments_entry(index), cloudpickle.dumps(arguments))


def read_outcome(connection: Connection, job: JobStatus) -> "Outcome":
    """Fetches what the call of a job that has ended left behind."""
    result = _find_outcome(connection, job)
    content = io.BytesIO()
    if result is not None:
        copy_result(connection, result, content)
    return Outcome(job, content.getvalue())


class Outcome:
    """How a call ended. Unpickling runs code, so the job must be one that this process has submitted."""

    def __init__(self, job: JobStatus, content: bytes) -> None:
        self._job = job
        self._header, _, self._pickled = content.partition(b"\n")

    def unpack(self) -> Any:
        """Returns the call's value, or raises its exception."""
        job = self._job
        header = json.loads(self._header) if self._header else None
        ending = Ending(header["ending"]) if header else None
        if header and job.state is JobState.FAILED:
            if ending is Ending.OTHER_PYTHON:
                here = worker.python_version()
                raise PythonVersionMismatch(
                    f"job {job.id} has Python {header['text']}, and this is Python {here}; "
                    f"use an image with the same version, such as python:{here}"
                )
            if ending is Ending.RAISED:
                raise self._exception(header["text"])
        raise_unless_succeeded(job)
        if ending is not Ending.RETURNED:
            raise Error(f"job {job.id} left no result; its function has ended the process instead of returning")
        try:
            return pickle.loads(self._pickled)
        except Exception as error:
            raise Error(f"the result of job {job.id} cannot be unpickled here: {error!r}") from error

    def _exception(self, remote_traceback: str) -> BaseException:
        cause = RemoteError(f"in job {self._job.id}:\n{remote_traceback.rstrip()}")
        try:
            error: BaseException = pickle.loads(self._pickled)
            error.__cause__ = cause
        except Exception:
            return cause
        return error


def _find_outcome(connection: Connection, job: JobStatus) -> Result | None:
    """Of several tasks, this takes the one that has failed, or else the first."""
    failure = job.document.get("failure")
    outcomes = [
        result
        for result in list_results(connection, job.id, ResultKind.OUTPUT)
        # An earlier run's outcome stays if the last run was killed before it wrote one.
        if result.file.path == worker.OUTCOME_FILE and result.attempt == job.attempts
        if not failure or result.task == failure["task"]
    ]
    return min(outcomes, key=lambda result: result.task, default=None)


def _import_paths(code: Path | None) -> list[str]:
    """Lists the folders of the code from which this process imports, so that the job can do the same."""
    if code is None:
        return []
    root = code.expanduser().resolve()
    folders = [*(Path(entry).resolve() for entry in sys.path), root]
    return [folder.relative_to(root).as_posix() for folder in folders if folder.is_relative_to(root)]
