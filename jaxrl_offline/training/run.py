"""The host's side of one run: resuming it, logging, evaluating and saving.

state.npz is the point of commitment. The metrics and the policy reach the disk before it and the status after
it, so whenever a process dies, the next one drops the rows past the stored step and repeats exactly those steps.
"""

import contextlib
import json
import logging
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
import numpy as np

from jaxrl_offline import envs, files
from jaxrl_offline.errors import InputError
from jaxrl_offline.training import arrays, trackers
from jaxrl_offline.training.description import check_unchanged, describe_machine, describe_run
from jaxrl_offline.training.folder import RunFolder, Status
from jaxrl_offline.training.loop import Carry
from jaxrl_offline.training.options import Options
from jaxrl_offline.training.policy import Policy
from jaxrl_offline.training.problem import Problem

_log = logging.getLogger(__name__)


class BusyError(InputError):
    """Another process holds the run."""


class Run:
    def __init__(
        self, agent: ModuleType, config: Any, seed: int, path: Path, problem: Problem, options: Options
    ) -> None:
        self.folder = RunFolder(path)
        self.config = config
        self.seed = int(seed)
        self._problem = problem
        self._options = options
        self._description = describe_run(agent, config, problem, options) | {"seed": self.seed} | describe_machine()
        self._policy = Policy(agent.make, config, problem.spec, None, problem.replay.scaler, problem.data.layout)
        self._trackers: list[Callable[[dict], None]] = []
        self._held = contextlib.ExitStack()
        self.step = self._saved_step = 0
        self.status: Status = "unfinished"
        self.steps_per_second: float | None = None
        self._last_row: dict[str, float] = {}
        self._warnings: list[str] = []

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder against other processes. The system keeps the lock, so a killed one leaves none."""
        folder = self.folder
        folder.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder.path / ".lock", blocking=False, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise BusyError(f"{folder.path}: another process is training this run") from None
        with self._held:
            self._held.callback(lock.release)
            self._read_folder()
            yield

    def _read_folder(self) -> None:
        folder = self.folder
        steps = self._problem.spec.steps
        if not folder.config_file.exists():
            if any(not entry.name.startswith(".") for entry in folder.path.iterdir()):
                raise InputError(f"{folder.path} holds files that are not a run. Use another --out")
            return
        check_unchanged(folder, self._description, self.config)
        result = folder.result()
        if folder.state_file.exists():
            self.step = self._saved_step = int(arrays.load(folder.state_file, {"step": 0})["step"])
        elif result.step:
            raise InputError(f"{folder.state_file} is missing, so the run cannot continue. Use another --out")
        if self.step > steps:
            raise InputError(f"{folder.path} is at step {self.step:,}, past --steps {steps:,}")
        self.steps_per_second = result.steps_per_second
        self._warnings = list(result.warnings)
        if result.status == "diverged" or (result.status == "finished" and self.step == steps):
            self.status = result.status

    def begin(self, fresh: Carry) -> Carry:
        """The carry to continue from, with the folder made ready."""
        folder = self.folder
        resuming = folder.state_file.exists()
        carry = Carry(**arrays.load(folder.state_file, fresh._asdict())) if resuming else fresh
        if self.status != "unfinished":
            return carry
        rows = [row for row in folder.metrics() if row["step"] <= self.step]
        self._last_row = rows[-1] if rows else {}
        files.write_json(folder.config_file, self._description)
        with files.replacing(folder.metrics_file) as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
        for tracker in trackers.chosen(self._options, folder.path, self._description):
            self._trackers.append(send := self._held.enter_context(tracker))
            for row in rows:
                send(row)
        if self.step:
            _log.info(f"{folder.path}: resuming at step {self.step:,}.")
        self.save(carry)
        return carry

    def log(self, carry: Carry, evaluate: bool) -> Carry:
        """Writes the mean of each metric since the last row, and returns the carry with its sums at zero."""
        row = {"step": self.step} | {name: float(x / carry.metric_count) for name, x in carry.metric_sums.items()}
        if evaluate and self._problem.env is not None:
            policy = self._policy.with_state(carry.state)
            result = envs.evaluate(policy, self._problem.env, self._description["eval_episodes"], self.seed)
            row |= {"eval/return_mean": result.return_mean, "eval/return_std": result.return_std}
            score = envs.normalized_score(result.env, result.return_mean, self._problem.reference_returns)
            row |= {} if score is None else {"eval/normalized_score": score}
        with self.folder.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for send in self._trackers:
            send(row)
        self._last_row = row
        self._watch_values(row)
        return Carry(carry.state, dict.fromkeys(carry.metric_sums, np.float32(0)), np.int32(0))  # type: ignore[arg-type]

    def _watch_values(self, row: dict[str, float]) -> None:
        if self._warnings or "critic/q" not in row or not hasattr(self.config, "discount"):
            return
        low, high = self._problem.data.value_range(self.config.discount)
        # Untrained critics start at zero, and entropy bonuses and penalties shift values a little.
        margin = max(abs(low), abs(high), 1.0)
        if not low - margin <= row["critic/q"] <= high + margin:
            self._warn(
                f"Q-values average {row['critic/q']:.4g} at step {self.step:,}, "
                f"but the rewards only allow {low:.4g} to {high:.4g}"
            )

    def save(self, carry: Carry) -> None:
        with self.folder.metrics_file.open("a") as file:
            os.fsync(file.fileno())
        policy = self._policy.with_state(carry.state)
        arrays.save(self.folder.policy_file, {"state": policy.state, "scaler": policy.scaler})
        arrays.save(self.folder.state_file, {"step": np.int64(self.step), **carry._asdict()})
        self._saved_step = self.step
        if self.step == self._problem.spec.steps:
            self.status = "finished"
        self._write_status()

    def mark_diverged(self) -> None:
        self.status = "diverged"
        self._warn(
            f"values were no longer finite by step {self.step:,}; kept the checkpoint of step {self._saved_step:,}"
        )
        self._write_status()

    def _warn(self, message: str) -> None:
        self._warnings.append(message)
        _log.warning(f"{self.folder.path}: {message}.")

    def _write_status(self) -> None:
        final = self._last_row if self.status == "finished" else {}
        scores = {name: final.get(f"eval/{name}", math.nan) for name in ("return_mean", "normalized_score")}
        status = {"status": self.status, "step": self._saved_step, "steps_per_second": self.steps_per_second}
        known = {name: score if math.isfinite(score) else None for name, score in scores.items()}
        files.write_json(self.folder.status_file, status | known | {"warnings": self._warnings})
