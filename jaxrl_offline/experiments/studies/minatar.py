"""Offline agents on the replay of a partly trained DQN in MinAtar's games (Young and Tian 2019)."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_offline import envs, training
from jaxrl_offline.data import Dataset, join
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.io.sources import save_dataset
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import static

_NETWORK = {"hidden": (128,), "batch_size": 32}
_Q_LEARNING = _NETWORK | {"critic_lr": 1e-3, "target_every": 200}
_AGENTS = {
    "bc": _NETWORK | {"actor_lr": 1e-3},
    "bcq": _Q_LEARNING,
    "cql": _Q_LEARNING | {"cql_weight": 0.1},
}
_EXPLORATION = 0.2
_ROUNDS = 4


@dataclasses.dataclass(frozen=True)
class Settings:
    """cql and bcq against bc and the log, on frames."""

    games: tuple[str, ...] = ("breakout", "space-invaders")
    rows: int = static(100_000, at_least=_ROUNDS)
    """Steps in each game's log."""
    steps: int = static(10_000, at_least=_ROUNDS)
    """Gradient steps of each agent. The DQN that logs has half as many in each of its rounds."""
    episodes: int = static(100, at_least=1)
    """Episodes in each evaluation."""
    seeds: tuple[int, ...] = static((0, 1, 2), at_least=0)
    logs: Path | None = None
    """A folder to keep the logs in."""


def replay_of_dqn(env: str, settings: Settings, folder: Path) -> Dataset:
    """Logs in equal rounds: first at random, and then with a double DQN that has learned from the rounds so far."""
    rounds = [envs.collect(env, rows=settings.rows // _ROUNDS)]
    earlier = None
    for number in range(1, _ROUNDS):
        out = folder / f"round-{number}"
        options: dict[str, Any] = {"steps": settings.steps // 2, "init_from": earlier, "env": "none", "threshold": 0}
        training.train("bcq", join(*rounds), earlier := out, _Q_LEARNING, **options)
        rounds.append(envs.collect(env, 0, load_policy(out), _EXPLORATION, number, rows=settings.rows // _ROUNDS))
    return join(*rounds)


def run(settings: Settings) -> Report:
    rows = []
    for game in settings.games:
        with tempfile.TemporaryDirectory() as scratch:
            data = replay_of_dqn(f"minatar:{game}", settings, Path(scratch))
            if settings.logs:
                save_dataset(data, settings.logs / f"{game}.hdf5", overwrite=True)
            rows.append(
                {"game": game, "agent": "the log", "return": data.episode_returns.mean(), "worst": None, "best": None}
            )
            for agent, config in _AGENTS.items():
                options: dict[str, Any] = {"steps": settings.steps, "eval_episodes": settings.episodes}
                runs = training.train(agent, data, Path(scratch, agent), config, seeds=settings.seeds, **options)
                found = np.array([run.return_mean for run in runs], float)
                rows.append(
                    {"game": game, "agent": agent, "return": found.mean(), "worst": found.min(), "best": found.max()}
                )

    def draw(axes: Any) -> None:
        axes.barh([f"{row['game']}, {row['agent']}" for row in rows], column(rows, "return"))
        axes.set(xlabel="return")

    return Report({"Mean return, and that of the worst and the best seed": rows}, [], draw)
