"""The rebuilt simulators against evidence from elsewhere: D4RL's own rows, and the returns of DOPE's policies."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline import envs, tasks
from jaxrl_offline.errors import InputError
from jaxrl_offline.experiments.benchmarks.snapshots import Snapshot
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.settings import static

# The mean return of each task's last snapshot and its standard deviation over episodes, as DOPE lists them (Fu et al.
# 2021).
PUBLISHED = {
    "ant": (5226.07, 1351.49),
    "antmaze-umaze": (0.84, 0.37),
    "antmaze-medium": (0.12, 0.32),
    "antmaze-large": (0.48, 0.5),
    "maze2d-umaze": (250.64, 36.36),
    "maze2d-medium": (442.35, 161.22),
    "maze2d-large": (627.86, 161.03),
    "door": (2974.93, 52.48),
    "hammer": (17585.59, 96.53),
    "pen": (3808.79, 1933.0),
    "relocate": (3481.78, 813.19),
}
_LAST_SNAPSHOT = 10
_REPLAYED_ROWS = 2000
_ANT_POSITIONS = 15


@dataclasses.dataclass(frozen=True)
class Settings:
    """The returns of DOPE's policies in the rebuilt simulators, beside the published ones, and AntMaze's replay."""

    policies: Path
    """A folder of dope_TASK_10.npz."""
    data_dir: Path | None = None
    """A folder of D4RL's .hdf5 files, of which AntMaze's are replayed."""
    tasks: tuple[str, ...] = tuple(PUBLISHED)
    episodes: int = static(100, at_least=2)
    """Episodes for each policy and way of acting."""
    seed: int = static(0, at_least=0)


def replay_errors(path: Path, env_id: str, rows: int, seed: int) -> np.ndarray:
    """Returns the largest error in the simulated next observation, for random rows of an AntMaze log."""
    steps = load_dataset(path).transitions
    followed = np.flatnonzero(~steps.terminal)
    errors = []
    with envs.make_env(env_id) as env:
        env.reset(seed=seed)
        body: Any = env.unwrapped
        for row in np.random.default_rng(seed).permutation(followed)[:rows]:
            body.set_state(*np.split(steps.observation[row], [_ANT_POSITIONS]))
            reached, *_ = body.step(steps.action[row])
            errors.append(np.abs(reached - steps.next_observation[row]).max())
    return np.array(errors)


def _replays(folder: Path, seed: int) -> Rows:
    rows = []
    for path in sorted(folder.expanduser().glob("*.hdf5")):
        task = tasks.implied_by_file(str(path))
        if task and task.family == "antmaze":
            errors = replay_errors(path, task.name, _REPLAYED_ROWS, seed)
            median, high = np.quantile(errors, [0.5, 0.95])
            rows.append({"file": path.name, "rows": len(errors), "median error": median, "95th percentile": high})
    if not rows:
        raise InputError(f"{folder} has no AntMaze file, such as antmaze-umaze-v2.hdf5")
    return rows


def _returns(task: str, snapshot: Snapshot, settings: Settings) -> dict[str, Any]:
    published, deviation = PUBLISHED[task]
    rng = np.random.default_rng(settings.seed)
    ways: dict[str, Any] = {"mean": snapshot, "sampled": lambda observation: snapshot.sample(observation, key=rng)[0]}
    row: dict[str, Any] = {"task": task, "published": published}
    for way, policy in ways.items():
        ours = envs.evaluate(policy, f"d4rl:{task}", settings.episodes, settings.seed)
        error = max(ours.return_std, deviation) / math.sqrt(settings.episodes)
        agrees = abs(ours.return_mean - published) <= max(2 * error, 0.1 * published)
        row |= {way: ours.return_mean, f"{way}, its error": error, f"{way} agrees": "yes" if agrees else "no"}
    return row


def run(settings: Settings) -> Report:
    names = [name.lower().removeprefix("d4rl:") for name in settings.tasks]
    if not names or set(names) - set(PUBLISHED):
        raise InputError(f"--tasks takes any of {', '.join(PUBLISHED)}")
    snapshots = {name: Snapshot.read(settings.policies, name, _LAST_SNAPSHOT) for name in names}
    replays = {"Real rows, replayed": _replays(settings.data_dir, settings.seed)} if settings.data_dir else {}
    rows = [_returns(name, snapshot, settings) for name, snapshot in snapshots.items()]

    def draw(axes: Any) -> None:
        published = np.array(column(rows, "published"))
        axes.axvline(1, color="0.7")
        for way in "mean", "sampled":
            errors = 2 * np.array(column(rows, f"{way}, its error")) / published
            axes.errorbar(column(rows, way) / published, column(rows, "task"), xerr=errors, fmt="o", label=way)
        axes.set(xlabel="return, as a share of the published one")
        axes.legend(title="actions")

    notes = [
        "Each policy acts by its mean, and then by samples. It agrees if it is within two standard errors, or 10%.",
        "An error comes from the larger of our standard deviation over episodes and the published one.",
    ]
    return Report(replays | {"Returns of DOPE's last snapshots": rows}, notes, draw)
