"""One run's folder: its settings, metrics, policy, checkpoint and status."""

import dataclasses
import functools
import glob
import json
import os
import re
from pathlib import Path
from typing import Any, Literal

from jaxrl_offline._util import files
from jaxrl_offline.errors import InputError, first_line
from jaxrl_offline.runs import legacy
from jaxrl_offline.runs.record import FORMAT_VERSION, RunRecord

Status = Literal["unfinished", "finished", "diverged"]

# What every format's files hold.
_SETTINGS: dict[str, Any] = {
    "agent": str,
    "config": dict,
    "seed": int,
    "spec": dict,
    "spec.steps": int,
    "data": dict,
    "data.source": str,
    "data.fingerprint": str,
    "action_space": dict,
    "states": int | None,
    "layout": list | None,
    "env": str | None,
    "reference_returns": list | None,
    "eval_episodes": int,
    "matmul_precision": str | None,
}
_STATUS: dict[str, Any] = {"status": str, "step": int, "warnings": list}
_STATUS |= dict.fromkeys(("steps_per_second", "return_mean", "normalized_score"), int | float | None)


@dataclasses.dataclass(frozen=True)
class Result:
    """A run's status and scores. Scores are those of a finished run's last step, and None where unknown."""

    path: str
    seed: int
    config: dict[str, Any]
    status: Status = "unfinished"
    step: int = 0
    """The step of the stored policy."""
    steps_per_second: float | None = None
    return_mean: float | None = None
    normalized_score: float | None = None
    warnings: tuple[str, ...] = ()


class RunFolder:
    """Reads the files of one run."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = files.path(path)
        self.config_file = self.path / "config.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.policy_file = self.path / "policy.npz"
        self.state_file = self.path / "state.npz"
        self.status_file = self.path / "status.json"
        self.episodes_file = self.path / "episodes.npz"
        self.support_file = self.path / "support.npz"
        self.origin_file = self.path / "origin.json"
        self.code_folder = self.path / "code"

    def kept_file(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}.npz"

    def steps(self) -> list[int]:
        """Returns the steps whose policies are stored: those of --keep-every, and the latest."""
        latest = self.result().step
        names = (re.fullmatch(r"step-(\d+)\.npz", file.name) for file in self.path.glob("checkpoints/*"))
        # A crash can leave a kept policy past the step from which the run resumes.
        return sorted({latest, *(int(name[1]) for name in names if name and int(name[1]) < latest)})

    def policy_file_at(self, step: int | None) -> Path:
        if step is None or step == self.result().step:
            return self.policy_file
        if step not in (steps := self.steps()):
            listed = ", ".join(map(str, steps if len(steps) <= 12 else [*steps[:3], "...", *steps[-2:]]))
            raise InputError(f"{self.path} has no policy of step {step}, only of {listed}. Train with --keep-every")
        return self.kept_file(step)

    @functools.cached_property
    def record(self) -> RunRecord:
        """The contents of config.json, which are checked, migrated and parsed once."""
        file = self.config_file
        stored = _read_object(file)
        version = stored.get("format_version")
        if not isinstance(version, int) or not {"agent", "config", "spec", "seed", "data"} <= stored.keys():
            raise InputError(f"{file}: not the settings of a jaxrl-offline run")
        if version > FORMAT_VERSION:
            raise InputError(f"{file}: written by a newer jaxrl-offline (format {version}); upgrade")
        for name, kind in _SETTINGS.items():
            *parents, key = name.split(".")
            holder = stored[parents[0]] if parents else stored
            if not isinstance(holder.get(key, ...), kind):
                raise InputError(f"{file}: {name} is {'malformed' if key in holder else 'missing'}")
        try:
            return RunRecord.from_json(legacy.migrated(stored))
        except (TypeError, KeyError, ValueError, AttributeError) as error:
            raise InputError(f"{file}: malformed: {first_line(error)}") from None

    def write_record(self, record: RunRecord) -> None:
        files.write_json(self.config_file, record.to_json())
        self.record = record

    def edited_agent(self) -> str:
        """Returns the message that says that an agent's code has changed since it trained this run."""
        name = self.record.agent
        kept = next(self.code_folder.rglob(glob.escape(name)), None)
        remedy = f"Name the run's own copy, {kept}" if kept else "Restore the code"
        return f"{name}, or a file that it imports, has changed since it trained {self.path}. {remedy}"

    def result(self) -> Result:
        record = self.record
        status = _read_object(self.status_file) if self.status_file.exists() else {}
        for name, value in status.items():
            if not isinstance(value, _STATUS.get(name, ())):
                raise InputError(
                    f"{self.status_file}: {name} is {'malformed' if name in _STATUS else 'not a known key'}"
                )
        status["warnings"] = tuple(status.get("warnings", ()))
        return Result(str(self.path), record.seed, record.config, **status)

    def metrics(self, having: str | None = None) -> list[dict[str, float]]:
        """Returns the logged rows, or only those `having` a metric. A last row that a crash cut short is left out."""
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        key = b"" if having is None else json.dumps(having).encode()
        rows = {i: _parse_object(x, f"{self.metrics_file}, line {i}") for i, x in enumerate(lines, 1) if key in x}
        if odd := [i for i, row in rows.items() if not isinstance(row.get("step"), int)]:
            raise InputError(f"{self.metrics_file}, line {odd[0]}: has no step")
        return list(rows.values())


def find_runs(path: str | os.PathLike) -> list[RunFolder]:
    """Returns the run at `path`, or every run below it."""
    root = files.path(path)
    if (root / "config.json").is_file():
        return [RunFolder(root)]
    # Ordered by length as well, so that seed-10 follows seed-9.
    found = sorted(root.glob("**/seed-*/config.json"), key=lambda p: (p.parents[1], len(str(p)), p))
    if not found:
        raise InputError(f"{root}: {'holds no runs' if root.exists() else 'no such folder'}")
    return [RunFolder(file.parent) for file in found]


def _read_object(path: Path) -> dict[str, Any]:
    return _parse_object(path.read_bytes(), str(path))


def _parse_object(text: bytes, place: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(f"{place}: not a JSON object: {error}") from None
