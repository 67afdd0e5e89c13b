"""A run's rows of metrics: in metrics.jsonl, and copied to any trackers."""

import contextlib
import json
import os
from collections.abc import Iterable

from jaxrl_offline._util import files
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.runs.trackers import Send


class Journal:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._trackers: list[Send] = []
        self._open = contextlib.ExitStack()
        self.last_row: dict[str, float] = {}

    def resume(self, step: int, trackers: Iterable[contextlib.AbstractContextManager[Send]]) -> None:
        """Drops the rows past `step`, which will be repeated, and sends the others to the trackers."""
        rows = [row for row in self._folder.metrics() if row["step"] <= step]
        self.last_row = rows[-1] if rows else {}
        with files.replacing(self._folder.metrics_file) as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
        for tracker in trackers:
            send = self._open.enter_context(tracker)
            self._trackers.append(send)
            for row in rows:
                send(row)

    def append(self, row: dict[str, float]) -> None:
        with self._folder.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for send in self._trackers:
            send(row)
        self.last_row = row

    def sync(self) -> None:
        with self._folder.metrics_file.open("a") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        self._open.close()
