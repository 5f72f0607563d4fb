"""Files as the server stores them: in blobs, each named by its SHA-256."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

BLOB_BYTES = 960 << 10


@dataclass(frozen=True)
class StoredFile:
    path: str
    size: int
    blobs: list[str]
    executable: bool = False

    @classmethod
    def from_json(cls, file: dict[str, Any]) -> "StoredFile":
        return cls(file["path"], file["size"], file.get("blobs", []), file.get("executable", False))


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digests_of(file: BinaryIO) -> Iterator[str]:
    while blob := file.read(BLOB_BYTES):
        yield digest_of(blob)
