"""Checks for numbers whose size would dominate training: an outlier, a large offset, or rewards in an odd unit."""

import numpy as np

from jaxrl_offline.errors import InputError

_ROWS_PROBED = 10_000
_FEWEST_VALUES = 10
_MOST_OUTLIERS = 3
_MOST_OUTLIER_SHARE = 0.01
_OUTLIER_FACTOR = 30
_LARGE = 1e5
_COARSE = 0.05
# The agents' defaults were tuned on rewards of these sizes.
_USUAL_REWARDS = 0.1, 30


def stray_cell(values: np.ndarray) -> tuple[int, int] | None:
    """Finds the row and column of an outlier, such as 9999, that lies far beyond the column's own tail."""
    sample = values[:: 1 + len(values) // _ROWS_PROBED]
    low, high = np.quantile(sample, [2 * _MOST_OUTLIER_SHARE, 1 - 2 * _MOST_OUTLIER_SHARE], axis=0, method="nearest")
    for column in np.flatnonzero(values.max(axis=0) - values.min(axis=0) > _OUTLIER_FACTOR / 4 * (high - low)):
        distinct = np.unique(values[:, column]).astype(float)
        if len(distinct) < _FEWEST_VALUES + _MOST_OUTLIERS:
            continue
        centre = np.median(distinct)
        distance = np.sort(np.abs(distinct - centre))
        for last_usual in range(-1 - _MOST_OUTLIERS, -1):
            tail = distance[last_usual] / np.median(distance)
            is_far = np.abs(values[:, column] - centre) > max(_OUTLIER_FACTOR, tail) * distance[last_usual]
            if 0 < is_far.sum() <= max(1, _MOST_OUTLIER_SHARE * len(values)):
                return int(is_far.argmax()), int(column)
    return None


def check_precision(values: np.ndarray, name: str) -> None:
    """Refuses a column that float32 would round into a few steps, such as 1e9 plus a little."""
    values = values.reshape(len(values), -1)
    if values.dtype.itemsize < 4 or values.dtype == np.float32:
        return
    sample = values[:: 1 + len(values) // _ROWS_PROBED].astype(float)
    for column in np.flatnonzero(np.abs(sample).min(axis=0) > _LARGE):
        own = sample[:, column]
        if own.std() > 1e-13 * abs(own[0]) and (own - own.astype(np.float32)).std() > _COARSE * own.std():
            place = f"{name}, column {column}" if values.shape[1] > 1 else name
            raise InputError(
                f"{place} lies near {own.mean():.6g} and varies by only {own.std():.2g}, which float32 "
                f"cannot hold. Subtract {own.min():.0f} from it"
            )


def reward_unit(reward: np.ndarray) -> float:
    """Returns the factor that brings the rewards' typical difference to 1 if its size is unusual, and otherwise 1."""
    differences = np.abs(reward - np.median(reward))
    size = float(differences[differences > 0].mean(dtype=float) if differences.any() else abs(reward[0]))
    return 1.0 if not size or _USUAL_REWARDS[0] <= size <= _USUAL_REWARDS[1] else 1 / size
