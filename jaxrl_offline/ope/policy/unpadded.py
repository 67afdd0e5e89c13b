"""Feeds `sequential`'s weighted DR from unpadded steps, so that one long episode does not widen all the others."""

import numpy as np

from jaxrl_offline.data import Dataset
from jaxrl_offline.estimators import sequential
from jaxrl_offline.estimators.statistic import Statistic

_CELLS_PER_STEP = 8
_FEW_CELLS = 500_000


class Weights:
    """Products of ratios, scaled to average 1 at each time. As in `sequential`, a finished episode keeps its last."""

    def __init__(self, log_ratio: np.ndarray, data: Dataset) -> None:
        self._data = data
        time = data.time_of_step
        lengths = data.episode_lengths
        is_zero = np.isneginf(log_ratio)
        totals = running_sums(np.where(is_zero, 0, log_ratio), data)
        self._log = np.where(running_sums(is_zero, data) > 0, -np.inf, totals)
        final = self._log[data.episode_ends - 1]

        live, finished = np.full((2, lengths.max() + 1), -np.inf)
        np.logaddexp.at(live, time, self._log)
        np.logaddexp.at(finished, lengths, final)
        log_mean = np.logaddexp(live, np.logaddexp.accumulate(finished))[:-1] - np.log(len(lengths))
        self._log_mean = np.where(np.isfinite(log_mean), log_mean, 0)
        self.of_step = np.exp(self._log - self._log_mean[time])
        self.final = np.exp(final - self._log_mean[-1])

    def wdr(self, v: np.ndarray, residual: np.ndarray) -> Statistic:
        """Gives weighted DR from each step's V and residual. Times with no weight left are left to the model.

        The times that few episodes reach share one normaliser when they are resampled. The estimate is not changed.
        """
        data = self._data
        lengths = data.episode_lengths
        width = min(lengths.max(), max(_CELLS_PER_STEP * len(v), _FEW_CELLS) // len(lengths))
        rows = data.episode_starts[:, None] + np.minimum(np.arange(width), lengths[:, None] - 1)
        weights = np.column_stack([np.exp(self._log[rows] - self._log_mean[:width]), self.final])
        weighted = np.zeros_like(weights)
        np.add.at(weighted, (data.episode_of_step, np.minimum(data.time_of_step, width)), self.of_step * residual)
        return sequential.wdr_statistic(v[data.episode_starts], weighted, weights, zero_if_no_weight=True)


def residuals(reward: np.ndarray, q: np.ndarray, v: np.ndarray, data: Dataset, discount: float) -> np.ndarray:
    """Gives each step's residual in weighted DR, with no value after an episode's last step."""
    following = np.roll(v, -1)
    following[data.episode_ends - 1] = 0
    return sequential.wdr_residuals(reward, q, following, discount**data.time_of_step, discount)


def running_sums(values: np.ndarray, data: Dataset) -> np.ndarray:
    """Sums the values within each episode, up to and including each step."""
    totals = np.cumsum(values, dtype=np.float64)
    return totals - np.repeat((totals - values)[data.episode_starts], data.episode_lengths)
