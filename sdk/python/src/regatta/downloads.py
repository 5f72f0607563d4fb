"""Puts a job's files into a folder. Each gets its name only when it is whole and matches its hashes."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from wcmatch import glob

from .connection import Connection, log
from .errors import DownloadError
from .results import Result, ResultKind, copy_result, list_results
from .status import JobStatus
from .storage import BLOB_BYTES, digest_of, digests_of

FILES_AT_ONCE = 4
TASKS_FOLDER = "by-task"
# A job that has failed or been cancelled keeps that reason's code, and only adds these words.
NOT_STORED = "its outputs and checkpoints were not all stored"


@dataclass(frozen=True)
class _Placed:
    result: Result
    path: Path


def download(connection: Connection, job: JobStatus, kind: ResultKind, folder: Path, only: Sequence[str]) -> list[Path]:
    """The job's status must be older than this call, so that a job which has ended has all its files listed."""
    results = list_results(connection, job.id, kind)
    if kind is ResultKind.OUTPUT and job.state.has_ended:
        _note_unmatched_patterns(job, results)
    wanted = _place(_select(results, only), folder)
    with ThreadPoolExecutor(FILES_AT_ONCE) as threads:
        list(threads.map(partial(_fetch, connection), wanted))
    if NOT_STORED in job.reason.message:
        raise DownloadError(f"some files of job {job.id} are missing: {job.reason.message}")
    if not wanted:
        raise DownloadError(f"job {job.id} has stored no {kind.value}s; its state is {job.state}")
    if not job.state.has_ended:
        log.warning("job %s has not ended, so these are the files that it has stored so far", job.id)
    return [placed.path for placed in wanted]


def _note_unmatched_patterns(job: JobStatus, results: list[Result]) -> None:
    patterns = job.document["spec"].get("outputs")
    paths = [result.file.path for result in results]
    for pattern in patterns if isinstance(patterns, list) else []:
        plain = PurePosixPath(pattern)
        if not glob.globfilter(paths, [str(plain), str(plain / "**")], flags=glob.GLOBSTAR | glob.DOTGLOB):
            log.warning("job %s has stored no file that matches `%s`", job.id, pattern)


def _select(results: list[Result], paths: Sequence[str]) -> list[Result]:
    def is_below(result: Result, path: str) -> bool:
        return PurePosixPath(result.file.path).is_relative_to(path)

    for path in paths:
        if not any(is_below(result, path) for result in results):
            raise DownloadError(f"the job has stored no `{path}`")
    return [result for result in results if not paths or any(is_below(result, path) for path in paths)]


def _place(results: list[Result], folder: Path) -> list[_Placed]:
    """Equal files of several tasks become one. Where they differ, each goes below a folder named after its task."""
    by_path: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_path[result.file.path].append(result)
    placed = []
    for path, namesakes in by_path.items():
        if all(result.file == namesakes[0].file for result in namesakes):
            placed.append(_Placed(namesakes[0], _inside(folder, path)))
        else:
            placed += [_Placed(result, _inside(folder, f"{TASKS_FOLDER}/{result.task}/{path}")) for result in namesakes]
    return placed


def _inside(folder: Path, path: str) -> Path:
    is_plain = all(step not in ("", ".", "..") for step in path.split("/"))
    # A link that is already in the folder could lead outside too.
    if not is_plain or not (folder / path).parent.resolve().is_relative_to(folder.resolve()):
        raise DownloadError(f"`{path}` would be written outside {folder}")
    return folder / path


def _fetch(connection: Connection, placed: _Placed) -> None:
    path, file = placed.path, placed.result.file
    if path.is_file():
        with path.open("rb") as present:
            if list(digests_of(present)) == file.blobs:
                return
        log.warning("replacing %s, which differs", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name does not grow with the file's own, which may be as long as a name can be.
    partial_path = path.with_name(f".regatta-partial-{digest_of(path.name.encode())}")
    if partial_path.is_symlink():
        partial_path.unlink()
    partial_path.touch(0o777 if file.executable else 0o666)
    with partial_path.open("r+b") as target:
        # An earlier download may have left good blobs.
        blobs_done = 0
        for found, wanted in zip(digests_of(target), file.blobs, strict=False):
            if found != wanted:
                break
            blobs_done += 1
        target.seek(min(file.size, blobs_done * BLOB_BYTES))
        target.truncate()
        copy_result(connection, placed.result, target, blobs_done)
    partial_path.replace(path)
