"""One of OGBench's pointmaze tasks (Park et al. 2025), on a log that is generated in the way that they describe."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline import envs, training
from jaxrl_offline.data import load_dataset
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.settings import static

_TASK = "pointmaze-medium-navigate-singletask-task1-v0"
_EPISODE = 1000
_NOISE = 0.5
_SMALL = {"hidden": (128, 128), "actor_lr": 1e-3}
_AGENTS = {
    "bc": _SMALL,
    "fql": _SMALL | {"critic_lr": 1e-3, "chunk": 5, "target_rate": 0.02, "flow_steps": 5, "alpha": 1.0},
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """fql against bc, from a log that wanders between random cells."""

    episodes: int = static(100, at_least=1, at_most=10_000)
    """Of 1,000 steps each. OGBench's own log has 1,000."""
    steps: int = static(15_000, at_least=1)
    """Gradient steps."""
    seeds: tuple[int, ...] = static((0, 1, 2), at_least=0)


def run(settings: Settings) -> Report:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "wandering.npz")
        np.savez(file, **wandering(settings.episodes))
        data = load_dataset(file, ogbench_task=_TASK)
        for agent, config in _AGENTS.items():
            options: dict[str, Any] = {"steps": settings.steps, "eval_every": settings.steps, "eval_episodes": 30}
            runs = training.train(agent, data, Path(scratch, agent), config, seeds=settings.seeds, **options)
            scores = np.array([run.normalized_score for run in runs], float)
            rows.append({"agent": agent, "success": scores.mean(), "worst": scores.min(), "best": scores.max()})

    def draw(axes: Any) -> None:
        axes.bar(column(rows, "agent"), column(rows, "success"))
        axes.set(ylabel="success, %", ylim=(0, 100))

    return Report({f"Success on {_TASK}, in %": rows}, ["The log is generated, so no published score applies."], draw)


def wandering(episodes: int) -> dict[str, Any]:
    """In OGBench's layout. It heads for one random cell after another by the shortest way, with noisy actions."""
    rng = np.random.default_rng(0)
    rows = []
    with envs.make_env(f"ogbench:{_TASK}") as env:
        maze: Any = env.unwrapped
        cells = np.array([maze.ij_to_xy(cell) for cell in np.argwhere(maze.maze_map == 0)], float)
        for episode in range(episodes):
            env.reset(seed=episode)
            place, goal = rng.choice(cells, 2)
            maze.set_xy(place)
            for time in range(_EPISODE + 1):
                while np.linalg.norm(goal - place) < 1:
                    goal = rng.choice(cells)
                heading = maze.get_oracle_subgoal(place, goal)[0] - place
                action = np.clip(heading / np.linalg.norm(heading) + rng.normal(0, _NOISE, 2), -1, 1)
                rows.append((place, action, time == _EPISODE))
                place, *_ = maze.step(action)
    places, actions, finals = (np.array(x, np.float32) for x in zip(*rows, strict=True))
    return {"observations": places, "actions": actions, "terminals": finals, "qpos": places}
