"""Writing, scoring and saving on a thread of their own, in order, so that the device does not wait for them."""

import collections
import concurrent.futures
from collections.abc import Callable
from typing import Any


class BackgroundWriter:
    """Runs jobs in order on a thread. After one fails no other runs, and the submitter gets the error."""

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._jobs: collections.deque[tuple[concurrent.futures.Future, bool]] = collections.deque()
        self._has_failed = False

    def submit(self, job: Callable[[], Any], holds_state: bool) -> None:
        """Queues a job. One that `holds_state` waits for any earlier such job, to bound the copies in memory."""
        while self._jobs and (self._jobs[0][0].done() or (holds_state and any(held for _, held in self._jobs))):
            self._jobs.popleft()[0].result()
        self._jobs.append((self._thread.submit(self._run, job), holds_state))

    def wait(self) -> None:
        while self._jobs:
            self._jobs.popleft()[0].result()

    def close(self) -> None:
        self._thread.shutdown()

    def _run(self, job: Callable[[], Any]) -> None:
        if self._has_failed:
            return
        try:
            job()
        except BaseException:
            self._has_failed = True
            raise
