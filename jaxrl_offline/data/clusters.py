"""Episodes that depend on each other, found from their values: copies, and those of one person."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data import hashing
from jaxrl_offline.data.dataset import Dataset

_FEWEST_RESETS = 5
# Fewer or larger groups are population segments, and holding out whole ones would miss the requested share.
_FEWEST_CLUSTERS = 30
_LARGEST_SHARE = 0.1
_MOST_CHANGES = 0.05
_FEWEST_REPEATS = 20
_EPISODES_PROBED = 20_000
_COLUMNS_TRIED = 32
_COLUMNS_COMBINED = 7
# Segments, such as age by region, repeat about as often as their columns would if they were independent.
_TIMES_CHANCE = 1000


def of(data: Dataset) -> np.ndarray:
    """Returns each episode's cluster, from 0. Without clusters each is its own, except that copies share one."""
    return of_found(with_found(data))


def of_found(data: Dataset) -> np.ndarray:
    """Like `of`, for data from `with_found`, in which people have already been identified."""
    given = data.episode_clusters
    return _with_copies(resets_of(data) if given is None else _numbered(given), hashing.copies(data))


def of_parts(parts: Iterable[Dataset]) -> np.ndarray:
    """Gives what `of` would for all the parts joined, and holds only a few numbers for each episode."""
    hashes, given, runs_on, people = [], [], [], []
    probed: list[_Ends] = []
    left_to_probe = _EPISODES_PROBED
    fixed = None
    for part in parts:
        data = part.as_vectors
        hashes.append(hashing.whole_and_partial_hashes(data))
        given.append(data.episode_clusters)
        runs_on.append(np.zeros(len(data.episode_ends), bool) if data.episode_runs_on is None else data.episode_runs_on)
        if not _may_find_people(data):
            continue
        if left_to_probe > 0:
            probed.append(_Ends.of(data))
            left_to_probe -= len(data.episode_ends)
            if left_to_probe <= 0:
                fixed = _identifying_columns(_Ends.joined(probed))
        elif fixed:
            people.append(hashing.hashes_of(data.steps.observation[data.episode_starts][:, fixed]))

    copies = hashing.copies_among(*map(np.concatenate, zip(*hashes, strict=True)))
    cluster = None if any(own is None for own in given) else _numbered(np.concatenate(given))  # type: ignore[arg-type]
    if probed and left_to_probe > 0:
        fixed = _identifying_columns(_Ends.joined(probed))
    if fixed:
        person = _numbered(np.concatenate([*(hashing.hashes_of(own.first[:, fixed]) for own in probed), *people]))
        if _are_people(person, copies):
            cluster = person if cluster is None else _linked(cluster, person)
    return _with_copies(_resets(np.concatenate(runs_on)) if cluster is None else cluster, copies)


def resets_of(data: Dataset) -> np.ndarray:
    """Returns the reset that each episode descends from. A log that is hardly ever reset is cut at its flags."""
    return np.arange(len(data.episode_ends)) if data.episode_runs_on is None else _resets(data.episode_runs_on)


def _resets(runs_on: np.ndarray) -> np.ndarray:
    return np.arange(len(runs_on)) if np.sum(~runs_on) < _FEWEST_RESETS else np.cumsum(np.append(False, ~runs_on[1:]))


def _with_copies(cluster: np.ndarray, copies: np.ndarray | None) -> np.ndarray:
    return cluster if copies is None else _linked(cluster, copies)


def _linked(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # slow to import

    size = one.max() + other.max() + 2
    links = coo_array((np.ones(len(one)), (one, one.max() + 1 + other)), (size, size))
    return csgraph.connected_components(links, directed=False)[1][one]


def are_waived(data: Dataset) -> bool:
    return data.reading.get("cluster", "").lower() == "none"


def with_found(data: Dataset) -> Dataset:
    """Adds a cluster for each person that the features identify, unless the user has named or waived clusters."""
    given = data.episode_clusters
    if not _may_find_people(data) or (person := _by_features(data.as_vectors)) is None:
        return data
    # Files that were joined may give one person several ids.
    cluster = person if given is None else _linked(_numbered(given), person)
    return dataclasses.replace(data, episode_clusters=cluster, clusters_found_by=data.clusters_found_by or "features")


def _may_find_people(data: Dataset) -> bool:
    return not are_waived(data) and (data.episode_clusters is None or bool(data.clusters_found_by))


def could_be_people(cluster: np.ndarray) -> bool:
    sizes = np.bincount(cluster)
    return _FEWEST_CLUSTERS <= len(sizes) < len(cluster) and sizes.max() <= _LARGEST_SHARE * len(cluster)


def fixed_columns(values: np.ndarray, cluster: np.ndarray, nearly: bool = False) -> np.ndarray:
    """Finds the columns that are constant within each cluster. With `nearly`, small variations are allowed."""
    firsts = np.unique(cluster, return_index=True)[1]
    later = np.delete(np.arange(len(cluster)), firsts)[:_EPISODES_PROBED]
    # Against another cluster's values, so that a gap or a slip here and there does not hide a person.
    others = np.random.default_rng(0).integers(len(firsts), size=len(later))
    own, by_chance = (values[later] - values[firsts[whose]] for whose in (cluster[later], others))
    fixed = np.count_nonzero(own, axis=0) < _MOST_CHANGES * np.count_nonzero(by_chance, axis=0)
    wavers = np.square(own).sum(axis=0, dtype=float) < 2 * _MOST_CHANGES * np.square(by_chance).sum(axis=0, dtype=float)
    return fixed | (wavers & nearly)


class _Ends(NamedTuple):
    """Each episode's first observation, and how the longer episodes change."""

    first: np.ndarray
    changed: np.ndarray
    """Marks the columns in which the last observation differs from the first, for episodes of several steps."""

    @classmethod
    def of(cls, data: Dataset, episodes: int | None = None) -> "_Ends":
        long = np.flatnonzero(data.episode_lengths > 1)[:_EPISODES_PROBED]
        first, last = (data.steps.observation[rows[long]] for rows in (data.episode_starts, data.episode_ends - 1))
        return cls(data.steps.observation[data.episode_starts[:episodes]], first != last)

    @classmethod
    def joined(cls, parts: list["_Ends"]) -> "_Ends":
        first, changed = map(np.concatenate, zip(*parts, strict=True))
        return cls(first, changed[:_EPISODES_PROBED])


def _by_features(data: Dataset) -> np.ndarray | None:
    if not (fixed := _identifying_columns(_Ends.of(data, _EPISODES_PROBED))):
        return None
    person = _codes(data.steps.observation[data.episode_starts][:, fixed])
    return person if _are_people(person, hashing.copies(data)) else None


def _are_people(person: np.ndarray, copies: np.ndarray | None) -> bool:
    are_copies = copies is not None and copies.max() <= person.max()
    return could_be_people(person) and not are_copies


def _identifying_columns(ends: _Ends) -> list[int] | None:
    """Identifies people without ids, as sets of values that make up most of an observation and recur together."""
    steady = np.flatnonzero(ends.changed.sum(axis=0) <= _MOST_CHANGES * len(ends.changed))
    if len(steady) < 2 or len(ends.first) <= _FEWEST_CLUSTERS:
        return None
    probe = ends.first[:_EPISODES_PROBED]
    levels = np.array([len(np.unique(column)) for column in probe.T])
    graded = levels > 2
    by_levels = steady[np.argsort(-levels[steady])]
    finest = [[column] for column in by_levels if levels[column] >= _FEWEST_CLUSTERS]
    # Coarse features, such as an age and a height, tell people apart only together.
    recurring = [column for column in by_levels if levels[column] <= len(probe) / 2]
    together = [list(x) for size in (2, 3) for x in itertools.combinations(recurring[:_COLUMNS_COMBINED], size)]
    all_but_one = [np.delete(steady, place) for place in range(len(steady))] if len(steady) <= _COLUMNS_TRIED else []
    keys: list[Any] = [steady, *finest[:_COLUMNS_TRIED], *together, *all_but_one]
    guesses = (_codes(probe[:, key]) for key in keys)
    repeated = (guess for guess in guesses if len(guess) - guess.max() > _FEWEST_REPEATS)
    sets = {tuple(steady[fixed_columns(probe[:, steady], guess)]) for guess in repeated}
    # The smallest first, since a feature that changes would split a person.
    for fixed in map(list, sorted(sets, key=len)):
        if len(fixed) > 1 and 2 * graded[fixed].sum() >= graded.sum() and _recur_together(probe[:, fixed]):
            return fixed
    return None


def _recur_together(values: np.ndarray) -> bool:
    def log_chance_of_a_tie(code: np.ndarray) -> float:
        count = np.bincount(code)
        return np.log(np.sum(count * (count - 1.0)) / len(code) ** 2)

    # A column that only restates another, as its square does, has the same ranks.
    ranks = {rank.tobytes(): rank for rank in (np.unique(column, return_inverse=True)[1] for column in values.T)}
    by_chance = sum(map(log_chance_of_a_tie, ranks.values()))
    return log_chance_of_a_tie(_codes(values)) - by_chance > np.log(_TIMES_CHANCE)


def _codes(values: np.ndarray) -> np.ndarray:
    return _numbered(hashing.hashes_of(values))


def _numbered(ids: np.ndarray) -> np.ndarray:
    return np.unique(ids, return_inverse=True)[1]
