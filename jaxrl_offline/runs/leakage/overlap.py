"""Recognising logged data in another file, which may have been converted, shuffled, cut or extended."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.hashing import episode_hashes, mixed, row_hashes

_SKETCH_SIZE = 16_384
# Rows of few distinct values repeat by chance, but this many in a row do not.
SHINGLE = 64
# Eleven bits of each mantissa are compared, so that most rows survive a text file with six decimals.
_ROUNDED_BITS = 12


def find_episodes(wanted: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Marks the `hashes` that are `wanted`. Equal episodes are interchangeable, so no more than wanted are marked."""
    wanted = np.sort(wanted)
    shuffled = np.random.default_rng(0).permutation(len(hashes))
    order = shuffled[np.argsort(hashes[shuffled], kind="stable")]
    ranked = hashes[order]
    earlier_copies = np.arange(len(ranked)) - np.searchsorted(ranked, ranked)
    copies_wanted = np.searchsorted(wanted, ranked, side="right") - np.searchsorted(wanted, ranked)
    found = np.zeros(len(hashes), bool)
    found[order] = earlier_copies < copies_wanted
    return found


class Sketch(NamedTuple):
    """The smallest distinct hashes and how often each occurs: a sample that is the same in every file (Broder 1997)."""

    hashes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray) -> "Sketch":
        distinct, counts = np.unique(hashes, return_counts=True)
        return cls(distinct[:_SKETCH_SIZE].copy(), counts[:_SKETCH_SIZE].copy())

    def merged(self, other: "Sketch") -> "Sketch":
        """Returns the sketch of both sets of hashes together."""
        distinct, place = np.unique(np.append(self.hashes, other.hashes), return_inverse=True)
        counts = np.bincount(place, np.append(self.counts, other.counts)).astype(np.int64)
        return Sketch(distinct[:_SKETCH_SIZE], counts[:_SKETCH_SIZE])

    def counts_beside(self, other: "Sketch") -> np.ndarray:
        """Returns both sketches' counts, (2, hashes), over the range of hashes that both cover."""
        every = np.union1d(self.hashes, other.hashes)
        for sketch in self, other:
            if len(sketch.hashes) == _SKETCH_SIZE:
                every = every[every <= sketch.hashes[-1]]
        counts = np.zeros((2, len(every)))
        for own, sketch in zip(counts, (self, other), strict=True):
            own[np.isin(every, sketch.hashes)] = sketch.counts[np.isin(sketch.hashes, every)]
        return counts


class RowFingerprint(NamedTuple):
    """A fingerprint of at most half a megabyte, by which a dataset's rows are recognised."""

    rows: Sketch
    shingles: Sketch

    @classmethod
    def of(cls, data: Dataset, rewards: bool = True) -> "RowFingerprint":
        rows = row_hashes(data, _ROUNDED_BITS, rewards)
        shingles = rows
        for doubling in range(SHINGLE.bit_length() - 1):
            shingles = mixed(shingles[: -(2**doubling)] * np.uint64(3) + shingles[2**doubling :])
        return cls(Sketch.of(rows), Sketch.of(shingles))

    def merged(self, other: "RowFingerprint") -> "RowFingerprint":
        return RowFingerprint(self.rows.merged(other.rows), self.shingles.merged(other.shingles))

    def overlaps(self, other: "RowFingerprint") -> bool:
        """Tells whether the two share more rows than independent logs of one environment would."""
        return self.shares_rare_rows(other) or _too_alike(self.rows.counts_beside(other.rows))

    def shares_rare_rows(self, other: "RowFingerprint") -> bool:
        rows = self.rows.counts_beside(other.rows)
        shingles = self.shingles.counts_beside(other.shingles)
        # One chance repeat of a few more rows gives a whole run of equal shingles.
        return _share_rare_items(rows, least=3) or _share_rare_items(shingles, least=32)


class Identity:
    """A dataset's hashes and fingerprints, each computed on first use."""

    def __init__(self, data: Dataset) -> None:
        self.data = data.as_vectors
        self._answers: dict[bytes, bool] = {}

    def once(self, key: bytes, question: Callable[[Dataset], bool]) -> bool:
        """Caches a result, since the runs of a sweep all ask for the same."""
        if key not in self._answers:
            self._answers[key] = question(self.data)
        return self._answers[key]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return episode_hashes(self.data)

    @functools.cached_property
    def fingerprint(self) -> RowFingerprint:
        return RowFingerprint.of(self.data)

    @functools.cached_property
    def hashes_without_rewards(self) -> np.ndarray:
        return episode_hashes(self.data, rewards=False)

    @functools.cached_property
    def fingerprint_without_rewards(self) -> RowFingerprint:
        return RowFingerprint.of(self.data, rewards=False)

    def overlaps(self, fingerprint: RowFingerprint) -> bool:
        """Tests for overlap with a fingerprint, with or without rewards.

        Without rewards, equal counts are no evidence, since a balanced design repeats them.
        """
        return fingerprint.overlaps(self.fingerprint) or fingerprint.shares_rare_rows(self.fingerprint_without_rewards)


def _share_rare_items(counts: np.ndarray, least: int) -> bool:
    """Tests whether items that occur once in the first log recur more often than its pairs predict (Good 1953)."""
    own, theirs = counts
    repeats = np.count_nonzero(theirs[own == 1])
    by_chance = 2 * (np.sum(own == 2) + 1) * theirs.sum() / max(own.sum(), 1)
    return bool(repeats >= least and repeats > 1.5 * by_chance + 4 * np.sqrt(by_chance))


def _too_alike(counts: np.ndarray) -> bool:
    """Tests whether the counts of common rows agree better than two samples can: the lower tail of Pearson's test."""
    common = counts[:, counts.sum(axis=0) * counts.sum(axis=1).min() > 5 * counts.sum()]
    if common.shape[1] < 2 or not common.sum(axis=1).all():
        return False
    expected = np.outer(common.sum(axis=1), common.sum(axis=0)) / common.sum()
    from scipy import special  # slow to import, and training does not need it

    return bool(special.chdtr(common.shape[1] - 1, np.sum((common - expected) ** 2 / expected)) < 1e-4)
