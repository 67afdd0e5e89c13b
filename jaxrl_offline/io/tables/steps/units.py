"""Finding the column of a step table that identifies people, so that each stays on one side of a split."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from jaxrl_offline.data.clusters import could_be_people, fixed_columns
from jaxrl_offline.data.columns.context import is_id_name
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.ids import possible_ids, read_ids

_TOLD_APART = 0.9


def told_by_observations(table: UserTable, unused: list[str], order: np.ndarray, data: Dataset) -> str | None:
    """Finds a column whose values each have fixed features, by which a policy could memorise them."""
    starts = data.steps.observation[data.episode_starts]
    found = {}
    for name, unit in _of_whole_episodes(table, unused, order, data):
        if not could_be_people(unit):
            continue
        first = starts[np.unique(unit, return_index=True)[1]]
        fixed = fixed_columns(starts, unit, nearly=True)
        # A column that only restates one feature, such as an age, names no one.
        enough = fixed.sum() >= (1 if is_id_name(name) else 2)
        if enough and len(np.unique(first[:, fixed], axis=0)) >= _TOLD_APART * len(first):
            found[name] = len(first)
    return max(found, key=found.__getitem__, default=None)


def notes_on(unit: str | None) -> list[str]:
    note = f"Each {unit} has features of its own, so it counts as a cluster. To undo that, pass --cluster none."
    return [note] if unit else []


def repeated_id(table: UserTable, unused: list[str], order: np.ndarray, data: Dataset) -> str | None:
    """Finds a column that is named like an id."""
    return next((name for name, _ in _of_whole_episodes(table, filter(is_id_name, unused), order, data)), None)


def _of_whole_episodes(
    table: UserTable, names: Iterable[str], order: np.ndarray, data: Dataset
) -> Iterator[tuple[str, np.ndarray]]:
    """Finds the columns whose values each span several whole episodes, with each episode's value as a number from 0."""
    for name, codes in possible_ids(table, names).items():
        of_episode = codes[order[data.episode_starts]]
        whole = (codes[order] == of_episode[data.episode_of_step]).all() and not table.missing(name).any()
        distinct, unit = np.unique(of_episode, return_inverse=True)
        if whole and 1 < len(distinct) < len(unit):
            yield name, unit


def clusters(table: UserTable, name: str | None, order: np.ndarray, data: Dataset) -> np.ndarray | None:
    """Returns hashes of the ids, so that a user is one cluster in all the files that are joined."""
    if name is None:
        return None
    labels, label_of_row = read_ids(table, name, "names no cluster")
    digests = b"".join(hashlib.blake2b(label.encode(), digest_size=8).digest() for label in labels)
    return of_episodes(table, name, np.frombuffer(digests, "<i8")[label_of_row], order, data)


def of_episodes(table: UserTable, name: str, values: np.ndarray, order: np.ndarray, data: Dataset) -> np.ndarray:
    """Returns each episode's value in a column that is constant within episodes."""
    of_episode = values[order[data.episode_starts]]
    changed = np.zeros(len(table), bool)
    changed[order] = values[order] != of_episode[data.episode_of_step]
    table.refuse(changed, table.text(name, lower=False), name, "differs from its episode's first row")
    return of_episode
