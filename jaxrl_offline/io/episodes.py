"""Joining the episodes of formats that store them one by one. Each is checked alone, so none can shift the next."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxrl_offline.data import checks
from jaxrl_offline.data.columns.layout import Layout, parts
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.steps import concatenated, images_in, leaves_of, map_leaves
from jaxrl_offline.errors import InputError

Item = TypeVar("Item")


class Episode(NamedTuple):
    """An episode of T steps. `observations` and `legal` have T + 1 rows if `has_final_observation`, and else T."""

    name: object
    observations: Any
    actions: Any
    rewards: Any
    terminated: bool
    has_final_observation: bool = True
    log_probs: Any = None
    legal: Any = None

    @property
    def nbytes(self) -> int:
        return sum(getattr(array, "nbytes", 0) for _, array in parts((self.observations, self.actions)))


def in_groups(items: Iterable[Item], size_of: Callable[[Item], int], most: float) -> Iterator[Iterator[Item]]:
    """Divides items into groups that end once they reach this size. There is always one, and each must be used up."""
    rest = iter(items)
    ahead = next(rest, None)

    def group() -> Iterator[Item]:
        nonlocal ahead
        size = 0
        while ahead is not None and size < most:
            size += size_of(ahead)
            yield ahead
            ahead = next(rest, None)

    yield group()
    while ahead is not None:
        yield group()


def in_pieces(episodes: Iterable[Episode], most: float, source: str, **declared: Any) -> Iterator[Dataset]:
    """Joins the episodes into datasets of about `most` bytes."""
    return (join(group, source, **declared) for group in in_groups(episodes, lambda x: x.nbytes, most))


def join(episodes: Iterable[Episode], source: str, **declared: Any) -> Dataset:
    """Joins episodes into a dataset. `declared` are the keywords of `Dataset.from_arrays`."""
    rows: list[dict[str, Any]] = []
    first: dict[str, Any] = {}
    for episode in episodes:
        fields, shape = _rows_of(episode, f"{source}: episode {episode.name}")
        first = first or shape
        for name in shape:
            if shape[name] != first[name]:
                raise InputError(f"{source}: episode {episode.name}: {name} differ in form from the first episode's")
        rows.append(fields)
    if not rows:
        raise InputError(f"{source}: holds no steps")

    lengths = [len(leaves_of(x["observations"])[0]) for x in rows]
    offsets = np.repeat(np.cumsum([0, *lengths[:-1]]), [len(x["own"]) for x in rows])
    by_leaf = map_leaves(lambda *leaves: list(leaves), *(x.pop("observations") for x in rows))
    observations = map_leaves(concatenated, by_leaf)
    del by_leaf
    joined: dict[str, Any] = {name: np.concatenate([x.pop(name) for x in rows]) for name in list(rows[0])}
    usable = joined.pop("usable")
    own, following = (joined.pop(name) + offsets for name in ("own", "following"))
    joined |= {"rewards": joined.get("rewards"), "source": source, "resets": "flags", **declared}
    return dataclasses.replace(of_rows(observations, first["observations"][1], own, following, **joined), usable=usable)


def of_rows(observations: Any, layout: Layout | None, own: np.ndarray, following: np.ndarray, **fields: Any) -> Dataset:
    """Makes a dataset whose steps have these rows of checked observations, and the `following` ones as successors.

    `fields` are the other keywords of `Dataset.from_arrays`.
    """
    if not images_in(observations):
        data = Dataset.from_arrays(observations[own], next_observations=observations[following], **fields)
        return dataclasses.replace(data, layout=layout)
    data = Dataset.from_arrays(np.zeros(len(own)), **fields)
    steps = data.steps.observing(observations, own, following)
    return dataclasses.replace(
        data, steps=steps, usable=data.steps.terminal | (following != own) | data.usable, layout=layout
    )


def _rows_of(episode: Episode, source: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    observations, layout = checks.observations(episode.observations, "observations", source)
    actions = checks.numeric(episode.actions, "actions", source)
    read = checks.FieldChecker(source, len(actions), "actions")
    steps = len(actions)
    read.vectors(actions, "actions")
    needed = steps + episode.has_final_observation
    if (found := len(leaves_of(observations)[0])) != needed:
        raise InputError(f"{source}: {steps} actions need {needed} observations, but there are {found}")
    last = np.arange(steps) == steps - 1
    following = np.minimum(np.arange(steps) + 1, needed - 1)
    fields = {
        "observations": observations,
        "own": np.arange(steps),
        "following": following,
        "actions": actions,
        "terminals": last & bool(episode.terminated),
        "timeouts": last,
        "usable": ~last | bool(episode.terminated or episode.has_final_observation),
    }
    if episode.rewards is not None:
        fields["rewards"] = dataclasses.replace(read, dtype=np.float64).scalars(episode.rewards, "rewards")
    if episode.log_probs is not None:
        fields["action_log_probs"] = read.scalars(episode.log_probs, "action_log_probs")
    if episode.legal is not None:
        legal = checks.FieldChecker(source, needed).flag_rows(episode.legal, "action_mask")
        fields |= {"legal_actions": legal[:steps], "next_legal_actions": legal[following]}
    return fields, {
        "observations": (map_leaves(lambda leaf: leaf.shape[1:], observations), layout),
        "actions": actions.shape[1:],
        "fields": list(fields),
    }
