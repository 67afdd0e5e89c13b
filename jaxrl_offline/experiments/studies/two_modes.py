"""A log that passes an obstacle on both sides. A flow keeps both ways, and their mean hits it."""

import dataclasses
import tempfile
from typing import Any

import gymnasium
import numpy as np

from jaxrl_offline import envs, training
from jaxrl_offline.data import Dataset
from jaxrl_offline.experiments.report import Report
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.settings import static

_SMALL = {"hidden": (64, 64), "batch_size": 128, "actor_lr": 3e-3}
_AGENTS = {"bc": _SMALL | {"stochastic": True}, "fql": _SMALL | {"discount": 0.9}, "ifql": _SMALL | {"discount": 0.9}}
_STRIDE = 0.25
_HALF_WIDTH = 0.15
_NEAR_SIDE, _FAR_SIDE = 0.1, 0.6


class Obstacle(gymnasium.Env):
    """From the origin to y = 1, past a block that ends the episode."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._place = self.np_random.uniform(-0.02, 0.02, 2)
        self._time = 0
        return self._place.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        x, y = self._place = self._place + _STRIDE * action
        self._time += 1
        has_hit = abs(x) < _HALF_WIDTH and _NEAR_SIDE < y < _FAR_SIDE
        return self._place.astype(np.float32), float(y >= 1), has_hit or y >= 1, self._time == 20, {}


@dataclasses.dataclass(frozen=True)
class Settings:
    """A Gaussian clone and the flow policies, on a log with two good modes."""

    steps: int = static(3000, at_least=1)
    """Gradient steps."""
    seeds: tuple[int, ...] = static((0, 1, 2), at_least=0)


def run(settings: Settings) -> Report:
    sides = [lambda place, x=x: np.where(abs(place[:, :1]) < 0.1, [x, 0.7], [0.0, 0.7]) for x in (-0.9, 0.9)]
    data = envs.collect(Obstacle, 400, sides, noise=0.05)
    logs = {"the log": [data]}

    def roll_out(policies: dict[int, Policy], sample: bool = False) -> list[Dataset]:
        return [envs.collect(Obstacle, 200, policy, seed=1 + seed, sample=sample) for seed, policy in policies.items()]

    clones, flows, choosers = (_trained(agent, data, settings) for agent in _AGENTS)
    logs["bc, its mean"] = roll_out(clones)
    logs["bc, sampled"] = roll_out(clones, sample=True)
    logs["a flow alone"] = roll_out({seed: x.with_settings(act_samples=1) for seed, x in choosers.items()})
    logs["fql"] = roll_out(flows)
    logs["ifql"] = roll_out(choosers)

    rows = []
    for name, own in logs.items():
        successes = [log.episode_returns.mean() for log in own]
        lefts = [np.mean(log.steps.next_observation[log.episode_starts, 0] < 0) for log in own]
        row = {"policy": name, "success": np.mean(successes), "worst": min(successes), "best": max(successes)}
        rows.append(row | {"least going left": min(lefts), "most going left": max(lefts)})

    def draw(panels: Any) -> None:
        for axes, name in zip(panels, ("bc, sampled", "fql"), strict=True):
            axes.fill_between([-_HALF_WIDTH, _HALF_WIDTH], _NEAR_SIDE, _FAR_SIDE, color="lightgray")
            axes.scatter(*logs[name][0].steps.next_observation.T, s=3)
            axes.set(title=name, xlim=(-0.6, 0.6), ylim=(0, 1.2))

    return Report({"Shares of 200 episodes, over seeds": rows}, [], draw, panels=2)


def _trained(agent: str, data: Dataset, settings: Settings) -> dict[int, Policy]:
    with tempfile.TemporaryDirectory() as out:
        runs = training.train(agent, data, out, _AGENTS[agent], env="none", steps=settings.steps, seeds=settings.seeds)
        return {run.seed: load_policy(run.path) for run in runs}
