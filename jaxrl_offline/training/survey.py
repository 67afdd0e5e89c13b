"""What training needs to know of a log in shards, from one pass over it, and an earlier one for a holdout."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data import Dataset, clusters, join, operations
from jaxrl_offline.data.shards import SAMPLE_SEED, Shards, copy_of, uniform
from jaxrl_offline.data.windows import episode_sizes
from jaxrl_offline.runs.leakage.fingerprints import SeenShards
from jaxrl_offline.runs.options import Options


@dataclasses.dataclass(frozen=True)
class Survey:
    sample: Dataset
    """Random training episodes, and those with an extreme of any kind. It has the ranges of all training data."""
    held_out: np.ndarray
    sizes: list[np.ndarray]
    """For each shard, the `episode_sizes`, with 0 for those that are held out."""
    weights: np.ndarray | None
    """The weight of each episode, if the log is a weighted sample."""
    seen: SeenShards
    fingerprint: str
    transitions: int
    """The usable steps of the training episodes."""
    return_mean: float

    @classmethod
    def of(cls, shards: Shards, options: Options, check: Callable[[Dataset], None], progress: bool) -> "Survey":
        """`check` sees each shard, so that an error names its file and row."""
        held_out = None
        if options.holdout:  # a person or a copy may be in any shard
            cluster = clusters.of_parts(_one_pass(shards, "Finding clusters", progress))
            held_out = operations.held_out_at_random(cluster, options.holdout, options.holdout_seed, shards.source)
        digest = hashlib.sha256()
        seen = SeenShards()
        drawn, sizes, weights = [], [], []
        extreme: list[Dataset] = []
        episodes = transitions = 0
        returns = 0.0
        for data in _one_pass(shards, "Reading shards", progress):
            check(data)
            digest.update(data.fingerprint.encode())
            numbers = episodes + np.arange(len(data.episode_ends))
            held = np.zeros(len(numbers), bool) if held_out is None else held_out[numbers]
            seen.add(data, held)
            is_drawn = ~held & (uniform(numbers, SAMPLE_SEED) < shards.sample_share)
            if is_drawn.any():
                drawn.append(copy_of(data, is_drawn))
            if (others := ~held & ~is_drawn).any():
                extreme = [_with_extremes(extreme, data, others)]
            sizes.append(episode_sizes(data) * ~held)
            weights += [] if data.episode_weights is None else [data.episode_weights]
            episodes += len(held)
            transitions += int(data.usable[~held[data.episode_of_step]].sum())
            returns += data.episode_returns.sum()
        return cls(
            sample=shards.joined(drawn + extreme),
            held_out=np.zeros(episodes, bool) if held_out is None else held_out,
            sizes=sizes,
            weights=np.concatenate(weights) if weights else None,
            seen=seen,
            fingerprint=digest.hexdigest(),
            transitions=transitions,
            return_mean=float(returns / episodes),
        )


def _one_pass(shards: Shards, title: str, progress: bool) -> Iterator[Dataset]:
    with progress_bar(title, 0, len(shards.parts), progress, "shards") as report:
        for data in shards:
            yield data
            report(1)


def _with_extremes(earlier: list[Dataset], data: Dataset, among: np.ndarray) -> Dataset:
    both = join(*earlier, copy_of(data, _extremes(data, among)))
    kept = copy_of(both, _extremes(both, np.ones(len(both.episode_ends), bool)))
    return dataclasses.replace(kept, source=data.source, notes=data.notes, reading=data.reading)


def _extremes(data: Dataset, among: np.ndarray) -> np.ndarray:
    """Returns the episodes with the least and greatest action, reward, return and length, and with each action."""
    steps = data.steps
    rows = np.flatnonzero(among[data.episode_of_step])
    action = steps.action[rows].reshape(len(rows), -1)
    found = [rows[action.argmin(axis=0)], rows[action.argmax(axis=0)]]
    if action.dtype.kind == "i":
        found.append(rows[np.unique(action[:, 0], return_index=True)[1]])
    for own in rows[steps.terminal[rows]], rows[~steps.terminal[rows]]:
        found += [own[[steps.reward[own].argmin(), steps.reward[own].argmax()]]] if len(own) else []
    episodes = np.flatnonzero(among)
    of_episodes = np.column_stack([data.episode_returns, data.episode_lengths])[episodes]
    by_row = data.episode_of_step[np.concatenate(found)]
    return np.unique([*by_row, *episodes[of_episodes.argmin(axis=0)], *episodes[of_episodes.argmax(axis=0)]])
