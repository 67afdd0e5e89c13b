"""How far an observation lies from those that a policy was trained on."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.scaling import Scaler, mean_and_scale

_SAMPLE = 8192
_MOST_CENTRES = 256
_ROWS_PER_CENTRE = 8
_ROUNDS = 3
USUAL_SHARE = 0.99


class Support(NamedTuple):
    """The support of the training data, as the centres of clusters (Lloyd 1982), in standard units. They are averages,
    so a run holds no copy of the log.
    """

    mean: np.ndarray
    scale: np.ndarray
    centres: np.ndarray
    radius: np.ndarray

    @classmethod
    def of(cls, data: Dataset, scaler: Scaler) -> "Support":
        """Fits the centres to half of a sample, and measures the usual distance from them on the other half."""
        rng = np.random.default_rng(0)
        observation = data.steps.features
        rows = scaler.filled(observation[rng.choice(len(observation), min(len(observation), _SAMPLE), False)])
        mean, scale = mean_and_scale(rows)
        rows = (rows - mean) / scale
        fitted = rows[: (len(rows) + 1) // 2]
        measured = rows[len(rows) // 2 :]
        centres = fitted[: np.clip(len(fitted) // _ROWS_PER_CENTRE, 1, _MOST_CENTRES)]
        for _ in range(_ROUNDS):
            members = _squared_distances(fitted, centres).argmin(axis=1) == np.arange(len(centres))[:, None]
            members = members[members.sum(axis=1) >= min(2, len(fitted))]
            centres = members.astype(np.float32) @ fitted / members.sum(axis=1, keepdims=True, dtype=np.float32)
        usual = np.quantile(_squared_distances(measured, centres).min(axis=1), USUAL_SHARE)
        return cls(mean, scale, centres, np.sqrt(np.float32(max(usual, 0.01))))

    def distance(self, observation: Any) -> Any:
        """Returns the distance to the nearest centre, with missing values filled. 1% of training rows are beyond 1."""
        nearest = _squared_distances((observation - self.mean) / self.scale, self.centres).min(axis=-1)
        return nearest.clip(0) ** 0.5 / self.radius


def _squared_distances(rows: Any, centres: Any) -> Any:
    distances = rows @ (-2 * centres.T)
    distances += (centres**2).sum(axis=1)
    distances += (rows**2).sum(axis=-1, keepdims=True)
    return distances
