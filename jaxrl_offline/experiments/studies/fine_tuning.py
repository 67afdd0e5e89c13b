"""Online fine-tuning from a poor log, compared with offline training alone and with learning from scratch."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from jaxrl_offline import envs, training
from jaxrl_offline.agents import Replay, cql
from jaxrl_offline.data import Dataset
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.runs.folder import RunFolder
from jaxrl_offline.settings import static

_DISCOUNT = 0.97
_SHARED = {"hidden": (64, 64), "actor_lr": 1e-3, "critic_lr": 1e-3}
_SHARED |= {"batch_size": 128, "discount": _DISCOUNT, "target_rate": 0.05, "layer_norm": True}
_CQL = _SHARED | {"action_samples": 2, "cql_weight": 5.0}
_RLPD = _SHARED | {"critics": 4, "target": "pair", "objective": "std", "uncertainty_weight": 0.0}
# Each method's agent and settings, and whether it trains offline first.
_METHODS: dict[str, tuple[str, dict[str, Any], bool]] = {
    "cql": ("cql", _CQL, True),
    "cal-ql": ("cql", _CQL | {"calibrate": True}, True),
    "fql": ("fql", _SHARED | {"alpha": 20.0, "flow_steps": 4}, True),
    "rlpd": ("ensemble", _RLPD, False),
    "scratch": ("ensemble", _RLPD | {"offline_share": 0.0}, False),
}


class Detour(gymnasium.Env):
    """A unit square with a wall from its left side to x = 0.7. Each step costs 1, until the goal behind the wall."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._place = self.np_random.uniform(0.1, 0.3, 2)
        self._time = 0
        return self._place.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        x, y = np.clip(self._place + 0.1 * action, 0, 1)
        if x < 0.7 and (y < 0.5) != (self._place[1] < 0.5):
            y = self._place[1]
        self._place = np.array([x, y])
        self._time += 1
        return self._place.astype(np.float32), -1.0, bool(x < 0.2 and y > 0.5), self._time == 100, {}


def _dawdle(places: np.ndarray) -> np.ndarray:
    x, y = places.T[..., None]
    return 0.25 * np.select([y > 0.7, x > 0.8], [[-1, 0], [0, 1]], [1, 0])


@dataclasses.dataclass(frozen=True)
class Settings:
    """Online fine-tuning on a walk round a wall, from a log of a slow policy."""

    methods: tuple[str, ...] = tuple(_METHODS)
    """The methods to run. scratch is rlpd without the log."""
    steps: int = static(3000, at_least=1)
    """Gradient steps on the log alone, for all but rlpd and scratch."""
    online_steps: int = static(400, at_least=1)
    """Steps in the simulator."""
    updates_per_step: int = static(8, at_least=1)
    """Gradient steps after each step in the simulator."""
    seeds: tuple[int, ...] = static((0, 1, 2), at_least=0)


def run(settings: Settings) -> Report:
    for name in set(settings.methods) - _METHODS.keys():
        raise InputError(f"There is no method {name!r}. {suggestion(name, _METHODS)}")
    data = envs.collect(Detour, 30, _dawdle, noise=0.05)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [_method(name, data, Path(scratch, name), settings) for name in settings.methods]

    def draw(axes: Any) -> None:
        axes.plot(settings.methods, np.array(column(rows, "offline"), float), "o", label="offline")
        axes.plot(settings.methods, column(rows, "online"), "s", label="after the online steps")
        axes.axhline(data.episode_returns.mean(), color="gray", linestyle="--", label="the log")
        axes.set(ylabel="return")
        axes.legend()

    notes = [
        f"The log's mean return is {data.episode_returns.mean():,.0f}.",
        "value gap: the offline critics' value of the policy's actions at logged states, minus the logged return.",
    ]
    return Report({"Means over seeds": rows}, notes, draw)


def _method(name: str, data: Dataset, out: Path, settings: Settings) -> dict[str, Any]:
    agent, config, pretrains = _METHODS[name]
    steps = settings.steps * pretrains
    online: dict[str, Any] = {"online_steps": settings.online_steps, "updates_per_step": settings.updates_per_step}
    recording: dict[str, Any] = {"env": Detour, "eval_episodes": 30, "keep_every": steps or None}
    runs = training.train(agent, data, out, steps=steps, seeds=settings.seeds, **config | online | recording)
    returns = np.array([run.return_mean for run in runs], float)
    row = {"method": name, "offline": None, "online": returns.mean(), "worst": returns.min(), "best": returns.max()}
    if not pretrains:
        return row | {"value gap": None, "least gap": None, "greatest gap": None}
    scored: Rows = [x for run in runs for x in RunFolder(run.path).metrics("eval/return_mean")]
    row["offline"] = np.mean([x["eval/return_mean"] for x in scored if x["step"] == steps])
    gaps = [_value_gap(load_policy(run.path, step=steps), data) for run in runs]
    return row | {"value gap": np.mean(gaps), "least gap": min(gaps), "greatest gap": max(gaps)}


def _value_gap(policy: Policy, data: Dataset) -> float:
    observation = data.transitions.observation
    replay = Replay.create(data, policy.scaler)
    logged = replay.map(lambda batch: cql.logged_value(replay, batch.row, _DISCOUNT, policy.spec.longest_episode))
    return float(policy.q_values(observation, policy(observation)).mean() - logged.mean())
