"""What the server says of a job at one moment."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class JobState(str, Enum):
    """A job's state. Each is also equal to its name in the API, such as "running"."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUSPENDED = "suspended"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value

    @property
    def has_ended(self) -> bool:
        return self in (JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED)


@dataclass(frozen=True)
class Reason:
    """Why a job is in its state: a word for programs, such as "out_of_memory", and a sentence for people."""

    code: str
    message: str


@dataclass(frozen=True)
class JobStatus:
    """A job as it was when the server was asked. `document` is the server's whole answer."""

    id: str
    name: str
    state: JobState
    reason: Reason
    exit_code: int | None
    attempts: int
    last_lines: list[str]
    """The end of the log of the container that made the job fail."""
    document: dict[str, Any] = field(repr=False)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "JobStatus":
        return cls(
            id=document["id"],
            name=document["name"],
            state=JobState(document["state"]),
            reason=Reason(document["reason"]["code"], document["reason"]["message"]),
            exit_code=document.get("exitCode"),
            attempts=document["attempts"],
            last_lines=(document.get("failure") or {}).get("lastLines", []),
            document=document,
        )
