"""Submits a job, waits for it, and prints its log and its state. See docs/guide/clients.md."""

import os
import sys
import time
from typing import TypeVar

from regatta_client import AuthenticatedClient
from regatta_client.api.jobs import get_job, get_logs, submit_job
from regatta_client.models import Job, JobSpec, PageLogRecord, RecordType
from regatta_client.types import UNSET, Unset

T = TypeVar("T")


def expect(kind: type[T], answer: object) -> T:
    """A refusal is returned as a Problem, not raised."""
    if not isinstance(answer, kind):
        sys.exit(f"Regatta answered {answer}")
    return answer


client = AuthenticatedClient(
    os.environ["REGATTA_URL"],
    token=os.environ["REGATTA_TOKEN"],
    headers={"Accept": "application/json"},  # otherwise a log comes as plain text
)

job = expect(Job, submit_job.sync(client=client, body=JobSpec(image="busybox", command="echo Hello from Python")))
while not job.finished_at:
    time.sleep(0.5)
    job = expect(Job, get_job.sync(job.id, client=client))

cursor: str | Unset | None = UNSET
while cursor is not None:
    page = expect(PageLogRecord, get_logs.sync(job.id, client=client, cursor=cursor))
    print("".join(record.text for record in page.items if record.type_ == RecordType.TEXT), end="")
    cursor = page.next_cursor or None
print(job.state)
