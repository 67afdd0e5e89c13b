"""Hashes of rows and episodes, and the episodes that are copies of each other."""

import numpy as np

from jaxrl_offline.data.dataset import Dataset

_VALUES_AT_ONCE = 2**16  # so that the temporary arrays stay in the cache
_FEWEST_COPIES = 10
# An episode that fills more of a log than this is just a common one in a small environment.
_LARGEST_SHARE_OF_COPIES = 0.02
_COPIES_FOR_EACH_NEAR_MISS = 9


def episode_hashes(data: Dataset, rewards: bool = True) -> np.ndarray:
    """Returns a 64-bit hash of each episode's exact observations, actions and rewards."""
    return _of_episodes(row_hashes(data, 0, rewards), data)


def _of_episodes(rows: np.ndarray, data: Dataset) -> np.ndarray:
    return np.add.reduceat(mixed(rows + data.time_of_step.astype(np.uint64)), data.episode_starts)


def copies(data: Dataset) -> np.ndarray | None:
    """Returns a number for each episode that its copies share, or None if episodes are equal only by chance."""
    count = np.unique(episode_hashes(data), return_counts=True)[1]
    return copies_among(*whole_and_partial_hashes(data.as_vectors)) if _could_be_copies(count) else None


def whole_and_partial_hashes(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `episode_hashes`, and those of the episodes without their last action and reward."""
    rows = row_hashes(data, 0, rewards=True)
    whole = _of_episodes(rows, data)
    last = data.episode_ends - 1
    time = data.time_of_step[last].astype(np.uint64)
    return whole, whole - mixed(rows[last] + time) + mixed(hashes_of(data.steps.observation[last]) + time)


def copies_among(whole: np.ndarray, partial: np.ndarray) -> np.ndarray | None:
    """Chance also makes episodes that differ in nothing but their last action or reward, and copying does not."""
    _, first, number, count = np.unique(whole, return_index=True, return_inverse=True, return_counts=True)
    if not _could_be_copies(count):
        return None
    _, alike, variants = np.unique(partial[first], return_inverse=True, return_counts=True)
    only_copies = np.sum((count > 1) & (variants[alike] == 1))
    return number if only_copies > _COPIES_FOR_EACH_NEAR_MISS * np.sum(variants > 1) else None


def _could_be_copies(count: np.ndarray) -> bool:
    return bool(np.sum(count > 1) >= _FEWEST_COPIES and count.max() <= _LARGEST_SHARE_OF_COPIES * count.sum())


def row_hashes(data: Dataset, rounded_bits: int, rewards: bool) -> np.ndarray:
    steps = data.as_vectors.steps
    fields = [steps.observation, steps.action, *[steps.reward] * rewards]
    hashes = np.empty(len(steps.reward), np.uint64)
    count = 1 + _VALUES_AT_ONCE // sum(field[:1].size for field in fields)
    for first in range(0, len(hashes), count):
        rows = slice(first, first + count)
        hashes[rows] = hashes_of(np.column_stack([field[rows] for field in fields]), rounded_bits)
    return hashes


def hashes_of(values: np.ndarray, rounded_bits: int = 0) -> np.ndarray:
    """Returns a 64-bit hash of each row."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0 becomes 0
    # To the nearest, so that round numbers lie in the middle of their bins.
    words = ((bits + (1 << rounded_bits) // 2) >> rounded_bits).astype(np.uint64)
    multipliers = mixed(np.arange(1, words.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return mixed(np.einsum("ij,j->i", words, multipliers))


def mixed(x: np.ndarray) -> np.ndarray:
    """Applies SplitMix64's finaliser (Steele, Lea and Flood 2014). Stored runs depend on it."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
