"""A step table's actions: amounts, numbers of discrete actions, or labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxrl_offline.data.columns.names import label, label_order, listed, number_label
from jaxrl_offline.data.columns.schema import JOIN
from jaxrl_offline.data.spaces import MAX_DISCRETE
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables import masks, numbers
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.labels import Labels

_MOST_LEVELS = 12  # in each column of a joint action


class Actions(NamedTuple):
    values: np.ndarray
    labels: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()

    def names(self, at_least: int) -> Sequence[str]:
        """The name of each discrete action: its label, or else its number."""
        return self.labels or [str(number) for number in range(max(at_least, self.values.max() + 1))]


def read(table: UserTable, names: list[str], kind: str | None, are_choices: bool = False) -> Actions:
    """Reads the actions. If they `are_choices`, whole numbers are discrete however they are written."""
    name = names[0]
    if len(names) > 1 and kind != "continuous":
        worded = [x for x in names if _is_all_words(table, x)]
        if kind or len(worded) == len(names) or all(_is_few_integers(table, x) for x in names):
            return _joint(table, names)
        if worded:
            raise InputError(
                f"{table.source}: column {worded[0]} holds words, and {next(x for x in names if x not in worded)} "
                "amounts. An action cannot be part discrete and part continuous. To take each combination that was "
                "logged as one action, pass --action-type labels"
            )
    if len(names) > 1 or kind == "continuous":
        return Actions(np.column_stack([table.numbers(name) for name in names]))
    values = table.numbers_or_nan(name, truth_words=False)
    is_word = np.isnan(values)
    if kind == "labels" or is_word.all() or (kind is None and _has_codes(table, name)):
        return _labelled(table, name)
    if np.isnan(table.numbers_or_nan(name)).any():
        labelled = _labelled(table, name)
        reason = "leaves the column part numbers and part words. Fix it, or pass --action-type labels"
        odd = is_word if is_word.mean() < 0.5 else ~is_word
        table.refuse(odd & (kind is None), table.text(name, lower=False), name, reason)
        return labelled
    values = table.numbers(name)
    notes: tuple[str, ...] = ()
    if kind is None and are_choices and not np.any(values % 1):
        kind = "discrete"
    if kind is None:
        discrete = _are_integers(table, name) and not re.search(r"\d$", name)
        kind, other = ("discrete", "continuous") if discrete else ("continuous", "discrete")
        if not np.any(values % 1):
            notes = (f"The actions are whole numbers, read as {kind}. If they are not, pass --action-type {other}.",)
    if kind == "continuous":
        return Actions(values[:, None], None, notes)
    if np.any((values < 0) | (values >= MAX_DISCRETE) | (values % 1 != 0)):
        return _labelled(table, name)._replace(notes=notes)
    return Actions(values.astype(np.int64), None, notes)


def _are_integers(table: UserTable, name: str) -> bool:
    """Tells whether the columns hold integers. In a text file the spelling decides: 2 is an integer and 2.0 a float."""
    is_float = pa.types.is_floating(table.column(name).type)
    return not is_float and bool(numbers.matches(table.text(name), r"^([-+\x{2212}]?\d+|\pL+)$").all())


def _is_few_integers(table: UserTable, name: str) -> bool:
    is_few = _are_integers(table, name) and len(table.text(name).unique()) <= _MOST_LEVELS
    return is_few and not np.isnan(table.numbers_or_nan(name)).any()


def _joint(table: UserTable, names: list[str]) -> Actions:
    """Makes one discrete action for each combination of values that was logged."""
    parts = [_labelled(table, name) for name in names]
    for name, part in zip(names, parts, strict=True):
        reason = "holds a |, which joins the parts of an action"
        table.refuse(np.array(["|" in x for x in part.names(0)])[part.values], table.text(name), name, reason)
    logged, place = np.unique(np.column_stack([part.values for part in parts]), axis=0, return_inverse=True)
    labels = [JOIN.join(part.names(0)[i] for part, i in zip(parts, row, strict=True)) for row in logged]
    note = (
        f"The actions are the {len(labels):,} combinations of {listed(names)} that were logged. "
        "If they are amounts, pass --action-type continuous."
    )
    return Actions(place.ravel(), tuple(labels), (note,))


def _is_all_words(table: UserTable, name: str) -> bool:
    return bool(np.isnan(table.numbers_or_nan(name)).all() and not table.missing(name).any())


def _has_codes(table: UserTable, name: str) -> bool:
    """Tells whether a column has codes such as 007, whose zeros would be lost in a number."""
    text = table.text(name)
    return bool(numbers.matches(text, r"^0\d+$").any() and numbers.matches(text, r"^\d+$").all())


def with_masks(table: UserTable, name: str, logged: Actions, columns: Sequence[str]) -> Actions:
    """Reads the masks. Those numbered from 0 declare all actions; with any others, only the logged actions exist."""
    if logged.values.ndim > 1:
        raise InputError(f"{table.source}: column {columns[0]} needs a discrete action. See --action-type")
    declared = masks.are_numbered(columns) and logged.values.max() < len(columns)
    return logged if logged.labels or declared else _labelled(table, name)


def action_labels(table: UserTable, name: str) -> Labels:
    labels = Labels.of(table, name)
    labels.refuse([not name for name in labels.distinct], "is not an action")
    return labels


def _labelled(table: UserTable, name: str) -> Actions:
    found = action_labels(table, name)
    order = sorted(range(len(found.distinct)), key=lambda i: label_order(found.distinct[i]))
    keys = [found.distinct[i] for i in order]
    written = [found.spellings[i] for i in order]
    labels = tuple(
        key if number_label(own[0]) or label(own[0]) != key else own[0] for key, own in zip(keys, written, strict=True)
    )
    notes = [f"The actions are {listed(labels)}."]
    if merged := [" = ".join(own[:4]) for own in written if len(own) > 1]:
        notes.append(f"Taken as one action each: {listed(merged)}.")
    return Actions(found.places_in(keys), labels, tuple(notes))


def of_rule(table: UserTable, name: str, logged: Actions) -> np.ndarray:
    """Reads another column's actions, under the logged ones' labels if they have any."""
    if logged.labels:
        keys = [label(name) for name in logged.labels]
        place = action_labels(table, name).among(keys, f"is not among the logged actions, {listed(logged.labels)}")
        return np.array(logged.labels, object)[place]
    values = table.numbers(name)
    if logged.values.ndim > 1:
        return values[:, None].astype(np.float32)
    table.refuse((values < 0) | (values % 1 != 0), values, name, "is not a discrete action: those count from 0")
    return values.astype(np.int64)
