"""Recognising training rows by their observations alone: exactly, or nearly, as after rounding or in other units."""

import math
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import clusters, hashing
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.scaling import mean_and_scale

_PROBES = 1024
_MOST_MIXTURES = 12
_FEWEST_ROWS_SEARCHED = 32_768
_DISTANCES_AT_ONCE = 2**21
_FEWEST_CLUSTERS = 5
_MOST_CHANCE_MATCHES = 0.02
# In d dimensions an independent row comes this much closer than the next one with a chance of the ratio to the d.
_RATIOS = 0.1, 0.6


class Cases(NamedTuple):
    """A fingerprint of the training cases: the observations, or people's fixed features where the data have people."""

    columns: np.ndarray
    are_people: np.ndarray
    are_distinct: np.ndarray
    """False where cases recur by chance, as the states of a small environment do."""
    hashes: np.ndarray
    """Sorted hashes of the training cases. They are kept for tables and for people, and only if cases are distinct."""
    mean: np.ndarray
    scale: np.ndarray
    probes: np.ndarray
    """A sample of the training cases, projected to fewer dimensions so that no row can be recovered."""
    spacing: np.ndarray
    """Each probe's distance to the nearest training case of another cluster."""
    rows: np.ndarray
    """Each probe's row in the data."""
    layout: np.ndarray
    """The sum of hashes of the episodes' ends, and that of the actions in their places."""

    @classmethod
    def all_of(cls, data: Dataset, trained: np.ndarray) -> list["Cases"]:
        """Fingerprints the episodes that `trained` marks: by all values, and by a table's numbers alone.

        The second still matches if the levels of categories are renamed.
        """
        data = clusters.with_found(data)
        cluster = clusters.of_found(data)
        compared = [np.arange(data.steps.observation.shape[1])]
        if data.schema and 1 < len(data.schema.amounts) < len(data.schema.features):
            compared.append(data.schema.amounts)
        return [cls._of(data, cluster, trained, columns) for columns in compared]

    @classmethod
    def _of(cls, data: Dataset, cluster: np.ndarray, trained: np.ndarray, compared: np.ndarray) -> "Cases":
        fixed = _features_of_people(data, cluster, compared)
        columns = compared if fixed is None else fixed
        rows = np.flatnonzero(trained[data.episode_of_step]) if fixed is None else data.episode_starts[trained]
        cluster = cluster[data.episode_of_step]
        values = data.steps.observation

        is_kept = bool(data.schema) or fixed is not None
        hashed = rows if is_kept else rows[: 4 * _FEWEST_ROWS_SEARCHED]
        hashes = _distinct(hashing.hashes_of(values[np.ix_(hashed, columns)]), cluster[hashed])
        searched = _sample(rows, _FEWEST_ROWS_SEARCHED)
        probed = _sample(searched, _PROBES)
        mean, scale = mean_and_scale(values[np.ix_(searched, columns)])
        probes, points = (_mixtures((values[np.ix_(own, columns)] - mean) / scale) for own in (probed, searched))
        spacing, *_ = _two_nearest(probes, points, cluster[searched], cluster[probed])
        kinds = np.asarray(fixed is not None), np.asarray(hashes is not None)
        hashes = hashes if is_kept and hashes is not None else np.empty(0, np.uint64)
        nearness = probes.astype(np.float32), spacing.astype(np.float32), probed
        return cls(columns, *kinds, hashes, mean, scale, *nearness, _layout(data))

    def among(self, observation: np.ndarray) -> np.ndarray:
        """Marks the rows that are exactly training cases."""
        if not len(self.hashes):
            return np.zeros(len(observation), bool)
        hashes = hashing.hashes_of(observation[:, self.columns])
        return self.hashes[np.searchsorted(self.hashes[:-1], hashes)] == hashes

    def are_in(self, data: Dataset) -> bool:
        return self.are_in_place(data) or (self._tell_of(data) and self.are_near(data))

    def _tell_of(self, data: Dataset) -> bool:
        """Tells whether a repeated case is evidence that the data were trained on."""
        return bool(self.are_distinct) and not (self.are_people and clusters.are_waived(data))

    def are_in_place(self, data: Dataset) -> bool:
        """Tells whether these are the same rows in the same order, whatever their digits and units."""
        has_same_ends, has_same_actions = self.layout == _layout(data)
        # The states of a balanced design come in the same order in every log.
        if not (has_same_ends and (self._tell_of(data) or has_same_actions)):
            return False
        # The same step of the next episode, since all episodes may take a similar course.
        episode = (data.episode_of_step[self.rows] + 1) % len(data.episode_ends)
        others = np.minimum(data.episode_starts[episode] + data.time_of_step[self.rows], data.episode_ends[episode] - 1)
        if self.are_people:
            others = np.random.default_rng(0).permutation(self.rows)
        here, there = (data.steps.observation[np.ix_(rows, self.columns)] for rows in (self.rows, others))
        centre = self.probes.mean(axis=0)
        for mean, scale in (self.mean, self.scale), mean_and_scale(here):
            offset = centre - _mixtures((here - mean) / scale).mean(axis=0)
            own, other = (np.square(_mixtures((x - mean) / scale) + offset - self.probes).sum() for x in (here, there))
            if own < 0.25 * other:
                return True
        return False

    def are_near(self, data: Dataset) -> bool:
        """Tells whether the rows are closer to the training cases than to the rows of their own other clusters."""
        if (cluster := clusters.of(data)).max() < _FEWEST_CLUSTERS:
            return False
        rows = data.episode_starts if self.are_people else np.arange(len(data.usable))
        rows = _sample(rows, max(_FEWEST_ROWS_SEARCHED, len(rows) // 32))
        cluster = cluster[data.episode_of_step[rows]]
        values = data.steps.observation[np.ix_(rows, self.columns)]
        mean, scale = mean_and_scale(values)
        in_own_units = _mixtures((values - mean) / scale)
        own = _sample(np.arange(len(rows)), _PROBES)
        nearest, second, _ = _two_nearest(in_own_units[own], in_own_units, cluster, cluster[own])
        by_chance = [np.mean(nearest < ratio * second) for ratio in _RATIOS]

        for points in _mixtures((values - self.mean) / self.scale), in_own_units:
            nearest, second, match = _two_nearest(self.probes, points, cluster)
            for ratio, expected in zip(_RATIOS, by_chance, strict=True):
                if _exceeds(nearest < ratio * np.minimum(second, self.spacing), match, expected):
                    return True
        return False


def _features_of_people(data: Dataset, cluster: np.ndarray, compared: np.ndarray) -> np.ndarray | None:
    """Finds the columns by which a policy could tell clusters apart: constant ones, or else nearly constant ones."""
    if data.episode_clusters is None:
        return None
    starts = data.steps.observation[data.episode_starts]
    for nearly in False, True:
        columns = compared[clusters.fixed_columns(starts[:, compared], cluster, nearly)]
        if len(columns) and _distinct(hashing.hashes_of(starts[:, columns]), cluster) is not None:
            return columns
    return None


def _distinct(hashes: np.ndarray, cluster: np.ndarray) -> np.ndarray | None:
    """Returns the cases unique to one cluster, or None if a new cluster would often repeat one (Good 1953)."""
    order = np.lexsort((cluster, hashes))
    is_first = np.append(True, (np.diff(hashes[order]) != 0) | (np.diff(cluster[order]) != 0))
    distinct, count = np.unique(hashes[order[is_first]], return_counts=True)
    chance = 2 * np.sum(count == 2) / len(np.unique(cluster))
    return distinct[count == 1] if chance <= _MOST_CHANCE_MATCHES and 2 * np.sum(count == 1) > count.sum() else None


def _exceeds(is_close: np.ndarray, cluster: np.ndarray, expected: float) -> bool:
    """Tests for twice the expected share, by three standard errors. Probes that match one cluster count as one."""
    excess = is_close - 2 * expected - 1 / len(is_close)
    variance = np.square(np.bincount(cluster, excess - excess.mean())).sum()
    return len(np.unique(cluster[is_close])) >= _FEWEST_CLUSTERS and excess.sum() > 3 * np.sqrt(variance)


def _two_nearest(
    queries: np.ndarray, points: np.ndarray, cluster: np.ndarray, apart_from: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the distances to the two nearest clusters, and the nearer one. `apart_from` is each query's own."""
    found = []
    lengths = np.square(points).sum(axis=1)
    for block in np.array_split(np.arange(len(queries)), 1 + len(queries) * len(points) // _DISTANCES_AT_ONCE):
        squared = lengths - 2 * np.float64(queries[block]) @ points.T
        if apart_from is not None:
            squared[cluster == apart_from[block, None]] = np.inf
        match = cluster[squared.argmin(axis=1)]
        nearest = squared.min(axis=1)
        squared[cluster == match[:, None]] = np.inf
        found.append((nearest, squared.min(axis=1), match))
    nearest, second, match = map(np.concatenate, zip(*found, strict=True))
    # The floor keeps two exact ties from differing by their rounding.
    nearest, second = np.sqrt((np.stack([nearest, second]) + np.square(queries, dtype=float).sum(axis=1)).clip(1e-10))
    return nearest, second, match


def _mixtures(standard: np.ndarray) -> np.ndarray:
    """Returns a fixed orthogonal projection. Stored runs depend on it."""
    width = standard.shape[1]
    size = min(math.ceil(2 * width / 3), _MOST_MIXTURES)
    numbers = hashing.hashes_of(np.arange(width * size)[:, None]).reshape(width, size) / 2.0**64 - 0.5
    left, _, right = np.linalg.svd(numbers, full_matrices=False)
    return standard @ (left @ right)


def _sample(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def _layout(data: Dataset) -> np.ndarray:
    rows = np.arange(0, len(data.usable), 1 + len(data.usable) // _PROBES)
    parts = data.episode_ends[:, None], np.column_stack([rows, data.steps.action[rows]])
    return np.array([hashing.hashes_of(part).sum() for part in parts])
