"""The noise that gives a deterministic continuous policy a density."""

from typing import Any

import numpy as np

from jaxrl_offline.data.spaces import Box


def noisy_actions(centre: np.ndarray, noise: float, space: Box) -> Any:
    """Returns a SciPy distribution around each action, with a standard deviation of `noise` times half the range.

    It is truncated rather than clipped: clipping piles mass on the bounds, where no density could describe it.
    """
    from scipy.stats import truncnorm

    scale = noise * np.subtract(space.high, space.low) / 2
    return truncnorm((space.low - centre) / scale, (space.high - centre) / scale, centre, scale)
