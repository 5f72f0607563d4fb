"""Lists and reads the files that a job has stored, and checks them against their hashes."""

from dataclasses import dataclass
from enum import Enum
from typing import BinaryIO

from .connection import Connection, with_retries
from .errors import DownloadError, Unreachable
from .storage import BLOB_BYTES, StoredFile, digest_of


class ResultKind(Enum):
    OUTPUT = "output"
    CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class Result:
    """A file that one of a job's tasks has written."""

    job_id: str
    kind: ResultKind
    task: str
    attempt: int
    file: StoredFile


def list_results(connection: Connection, job_id: str, kind: ResultKind) -> list[Result]:
    items = connection.items(f"jobs/{job_id}/outputs", {"kind": kind.value})
    return [Result(job_id, kind, item["task"], item["attempt"], StoredFile.from_json(item["file"])) for item in items]


def copy_result(connection: Connection, result: Result, target: BinaryIO, blobs_done: int = 0) -> None:
    """Writes the blobs after those that are done. When an answer breaks off, the next goes on from its last blob."""
    file = result.file
    mismatch = f"{file.path} does not match its hash; if the job has just replaced it, try again"

    def receive() -> None:
        nonlocal blobs_done
        first = blobs_done
        query = {"path": file.path, "task": result.task, "kind": result.kind.value, "offset": first * BLOB_BYTES}
        response = connection.open(f"jobs/{result.job_id}/outputs/content", query)
        try:
            for blob in connection.chunks(response, BLOB_BYTES):
                if blobs_done == len(file.blobs) or digest_of(blob) != file.blobs[blobs_done]:
                    raise DownloadError(mismatch)
                target.write(blob)
                blobs_done += 1
        except Unreachable:
            # Only a try that has brought nothing counts against the retries.
            if blobs_done == first:
                raise
        if blobs_done == first:
            raise DownloadError(mismatch)

    while blobs_done < len(file.blobs):
        with_retries(receive)
