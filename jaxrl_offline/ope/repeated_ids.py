"""Finding the column of a log that names clusters, such as users, when the user has named none."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import special

from jaxrl_offline.data.clusters import could_be_people, fixed_columns
from jaxrl_offline.data.columns.context import is_id_name, level_codes

_MIN_IDS = 20
_MIN_LABELS_PER_ACTION = 3
_MIN_ROWS_PER_ID = 1.1
_SAME_ACTION = 0.95
_DEPENDENCE_P = 0.01
_ROWS_PROBED = 100_000
_MIN_PAIRS = 20
_MOST_ACTIONS = 100
_MIN_FEATURES = 3
_MIN_LEVELS = 10
_ROWS_FOR_FEATURES = 20_000
_COLUMNS_PROBED = 64


@dataclasses.dataclass(frozen=True)
class RepeatedId:
    """A column that looks like an id, and whose values repeat."""

    name: str
    ids: int
    rows_per_id: float
    dependent: bool
    """Whether rows that share it have rewards more alike than chance explains, if only under the same action."""

    def hint(self, units: str) -> str:
        found = f"Hint: {self.name} looks like a repeated id ({self.ids:,} values, {self.rows_per_id:.3g} {units} each)"
        if not self.dependent:
            return f"{found}. If its {units} depend on each other, pass --cluster {self.name}."
        return (
            f"{found}. Its {units} have similar rewards, so they are judged as with --cluster {self.name}. "
            "If they are independent, pass --cluster none."
        )


def find_repeated_id(
    columns: Mapping[str, Any], reward: Any, action: Any = None, modelled: Collection[str] = ()
) -> RepeatedId | None:
    """The column of labels that is likeliest to name clusters: by its name, its one action or its fixed features.

    A model that is given a column can account for its effect on the reward, unless it also settles the action.
    """
    reward = np.asarray(reward, np.float64)
    codes_of = {name: level_codes(labels, name, len(reward)) for name, labels in columns.items()}
    probes = {name: code[:_ROWS_FOR_FEATURES] for name, code in codes_of.items() if code.max() >= _MIN_LEVELS - 1}
    found = []
    for name, code in codes_of.items():
        ids = int(code.max()) + 1
        if len(code) < _MIN_ROWS_PER_ID * ids:
            continue
        if ids < _MIN_IDS:
            if action is not None and _were_assigned(code, np.asarray(action)):
                found.append(RepeatedId(name, ids, len(code) / ids, _respond_alike(reward, code, action)))
            continue
        settles = action is not None and _fixes_the_action(code[:_ROWS_PROBED], np.asarray(action)[:_ROWS_PROBED])
        if settles or is_id_name(name) or _has_features(name, probes):
            is_alike = _are_alike(reward, code) or (action is not None and _respond_alike(reward, code, action))
            dependent = (settles or name not in modelled) and is_alike
            found.append(RepeatedId(name, ids, len(code) / ids, dependent))
    return max(found, key=lambda column: (column.dependent, is_id_name(column.name), column.rows_per_id), default=None)


def _were_assigned(code: np.ndarray, action: np.ndarray) -> bool:
    """Whether each of a few labels got one action, and each action several labels, as schools do in a trial."""
    of_label = np.zeros(code.max() + 1, action.dtype)
    of_label[code] = action
    labels = np.unique(of_label, return_counts=True)[1]
    return len(labels) > 1 and labels.min() >= _MIN_LABELS_PER_ACTION and np.array_equal(of_label[code], action)


def _has_features(name: str, probes: Mapping[str, np.ndarray]) -> bool:
    """Whether several columns of many values are fixed for each label, as a person's are and an age's are not."""
    unit = np.unique(probes[name], return_inverse=True)[1]
    others = [code for other, code in probes.items() if other != name][:_COLUMNS_PROBED]
    if len(others) < _MIN_FEATURES or not could_be_people(unit):
        return False
    return bool(fixed_columns(np.column_stack(others), unit).sum() >= _MIN_FEATURES)


def _respond_alike(reward: np.ndarray, code: np.ndarray, action: Any) -> bool:
    """Tests for similar rewards within an id and an action, since opposite responses can cancel in an id's mean."""
    action = np.asarray(action)
    distinct, kind = np.unique(action, return_inverse=True)
    kind = kind if len(distinct) <= _MOST_ACTIONS else 1 * (action > np.median(action))
    residual = reward - (np.bincount(kind, reward) / np.bincount(kind))[kind]
    cell = np.unique(code * (kind.max() + 1) + kind, return_inverse=True)[1]
    return cell.max() + 1 < len(cell) and _are_alike(residual, cell)


def _fixes_the_action(code: np.ndarray, action: np.ndarray) -> bool:
    # Shuffled within each label, or any column of a table that is sorted by action would seem to fix it.
    order = np.lexsort([np.random.default_rng(0).random(len(code)), code])
    same_label = np.diff(code[order]) == 0
    if same_label.sum() < _MIN_PAIRS:
        return False
    changes = np.mean(np.diff(action[order])[same_label] != 0)
    by_chance = 1 - np.square(np.unique(action, return_counts=True)[1] / len(action)).sum()
    return bool(changes < (1 - _SAME_ACTION) * by_chance)


def _are_alike(values: np.ndarray, code: np.ndarray) -> bool:
    """The F test of a one-way analysis of variance."""
    size = np.bincount(code)
    between = np.sum(np.bincount(code, values - values.mean()) ** 2 / size)
    if not between:
        return False
    # Under independence, the share of the variance that lies between the labels has a beta distribution.
    share = min(between / (len(values) * values.var()), 1)
    return bool(special.betaincc((len(size) - 1) / 2, (len(values) - len(size)) / 2, share) < _DEPENDENCE_P)
