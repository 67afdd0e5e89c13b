"""What training needs to know of a log in shards, from one pass over it."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np

from jaxrl_offline._util.progress import progress_bar
from jaxrl_offline.data import Dataset, clusters, join
from jaxrl_offline.data.shards import SAMPLE_SEED, Shards, copy_of, uniform
from jaxrl_offline.data.windows import episode_sizes
from jaxrl_offline.errors import InputError
from jaxrl_offline.runs.leakage.fingerprints import SeenShards
from jaxrl_offline.runs.options import Options


@dataclasses.dataclass(frozen=True)
class Survey:
    sample: Dataset
    """Random training episodes, and those with an extreme of any kind. It has the ranges of all training data."""
    held_out: np.ndarray
    sizes: list[np.ndarray]
    """For each shard, the `episode_sizes`, with 0 for those that are held out."""
    seen: SeenShards
    fingerprint: str
    transitions: int
    """The usable steps of the training episodes."""
    return_mean: float

    @classmethod
    def of(cls, shards: Shards, options: Options, check: Callable[[Dataset], None], progress: bool) -> "Survey":
        """`check` sees each shard, so that an error names its file and row."""
        digest = hashlib.sha256()
        seen = SeenShards()
        drawn, held_out, sizes = [], [], []
        extreme: list[Dataset] = []
        episodes = transitions = 0
        returns = 0.0
        with progress_bar("Reading shards", 0, len(shards.parts), progress, "shards") as report:
            for data in shards:
                check(data)
                digest.update(data.fingerprint.encode())
                held = uniform(_units(data, episodes), options.holdout_seed) < options.holdout
                seen.add(data, held)
                is_drawn = ~held & (uniform(episodes + np.arange(len(held)), SAMPLE_SEED) < shards.sample_share)
                if is_drawn.any():
                    drawn.append(copy_of(data, is_drawn))
                if (others := ~held & ~is_drawn).any():
                    both = join(*extreme, copy_of(data, _extremes(data, others)))
                    extreme = [copy_of(both, _extremes(both, np.ones(len(both.episode_ends), bool)))]
                    extreme = [
                        dataclasses.replace(extreme[0], source=data.source, notes=data.notes, reading=data.reading)
                    ]
                held_out.append(held)
                sizes.append(episode_sizes(data) * ~held)
                episodes += len(held)
                transitions += int(data.usable[~held[data.episode_of_step]].sum())
                returns += data.episode_returns.sum()
                report(1)
        held = np.concatenate(held_out)
        if held.all() or (options.holdout and not held.any()):
            side = "train on" if held.all() else "hold out"
            raise InputError(
                f"{shards.source}: --holdout {options.holdout:g} of {episodes:,} episodes leaves none to {side}"
            )
        sample = shards.joined(drawn + extreme)
        return cls(sample, held, sizes, seen, digest.hexdigest(), transitions, float(returns / episodes))


def _units(data: Dataset, first_episode: int) -> np.ndarray:
    """Returns a number for each episode that only its cluster has, in any shard."""
    if data.episode_clusters is not None:
        return data.episode_clusters.astype(np.int64)
    return first_episode + clusters.resets_of(data)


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
