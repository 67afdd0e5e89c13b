"""Action spaces, in a form that can be compared and stored as JSON."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline.errors import InputError

MAX_DISCRETE = 100_000


@dataclasses.dataclass(frozen=True)
class Box:
    """Continuous actions, with a lower and an upper bound for each dimension."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike) -> "Box":
        return cls(*(tuple(np.asarray(bound, np.float32).ravel().tolist()) for bound in (low, high)))

    def __str__(self) -> str:
        ranges = [f"[{low:.4g}, {high:.4g}]" for low, high in zip(self.low, self.high, strict=True)]
        return ranges[0] if len(set(ranges)) == 1 else " x ".join(ranges)


@dataclasses.dataclass(frozen=True)
class Discrete:
    """Actions numbered from 0 to count - 1."""

    count: int

    def __str__(self) -> str:
        return f"{self.count} discrete actions"


Space = Box | Discrete


def space_from_json(fields: dict[str, Any]) -> Space:
    return Discrete(int(fields["count"])) if "count" in fields else Box.of(fields["low"], fields["high"])


def check_actions(action: np.ndarray, space: Space, source: str) -> None:
    """Refuses actions that the space cannot hold. A continuous one may overshoot by 1% of the range."""
    if isinstance(space, Discrete):
        if space.count > MAX_DISCRETE:
            raise InputError(f"{source}: actions: {space} exceed the limit of {MAX_DISCRETE:,}")
        outside = (action < 0) | (action >= space.count) | (action != np.round(action))
    else:
        low = np.array(space.low, np.float32)
        high = np.array(space.high, np.float32)
        if action.shape[1:] != low.shape:
            raise InputError(f"{source}: actions have {action[0].size} dimensions, but the bounds have {low.size}")
        if not (np.isfinite(high - low).all() and (low <= high).all()):
            raise InputError(f"The action bounds {space} must be finite, with low at most high")
        slack = 0.01 * (high - low)
        outside = ((action < low - slack) | (action > high + slack)).any(axis=1)
    if outside.any():
        row = int(outside.argmax())
        raise InputError(f"{source}: actions, row {row}: {action[row]} is outside {space}")
