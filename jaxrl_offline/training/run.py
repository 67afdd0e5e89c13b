"""The host's side of one run, and the order in which its files are written.

state.npz is the commit point. The metrics and the policy reach the disk before it and the status after
it, so whenever a process dies, the next one drops the rows past the stored step and repeats exactly those steps.
"""

import contextlib
import dataclasses
import functools
import importlib.metadata
import logging
import math
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl_offline
from jaxrl_offline._util import arrays, files
from jaxrl_offline.agents import registry
from jaxrl_offline.errors import InputError
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs import checkpoints, trackers
from jaxrl_offline.runs.checkpoints import Carry
from jaxrl_offline.runs.folder import RunFolder, Status
from jaxrl_offline.runs.journal import Journal
from jaxrl_offline.runs.locking import locked
from jaxrl_offline.runs.origin import Origin
from jaxrl_offline.runs.resuming import check_length, check_unchanged, warn_of_unknown_code
from jaxrl_offline.training import monitoring
from jaxrl_offline.training.problem import Problem
from jaxrl_offline.training.sources.simulator import Online

_log = logging.getLogger(__name__)


class Run:
    def __init__(
        self, agent: registry.Definition, config: Any, seed: int, path: Path, problem: Problem, origin: Origin
    ) -> None:
        self.folder = RunFolder(path)
        self.config = config
        self.seed = int(seed)
        self.step = self._saved_step = 0
        self.status: Status = "unfinished"
        self.paused = False
        self.steps_per_second: float | None = None
        self.prepared: dict[str, Any] = {}
        """Arrays of its first state, by name, that were made before training."""
        self._agent = agent
        self._problem = problem
        self._origin = origin
        self._record = problem.record_of(agent, config, self.seed)
        about_data = jax.device_put(problem.scaler), self._record, problem.training_fingerprint, problem.support
        self._policy = Policy(agent.make, config, problem.spec, None, *about_data)
        self._journal = Journal(self.folder)
        self._warnings: list[str] = []

    @property
    def waiting(self) -> bool:
        return self.status == "unfinished" and not self.paused

    @functools.cached_property
    def _allowed(self) -> tuple[float, float] | None:
        return monitoring.value_range(self._policy.deployed.agent, self.config, self._problem)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with locked(self.folder.path), contextlib.closing(self._journal):
            if self.folder.config_file.exists():
                self._read_folder()
            elif any(not entry.name.startswith(".") for entry in self.folder.path.iterdir()):
                raise InputError(f"{self.folder.path} holds files that are not a run. Use another --out")
            yield

    def _read_folder(self) -> None:
        folder = self.folder
        steps = self._problem.spec.steps
        check_unchanged(folder, self._record, self._agent)
        warn_of_unknown_code(folder, self._agent)
        result = folder.result()
        self.step = self._saved_step = checkpoints.saved_step(folder)
        check_length(folder, self.step, self._problem.options)
        self.steps_per_second = result.steps_per_second
        self._warnings = list(result.warnings)
        if result.status == "diverged" or (result.status == "finished" and self.step == steps):
            self.status = result.status
        self._check_held_out()
        self._check_files(result.step)

    def _check_files(self, reported_step: int) -> None:
        """Restores a damaged policy from the state, and warns of lost metrics, which cannot be restored."""
        folder = self.folder
        rows = folder.metrics()
        if not rows and (self.status == "finished" or reported_step >= folder.record.options.log_every):
            _log.warning(f"{folder.metrics_file} has lost its rows, up to step {self.step:,}. They cannot be restored.")
        elif self.status == "finished" and rows[-1]["step"] < self.step:
            _log.warning(f"{folder.metrics_file} has lost its rows after step {rows[-1]['step']:,}.")
        if folder.state_file.exists() and not checkpoints.is_whole(folder.policy_file):
            template = jax.eval_shape(self._agent.make(self.config, self._problem.spec).init, jax.random.key(0))
            self._save_policy(folder.policy_file, checkpoints.stored_state(folder, template))
            _log.warning(f"{folder.policy_file} was damaged, and is restored from {folder.state_file.name}.")

    def _check_held_out(self) -> None:
        """Refuses to resume if other episodes are now held out, as happens when the clusters or the times change."""
        file = self.folder.episodes_file
        if not file.exists():
            self._problem.training_fingerprint.save(file)
        elif not np.array_equal(arrays.read(file)["held_out"], np.flatnonzero(self._problem.held_out)):
            raise InputError(
                f"{self.folder.path} held out other episodes: --cluster or the times differ. Use another --out"
            )

    def begin(self, fresh: Carry, matmul_precision: Any) -> Carry:
        """Prepares the folder, and returns the carry to continue from."""
        folder = self.folder
        carry = checkpoints.restore(folder, fresh) if folder.state_file.exists() else self._first(fresh)
        if self.status != "unfinished":
            return carry
        options = dataclasses.replace(self._record.options, matmul_precision=matmul_precision)
        machine: dict[str, Any] = {
            "versions": _versions() | self._problem.simulator_versions,
            "device": jax.devices()[0].device_kind,
        }
        folder.write_record(dataclasses.replace(self._record, options=options, value_range=self._allowed, **machine))
        self._check_held_out()
        self._origin.write(folder, self.step)
        if not folder.support_file.exists():
            arrays.save(folder.support_file, self._problem.support._asdict())
        self._journal.resume(self.step, trackers.chosen(self._problem.options, folder.path, folder.record))
        if self.step:
            _log.info(f"{folder.path}: resuming at step {self.step:,}.")
        self.save(self.step, carry, online=checkpoints.gathered(folder))
        return carry

    def _first(self, fresh: Carry) -> Carry:
        fresh = fresh._replace(state=arrays.replaced(fresh.state, self.prepared))
        if (warm_start := self._problem.warm_start) is None:
            return fresh
        weights = warm_start.weights_for(self._agent, self.config, self._problem.spec, self.seed)
        fields = dict.fromkeys(name.partition("/")[0] for name in weights)
        _log.info(f"{self.folder.path}: starting from the {', '.join(fields)} of {warm_start.name}.")
        return fresh._replace(state=arrays.replaced(fresh.state, weights))

    def policy(self, state: Any) -> Policy:
        return self._policy.with_state(state)

    def online_source(self, state: Any) -> Online:
        return Online(self._problem, self.policy(state).deployed, self.seed, self.folder)

    def log(self, step: int, carry: Carry, others: dict[str, float]) -> None:
        """Writes the mean of each metric since the last row."""
        row = {"step": step} | {name: float(x / carry.metric_count) for name, x in carry.metric_sums.items()} | others
        self._journal.append(row)
        if not self._warnings:
            warning = monitoring.impossible_values(row, self._allowed) or monitoring.vanished_weights(row)
            if warning:
                self._warn(warning)

    def progress(self, carry: Carry) -> monitoring.Progress:
        metrics = dict(self._journal.last_row)
        place = str(self.folder.path), self.seed, self.step
        return monitoring.Progress(*place, metrics, self.policy(carry.state), carry.state)

    def save(self, step: int, carry: Carry, keep: bool = False, *, online: dict[str, Any]) -> None:
        """Saves a checkpoint. `step` may lie behind the run's own, since training goes on meanwhile."""
        self._journal.sync()
        if keep:
            self._save_policy(self.folder.kept_file(step), carry.state)
        self._save_policy(self.folder.policy_file, carry.state)
        checkpoints.save_state(self.folder, step, carry, online)
        self._saved_step = step
        if step == self._problem.spec.steps:
            blown_up = monitoring.blown_up(self._journal.last_row, self.config, self._allowed)
            self.status = "diverged" if blown_up else "finished"
            if blown_up and blown_up not in self._warnings:
                self._warn(blown_up)
        self._write_status()

    def _save_policy(self, path: Path, state: Any) -> None:
        policy = self.policy(state)
        checkpoints.save_policy(path, policy.state, policy.scaler)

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
        final = self._journal.last_row if self.status == "finished" else {}
        scores = {name: final.get(f"eval/{name}", math.nan) for name in ("return_mean", "normalized_score")}
        status = {"status": self.status, "step": self._saved_step, "steps_per_second": self.steps_per_second}
        known = {name: score if math.isfinite(score) else None for name, score in scores.items()}
        files.write_json(self.folder.status_file, status | known | {"warnings": self._warnings})


@functools.cache
def _versions() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "gymnasium")}
    return {"jaxrl-offline": jaxrl_offline.__version__, "python": platform.python_version(), **versions}
