"""A future that stands for a job."""

import threading
from concurrent.futures import Future
from typing import TypeVar

from .jobs import Job
from .status import JobState

T = TypeVar("T")


class JobFuture(Future[T]):
    """The result of a call that runs as `job`.

    To its base class it is pending until it is done, since that class cannot cancel a future that runs.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.last_seen_state = JobState.QUEUED
        self._first_cancel = threading.Lock()

    def running(self) -> bool:
        return self.last_seen_state in (JobState.RUNNING, JobState.STOPPING) and not self.done()

    def cancel(self) -> bool:
        """Cancels the job, even if it runs. Returns False if the future already has its result."""
        if not super().cancel():
            return False
        # Only this call wakes `wait` and `as_completed`, and it may be made just once.
        if self._first_cancel.acquire(blocking=False):
            self.set_running_or_notify_cancel()
        self.job.cancel()
        return True
