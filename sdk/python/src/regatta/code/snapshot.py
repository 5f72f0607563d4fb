"""Describes a folder to the server by its hashes, and uploads only the content that the server lacks."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ..connection import Connection
from ..errors import CodeError
from ..storage import BLOB_BYTES, StoredFile, digest_of, digests_of
from . import git
from .selection import Link, SelectedFile, Selection, select
from .walk import IGNORE_FILE

BUNDLE_BYTES = 1_000_000
BUNDLE_BLOBS = 2000
LENGTH_BYTES = 4
# The server may drop an old blob between two rounds, but not again and again.
MOST_ROUNDS = 3
MOST_NAMED = 5


@dataclass(frozen=True)
class _HashedFile:
    source: Path
    stored: StoredFile


@dataclass(frozen=True)
class Snapshot:
    files: list[_HashedFile] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    git_state: git.GitState | None = None

    @classmethod
    def of_folder(cls, connection: Connection, folder: Path) -> "Snapshot":
        root = folder.expanduser().resolve()
        limits = connection.get("snapshots/limits")
        try:
            selection = select(root)
            _check_size(selection, most_bytes=limits["bytes"], most_files=limits["files"])
            return cls([_hashed(file) for file in selection.files], selection.links, git.state(root))
        except OSError as error:
            raise CodeError(f"cannot send the code in {folder}: {error}") from error

    def with_file(self, path: str, source: Path) -> "Snapshot":
        return replace(self, files=[*self.files, _hashed(SelectedFile(path, source, source.stat().st_size))])

    def send(self, connection: Connection) -> str:
        """Returns the id to give as a job's `code`."""
        tree = {"files": [file.stored for file in self.files], "links": self.links, "git": self.git_state}
        body = json.dumps(tree, default=asdict).encode()
        for _ in range(MOST_ROUNDS):
            answer = connection.post("snapshots", body)
            if answer["id"]:
                return str(answer["id"])
            for bundle in _bundles(self._read_blobs(set(answer["missing"]))):
                connection.post("blobs", bundle)
        raise CodeError("the server keeps losing the code that is uploaded")

    def _read_blobs(self, missing: set[str]) -> Iterator[bytes]:
        for file in self.files:
            for index, digest in enumerate(file.stored.blobs):
                if digest not in missing:
                    continue
                missing.remove(digest)
                try:
                    with file.source.open("rb") as content:
                        content.seek(index * BLOB_BYTES)
                        blob = content.read(BLOB_BYTES)
                except OSError as error:
                    raise _changed(file.stored.path) from error
                if digest_of(blob) != digest:
                    raise _changed(file.stored.path)
                yield blob


def send_folder(connection: Connection, folder: Path) -> str:
    return Snapshot.of_folder(connection, folder).send(connection)


def _hashed(file: SelectedFile) -> _HashedFile:
    with file.source.open("rb") as content:
        blobs = list(digests_of(content))
        if content.tell() != file.size:
            raise _changed(file.path)
    return _HashedFile(file.source, StoredFile(file.path, file.size, blobs, file.executable))


def _changed(path: str) -> CodeError:
    return CodeError(f"{path} changed while it was being sent; try again, or name it in {IGNORE_FILE}")


def _bundles(blobs: Iterable[bytes]) -> Iterator[bytes]:
    """Packs blobs into bodies, each after its length, so that small files do not cost a request each."""
    bundle, count = bytearray(), 0
    for blob in blobs:
        if len(bundle) + LENGTH_BYTES + len(blob) > BUNDLE_BYTES or count == BUNDLE_BLOBS:
            yield bytes(bundle)
            bundle, count = bytearray(), 0
        bundle += len(blob).to_bytes(LENGTH_BYTES, "big") + blob
        count += 1
    if bundle:
        yield bytes(bundle)


def _check_size(selection: Selection, *, most_bytes: int, most_files: int) -> None:
    """Refuses too much code before any of it is read, and names the top-level entries that weigh most."""
    sizes: Counter[str] = Counter()
    counts = Counter(link.path.partition("/")[0] for link in selection.links)
    for file in selection.files:
        top = file.path.partition("/")[0]
        sizes[top] += file.size
        counts[top] += 1
    _check_amount(sizes, most_bytes, "bytes")
    _check_amount(counts, most_files, "files")


def _check_amount(amounts: Counter[str], limit: int, unit: str) -> None:
    if amounts.total() > limit:
        largest = "".join(f"\n  {top} ({amount:,} {unit})" for top, amount in amounts.most_common(MOST_NAMED))
        raise CodeError(
            f"the code has {amounts.total():,} {unit}, and the limit is {limit:,}. "
            f"Name what the job does not need in {IGNORE_FILE}. The largest are:{largest}"
        )
