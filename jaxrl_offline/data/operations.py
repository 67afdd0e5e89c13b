"""Making datasets from datasets. Episodes stay whole and in order, and the result's name says what was done."""

import dataclasses
import functools
import logging
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_offline.data import clusters, sample_weights
from jaxrl_offline.data.columns import names
from jaxrl_offline.data.columns.matching import in_schema
from jaxrl_offline.data.columns.names import short_name
from jaxrl_offline.data.dataset import NOT_REGENERATED, OF_EPISODES, OF_STEPS, Dataset
from jaxrl_offline.data.spaces import Box, Discrete, Space
from jaxrl_offline.data.steps import Steps, features_in
from jaxrl_offline.errors import InputError

_log = logging.getLogger(__name__)

SplitBy = Literal["random", "time"]


def select_episodes(data: Dataset, episodes: ArrayLike, label: str | None = "selected") -> Dataset:
    """Selects episodes by a mask or by an array of their numbers. `label` is added to the dataset's name."""
    chosen = np.zeros(len(data.episode_ends), bool)
    chosen[np.asarray(episodes)] = True
    if not chosen.any():
        raise InputError(f"{data.source}: no episode is selected")
    selected = data.with_rows(chosen[data.episode_of_step])
    return dataclasses.replace(selected, source=f"{data.source} [{label}]" if label else data.source)


def first_steps(data: Dataset, count: int) -> Dataset:
    """Cuts every episode off after this many steps."""
    rows = data.time_of_step < count
    return data if rows.all() else data.with_rows(rows)


def subsample(data: Dataset, share: float, seed: int = 0) -> Dataset:
    """Selects a random share of the episodes. With one seed, a smaller share is part of a larger one."""
    run = clusters.resets_of(data)
    order = _generator(seed).permutation(run[-1] + 1)
    label = f"sample {_percent(share)}" + (f", seed {seed}" if seed else "")
    return select_episodes(data, np.isin(run, order[: _count(len(order), share, "--subsample")]), label)


def thinned(data: Dataset) -> Dataset:
    """Turns a weighted sample into an unweighted one, keeping episodes with chances in proportion to their weights."""
    if data.episode_weights is None:
        return data
    kept = select_episodes(data, sample_weights.thinned(data.episode_weights), None)
    return dataclasses.replace(kept, episode_weights=None)


def best_episodes(data: Dataset, share: float) -> Dataset:
    """Selects this share of the episodes, by highest return. Cloning the top decile is "10% BC" (Chen et al. 2021)."""
    data.require_rewards("--best-share")
    order = np.argsort(-data.episode_returns, kind="stable")
    return select_episodes(data, order[: _count(len(order), share, "--best-share")], f"best {_percent(share)}")


def split(data: Dataset, holdout: float, by: SplitBy = "random", seed: int = 0) -> tuple[Dataset, Dataset]:
    """Splits off the share `holdout` of the episodes: random ones, or those that began last. Returns (train, held out).

    Where the data have clusters, each stays on one side and the share counts clusters.
    """
    data = clusters.with_found(data)
    held = held_out(data, holdout, by, seed)
    label = f"{'latest' if by == 'time' else 'held-out'} {_percent(holdout)}"
    return select_episodes(data, ~held, f"without {label}"), select_episodes(data, held, label)


def held_out(data: Dataset, share: float, by: SplitBy = "random", seed: int = 0) -> np.ndarray:
    """Marks the episodes that `split` holds out."""
    if by not in ("random", "time"):
        raise InputError(f"--holdout-by must be random or time, not {by!r}")
    data = clusters.with_found(data)
    unit = clusters.of_found(data)
    if by == "random":
        return held_out_at_random(unit, share, seed, data.source)
    count = _count_held_out(unit, share, data.source)
    times = data.episode_times
    # A table may be sorted in any way, and its episodes are in the order of their ids.
    if times is None and data.schema:
        cause = data.unread_times or f"Name the times of {data.source} with --time-column"
        raise InputError(f"--holdout-by time needs the times of a table's rows. {cause}")
    if times is None:
        _log.warning(f"{data.source} has no times, so its last episodes are held out.")
        times = np.arange(len(unit))
    began = np.full(unit.max() + 1, np.inf)
    np.minimum.at(began, unit, times)
    held = np.isin(unit, np.argsort(began, kind="stable")[-count:])
    if data.clusters_found_by and np.median(times[held]) < np.quantile(times, 1 - held.mean()):
        raise InputError(
            f"{data.source}: going by {data.clusters_found_by}, the same people have episodes both early and late. "
            "Name their column with --cluster to hold out those that began last, or pass --cluster none for the latest"
        )
    return held


def held_out_at_random(cluster: np.ndarray, share: float, seed: int, source: str) -> np.ndarray:
    """Marks the episodes of a random share of the clusters."""
    count = _count_held_out(cluster, share, source)
    return np.isin(cluster, _generator(seed).permutation(int(cluster.max()) + 1)[:count])


def _count_held_out(cluster: np.ndarray, share: float, source: str) -> int:
    units = int(cluster.max()) + 1
    if (count := _count(units, share, "--holdout")) == units:
        kind = "episodes" if units == len(cluster) else "clusters"
        raise InputError(f"{source}: --holdout {share:g} of {units:,} {kind} leaves none to train on")
    return count


def join(*datasets: Dataset) -> Dataset:
    """Concatenates the datasets' episodes. Propensities, times and clusters are kept where all have them."""
    if not datasets:
        raise InputError("Name at least one dataset to join")
    datasets = _in_one_schema(datasets)
    first = datasets[0]
    for other in datasets[1:]:
        for name, own in _form(first).items():
            if (theirs := _form(other)[name]) != own:
                raise InputError(f"Cannot join {other.source} to {first.source}: {name} {theirs}, against {own}")

    fields: dict[str, Any] = {}
    notes = []
    for name in (x for x in OF_STEPS + OF_EPISODES if x not in ("table_rows", "repeated_id_of_step", "episode_logs")):
        parts = [getattr(data, name) for data in datasets]
        if name in ("episode_runs_on", "reward_missing") and any(part is not None for part in parts):
            sizes = [len(data.usable if name in OF_STEPS else data.episode_ends) for data in datasets]
            parts = [np.zeros(size, bool) if part is None else part for part, size in zip(parts, sizes, strict=True)]
        lacking = [data.source for data, part in zip(datasets, parts, strict=True) if part is None]
        fields[name] = None if lacking else np.concatenate(parts)
        if 0 < len(lacking) < len(datasets):
            notes.append(f"{lacking[0]} has no {name}, so the joined data have none.")
    for name in "env", "reference_returns":
        known = {getattr(data, name) for data in datasets} - {None}
        fields[name] = known.pop() if len(known) == 1 else None
    ids: list[Any] = [data.repeated_id_of_step for data in datasets if data.repeated_id == first.repeated_id]
    shares_id = sum(own is not None for own in ids) == len(datasets)
    recipes = dict.fromkeys(data.regenerated for data in datasets)
    return dataclasses.replace(
        first,
        steps=Steps.concatenate([data.steps for data in datasets]),
        episode_ends=np.cumsum(np.concatenate([data.episode_lengths for data in datasets])),
        action_space=_widest([data.action_space for data in datasets]),
        source=" + ".join(short_name(data.source) for data in datasets),
        notes=tuple(notes),
        reading={},
        repeated_id=first.repeated_id if shares_id else None,
        repeated_id_of_step=np.concatenate(ids) if shares_id else None,
        logs=(),
        episode_logs=None,
        table_rows=None,
        clusters_found_by=first.clusters_found_by if fields["episode_clusters"] is not None else None,
        inferred_actions=all(data.inferred_actions for data in datasets),
        regenerated=" + ".join(x or NOT_REGENERATED for x in recipes) if any(recipes) else None,
        schema=first.schema if all(data.schema for data in datasets) else None,
        **fields,
    )


def _in_one_schema(datasets: Sequence[Dataset]) -> tuple[Dataset, ...]:
    """Brings the datasets to one schema, matching tables by their columns' names."""
    named = [(data.source, data.schema) for data in datasets if data.schema]
    if len(named) > 1:
        for source, schema in named[1:]:
            named[0][1].translation_to(schema, named[0][0], source)  # refuses a column that the first one lacks
        union = functools.reduce(operator.or_, (schema for _, schema in named))
        return tuple(in_schema(data, union, named[0][0]) for data in datasets)
    return tuple(datasets)


def _form(data: Dataset) -> dict[str, Any]:
    return {
        "its observations have size": features_in(data.steps.observations).shape[1],
        "its images are": [shape for _, shape in data.images],
        "its observations have the parts": data.layout,
        "its number of states is": data.states,
        "its actions are": "discrete" if isinstance(data.action_space, Discrete) else "continuous",
        "its actions have the labels": list(map(names.label, data.schema.labels or ())) if data.schema else [],
        "its actions have size": data.steps.action[0].size,
        "its rewards are": "given" if data.has_rewards else "missing",
        "the better reward is": "less" if data.less_is_better else "more",
        "its weights are": "missing" if data.episode_weights is None else "given",
        "its masks have width": None if data.legal is None else data.legal.shape[1],
    }


def _widest(spaces: Sequence[Any]) -> Space | None:
    if None in spaces:
        return None
    if isinstance(spaces[0], Discrete):
        return Discrete(max(space.count for space in spaces))
    return Box.of(np.min([space.low for space in spaces], axis=0), np.max([space.high for space in spaces], axis=0))


def _count(available: int, share: float, flag: str) -> int:
    if not 0 < share <= 1:
        raise InputError(f"{flag} is a share above 0 and at most 1, such as 0.1 for 10%, not {share:g}")
    return max(1, round(share * available))


def _generator(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"A seed is at least 0, not {seed}")
    return np.random.default_rng(seed)


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
