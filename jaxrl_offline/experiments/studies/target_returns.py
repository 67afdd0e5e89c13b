"""Decision Transformer earns the return that it is asked for."""

import dataclasses
import functools
import tempfile
from typing import Any

import numpy as np

from jaxrl_offline import envs, training
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import static

_ENV = "Pendulum-v1"
_GRAVITY = 15  # the angular acceleration of a level pendulum
_CONFIG = {"hidden": (32, 32), "context": 4, "actor_lr": 3e-3, "dropout": None}
_HEIGHTS = -0.8, -0.4, 0.0, 0.4, 0.7, 1.0, 1.0, 1.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """dt on a Pendulum log of mixed quality, asked for several returns."""

    targets: tuple[float, ...] = (-1600, -1200, -800, -200)
    """The returns to ask for, beside the default."""
    steps: int = static(10_000, at_least=1)
    """Gradient steps."""
    seeds: tuple[int, ...] = static((0, 1, 2), at_least=0)


def _swing(height: float, observation: np.ndarray) -> np.ndarray:
    """Pumps the energy to that of resting at a height from -1 to 1 (Åström and Furuta 2000). At 1 it also balances."""
    cosine, sine, speed = observation.T
    missing = _GRAVITY * (height - cosine) - speed**2 / 2
    pump = 2 * np.tanh(0.2 * missing * speed)
    balance = -10 * np.arctan2(sine, cosine) - 2 * speed
    return np.clip(np.where((height >= 1) & (cosine > 0.9), balance, pump), -2, 2)[:, None]


def run(settings: Settings) -> Report:
    data = envs.collect(_ENV, 240, [functools.partial(_swing, height) for height in _HEIGHTS], noise=0.1)
    with tempfile.TemporaryDirectory() as scratch:
        runs = training.train("dt", data, scratch, _CONFIG, env="none", steps=settings.steps, seeds=settings.seeds)
        policies = {run.seed: load_policy(run.path) for run in runs}

    default = policies[settings.seeds[0]].spec.top_return
    rows = []
    for target in (*settings.targets, default):
        asked = {seed: policy.with_settings(target_return=target) for seed, policy in policies.items()}
        returns = [envs.evaluate(policy, _ENV, 30, seed).return_mean for seed, policy in asked.items()]
        rows.append({"target": target, "return": np.mean(returns), "worst": min(returns), "best": max(returns)})

    def draw(axes: Any) -> None:
        axes.plot(column(rows, "target"), column(rows, "return"), marker="o")
        axes.axline((0, 0), slope=1, color="gray", linestyle="--")
        axes.set(xlabel="target", ylabel="return")

    notes = [f"The log's mean return is {data.episode_returns.mean():,.0f}. The last target is the default."]
    return Report({"Return by target, over seeds": rows}, notes, draw)
