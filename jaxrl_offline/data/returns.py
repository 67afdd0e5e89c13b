"""Discounted returns of logged episodes, computed on the host."""

import chex
import numpy as np

from jaxrl_offline.data.dataset import Dataset


def returns_to_go(reward: np.ndarray, data: Dataset, discount: float) -> np.ndarray:
    """Sums the discounted rewards from each step to the end of its episode, in float64."""
    from scipy import signal  # here, since it takes a second to import

    chex.assert_equal_shape([reward, data.usable])
    across_episodes = np.append(signal.lfilter([1], [1, -discount], reward[::-1].astype(np.float64))[::-1], 0)
    end = data.episode_ends[data.episode_of_step]
    return across_episodes[:-1] - discount ** (end - np.arange(len(end))) * across_episodes[end]
