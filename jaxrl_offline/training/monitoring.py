"""How a run is doing: whether its values are possible, and the user's callback."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxrl_offline.agents import Agent
from jaxrl_offline.policy.trained import Policy
from jaxrl_offline.training.problem import Problem

_BLOWN_UP = 10


@dataclasses.dataclass(frozen=True)
class Progress:
    """What a callback is given at each row of metrics. If it returns True, that run is saved and left unfinished."""

    path: str
    seed: int
    step: int
    metrics: dict[str, float]
    policy: Policy
    state: Any
    """The agent's whole state, as NumPy arrays. Changing it does not change the run."""


Callback = Callable[[Progress], bool | None]


def value_range(agent: Agent, config: Any, problem: Problem) -> tuple[float, float] | None:
    """Returns the least and greatest value that the rewards allow. On the way to a goal each step costs 1."""
    discount = getattr(config, "discount", 1)
    if discount >= 1:
        return None
    return (-1 / (1 - discount), 0.0) if agent.needs_goal else problem.value_range(discount)


def impossible_values(
    row: dict[str, float], allowed: tuple[float, float] | None, times: float = 1, least: float = 1
) -> str | None:
    if "critic/q" not in row or "online/steps" in row or allowed is None:
        return None
    low, high = allowed
    # Untrained critics start at zero, and entropy bonuses and penalties shift values a little.
    margin = times * max(abs(low), abs(high), least)
    if low - margin <= row["critic/q"] <= high + margin:
        return None
    return (
        f"Q-values average {row['critic/q']:.4g} at step {row['step']:,}, "
        f"but the rewards only allow {low:.4g} to {high:.4g}"
    )


def blown_up(row: dict[str, float], config: Any, allowed: tuple[float, float] | None) -> str | None:
    """Tells whether values far exceed what the rewards allow, even with an entropy bonus of about 1 at each step."""
    horizon = 1 / max(1 - getattr(config, "discount", 0), 1e-6)
    return impossible_values(row, allowed, _BLOWN_UP, horizon)


def vanished_weights(row: dict[str, float]) -> str | None:
    if not row.get("actor/weight_mean", 1) < 1e-4:
        return None
    return (
        f"the behaviour cloning weights average {row['actor/weight_mean']:.2g} at step {row['step']:,}, so the "
        "policy learns nothing. Raise the temperature, or bring the rewards nearer 0 with --reward-shift and "
        "--reward-scale"
    )
