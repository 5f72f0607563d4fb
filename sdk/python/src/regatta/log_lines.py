"""Turns the records of a log into lines."""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Source:
    """One container in one run. Only its own output may continue a line that it has begun."""

    run: int
    task: str | None
    container: str | None
    prefix: str

    def text(self, output: bytes | bytearray) -> str:
        return self.prefix + output.decode(errors="replace")


def lines_of(records: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Joins the pieces of each line. A carriage return ends one too, so that a progress bar is not held back."""
    unfinished: dict[_Source, bytearray] = {}
    for record in records:
        source = _Source(record["run"], record.get("task"), record.get("container"), record.get("prefix") or "")
        is_gap = record["type"] == "gap"
        for other in list(unfinished):
            if other.run < source.run or (is_gap and other == source):
                yield other.text(unfinished.pop(other)) + "\n"
        if is_gap:
            yield f"{source.prefix}[regatta: {record['text']}]\n"
        elif record["type"] == "text":
            # A piece may end in the middle of a character, and then only `base64` has its exact bytes.
            piece = base64.b64decode(record["base64"]) if record.get("base64") else record["text"].encode()
            unfinished.setdefault(source, bytearray()).extend(piece)
            if piece.endswith(b"\n") or b"\r" in piece:
                yield source.text(unfinished.pop(source))
    for source, output in unfinished.items():
        yield source.text(output) + ("\n" if source.prefix else "")
