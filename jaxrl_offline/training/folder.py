"""One run's folder: its settings, metrics, policy, checkpoint and status."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any, Literal

from jaxrl_offline.errors import InputError
from jaxrl_offline.training.options import LEARNING_OPTIONS, Options

FORMAT_VERSION = 2

ACTION_FLAGS = {"low": "action_low", "high": "action_high", "count": "num_actions"}

Status = Literal["unfinished", "finished", "diverged"]


@dataclasses.dataclass(frozen=True)
class Result:
    """Where a run stands. Scores are those of a finished run's last step, and None where unknown."""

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
        self.path = Path(path)
        self.config_file = self.path / "config.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.policy_file = self.path / "policy.npz"
        self.state_file = self.path / "state.npz"
        self.status_file = self.path / "status.json"
        self.episodes_file = self.path / "episodes.npz"

    def kept_file(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}.npz"

    def steps(self) -> list[int]:
        """The steps whose policies are stored: those of --keep-every, and the latest."""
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

    def description(self) -> dict[str, Any]:
        """The contents of config.json."""
        description = _read_object(self.config_file)
        version = description.get("format_version")
        if not isinstance(version, int) or not {"agent", "config", "spec", "seed", "data"} <= description.keys():
            raise InputError(f"{self.config_file}: not the settings of a jaxrl-offline run")
        if version > FORMAT_VERSION:
            raise InputError(f"{self.config_file}: written by a newer jaxrl-offline (format {version}); upgrade")
        return _migrated(description)

    def result(self) -> Result:
        description = self.description()
        status = _read_object(self.status_file) if self.status_file.exists() else {}
        status["warnings"] = tuple(status.get("warnings", ()))
        return Result(str(self.path), description["seed"], description["config"], **status)

    def metrics(self, having: str | None = None) -> list[dict[str, float]]:
        """The logged rows, or only those `having` a metric, without a last one that a crash cut short."""
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        key = b"" if having is None else json.dumps(having).encode()
        return [_parse_object(x, f"{self.metrics_file}, line {i + 1}") for i, x in enumerate(lines) if key in x]


def _migrated(description: dict[str, Any]) -> dict[str, Any]:
    """Whatever was added after a run was stored takes the value that stands for how it was trained."""
    options = {name: getattr(Options, name) for name in LEARNING_OPTIONS} | description.get("options", {})
    if description["format_version"] == 1:
        options |= {flag: description["action_space"].get(name) for name, flag in ACTION_FLAGS.items()}
    data = {"reading": {}} | description["data"]
    return {"bfloat16": False, "agent_hash": None} | description | {"options": options, "data": data}


def find_runs(path: str | os.PathLike) -> list[RunFolder]:
    """The run at `path`, or every run below it."""
    root = Path(path).expanduser()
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
