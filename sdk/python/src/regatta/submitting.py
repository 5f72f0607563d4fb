"""The functions that make jobs, and the one that finds a job again."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .code.snapshot import send_folder
from .connection import Connection, connect, log
from .fields import completed, from_keywords, to_json
from .job_files import code_folder, project_defaults, read_jobs
from .jobs import Job


def run(
    command: str | Sequence[str | os.PathLike[str]] | None = None,
    *,
    image: str | None = None,
    code: str | os.PathLike[str] | None = None,
    cpu: float | str | None = None,
    memory: int | str | None = None,
    gpu: int | None = None,
    outputs: Sequence[str] | bool | None = None,
    idempotency_key: str | None = None,
    **fields: Any,
) -> Job:
    """Submits a command, and returns without waiting for it. A string is run by a shell, and a list as it is.

    `code` is a folder to send, in which the job starts. Every other field of a job is a keyword too, as in
    `job_set="sweep"`. A later call with the same `idempotency_key` and the same job returns the first call's job.
    """
    named = {"command": command, "image": image, "code": code, "outputs": outputs}
    return submit({}, idempotency_key=idempotency_key, cpu=cpu, memory=memory, gpu=gpu, **named, **fields)


def submit(
    document: Mapping[str, Any] | str | os.PathLike[str], *, idempotency_key: str | None = None, **changes: Any
) -> Job:
    """Submits one job, given as a dictionary or as the path of a job file. Keywords change it, as in `run`."""
    jobs = [document] if isinstance(document, Mapping) else read_jobs(Path(document))
    if len(jobs) != 1:
        raise ValueError(f"{document} holds {len(jobs)} documents, and submit() takes one; see submit_all()")
    connection = connect()
    [fields] = _prepare(connection, jobs, changes)
    return Job(connection, post_job(connection, fields, idempotency_key))


def submit_all(
    documents: Iterable[Mapping[str, Any]] | str | os.PathLike[str],
    *,
    idempotency_key: str | None = None,
    **changes: Any,
) -> list[Job]:
    """Submits several jobs, given as dictionaries or as the path of a file. The server accepts all or none."""
    if isinstance(documents, Mapping):
        raise TypeError("submit_all() takes a list of jobs; see submit()")
    jobs = read_jobs(Path(documents)) if isinstance(documents, str | os.PathLike) else documents
    connection = connect()
    answer = connection.post("jobs/batch", to_json(_prepare(connection, jobs, changes)), idempotency_key)
    for item in answer["items"]:
        _note_warnings(item)
    return [Job(connection, item) for item in answer["items"]]


def job(id: str) -> Job:
    """Finds a job by its id."""
    # Anything else could change the route that the id becomes a part of.
    if not re.fullmatch(r"[\w-]+", id):
        raise ValueError(f"`{id}` is not a job's id")
    connection = connect()
    return Job(connection, connection.get(f"jobs/{id}"))


def post_job(connection: Connection, fields: dict[str, Any], idempotency_key: str | None = None) -> dict[str, Any]:
    answer: dict[str, Any] = connection.post("jobs", to_json(fields), idempotency_key)
    _note_warnings(answer)
    return answer


def _prepare(
    connection: Connection, jobs: Iterable[Mapping[str, Any]], keywords: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Applies the defaults and the keywords, sends each folder of code once, and puts its id in its place."""
    defaults = project_defaults()
    changes = from_keywords(keywords)
    send_once = functools.cache(functools.partial(send_folder, connection))
    prepared = [completed(fields, defaults, changes) for fields in jobs]
    for fields in prepared:
        if folder := code_folder(fields):
            fields["code"] = send_once(folder)
    return prepared


def _note_warnings(document: dict[str, Any]) -> None:
    for warning in document["warnings"]:
        log.warning("job %s: %s", document["id"], warning)
