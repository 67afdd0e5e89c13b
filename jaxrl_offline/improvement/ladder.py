"""The candidates to train, from a clone of the logging policy to a bold one, with sizes that follow the data."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.estimators import fqe
from jaxrl_offline.estimators.q_function import return_mean_and_spread

CLONE = "bc"

_BATCH = 256
_LR = 1e-3
_PASSES = 100
_STEPS_PER_HORIZON = 100
_FEWEST_STEPS = 2400
# For each width, the steps that leave two cores time to judge the candidates within the default minutes.
_MOST_STEPS = {64: 30_000, 128: 18_000, 256: 9_000}
_HORIZONS = 30  # backups in a run
_MAX_DISCOUNT = 0.99
_SPREAD = 3.0  # of the returns, as training sees them
_KEPT = 6


class Rung(NamedTuple):
    """One sweep: an agent, its settings, and the values of those that make it bolder."""

    agent: str
    config: dict[str, Any]
    grid: dict[str, list[Any]]
    options: dict[str, Any]
    checkpoints: list[int] | None = None
    """The steps whose policies are candidates. None stands for the last alone."""


def rungs(data: Dataset, discount: float, horizon: int | None, effort: float, cost: tuple[str, ...]) -> list[Rung]:
    """Plans the ladder for the episodes to learn from. `effort` multiplies the steps."""
    is_discrete = isinstance(data.action_space, Discrete)
    discount = _training_discount(data, discount, horizon)
    ahead = reach(data, discount, horizon)
    width = _width(data, effort)
    wanted = max(_PASSES * len(data) / _BATCH, _STEPS_PER_HORIZON * ahead, _FEWEST_STEPS)
    every = max(round(min(wanted, _MOST_STEPS[width]) * effort / _KEPT), 50)
    steps = _KEPT * every

    networks = {"hidden": (width, width), "batch_size": _BATCH}
    clone = Rung(CLONE, networks | {"actor_lr": _LR}, {}, {"steps": steps})
    if is_discrete and data.is_one_step:
        return [
            clone,
            Rung("tree", {"cost": cost}, {"depth": [1, 2, 3]}, {}),
            Rung("drlearner", {"cost": cost}, {}, {}),
        ]

    target_rate = float(f"{np.clip(_HORIZONS * ahead / steps, 0.005, 0.2):.2g}")
    critics = networks | {"critic_lr": _LR, "discount": discount, "target_rate": target_rate, "layer_norm": True}
    options = {"steps": steps, "keep_every": every, **_reward_units(data, discount)}
    kept = [every, 3 * every, steps] if effort >= 0.5 else [2 * every, steps]
    if is_discrete:
        return [
            clone,
            Rung("awac", critics | {"actor_lr": _LR}, {"temperature": [0.3]}, options, kept),
            Rung("cql", critics, {"cql_weight": [2.0, 0.3, 0.03]}, options, kept),
        ]
    size = data.steps.action.shape[1]
    penalties = [float(f"{weight / size:.2g}") for weight in (3, 0.3, 0.03)]
    return [
        clone,
        Rung("iql", critics | {"actor_lr": _LR, "scale_rewards": False}, {"beta": [10.0]}, options, kept),
        Rung("rebrac", critics | {"critic_penalty": 0.0}, {"actor_penalty": penalties}, options, kept),
    ]


def reach(data: Dataset, discount: float, horizon: int | None) -> float:
    """Estimates how many steps a value depends on, in a log whose episodes may be short."""
    return min(fqe.look_ahead(data, discount, horizon), 3 * float(data.episode_lengths.mean()))


def _training_discount(data: Dataset, discount: float, horizon: int | None) -> float:
    """Agents do not see the time, so a discount stands in for a horizon that cuts the episodes short."""
    if horizon and not np.mean(data.steps.terminal[data.episode_ends - 1] & (data.episode_lengths <= horizon)) > 0.5:
        discount = min(discount, 1 - 1 / horizon)
    return round(min(discount, _MAX_DISCOUNT), 4)


def _width(data: Dataset, effort: float) -> int:
    inputs = data.steps.observation.shape[1] + data.steps.action[0].size
    if inputs <= 10 or len(data) < 10_000:
        return 64
    return 256 if len(data) >= 100_000 and effort >= 3 else 128


def _reward_units(data: Dataset, discount: float) -> dict[str, float]:
    """Gives the returns a fixed spread, so that a rung is as bold in one log's units as in another's."""
    lengths = data.episode_lengths[data.steps.terminal[data.episode_ends - 1]]
    # A shift pays for each step, so it would change the problem if a policy could end its episode sooner.
    centre = 0.0 if len(lengths) and np.ptp(lengths) else float(data.steps.reward.mean(dtype=float))
    centred = dataclasses.replace(data, steps=data.steps.replace(reward=data.steps.reward - np.float32(centre)))
    scale = float(f"{_SPREAD / return_mean_and_spread(centred, discount)[1]:.3g}")
    return {"reward_scale": scale, "reward_shift": float(f"{-scale * centre:.7g}") + 0.0}
