"""What a table's columns were, so that other tables can be matched to them by name."""

import dataclasses
import functools
import json
import math
from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data.columns.layout import Layout
from jaxrl_offline.data.columns.names import label, label_order, listed, normal_name, number_label, without_zeros
from jaxrl_offline.errors import InputError

_VALUE = 0
_GAP = 1

JOIN = " | "
"""Separates the parts of a label, where a discrete action has several columns."""


@dataclasses.dataclass(frozen=True)
class Column:
    """An observed column. A number takes one observation value, and a category takes one for each level."""

    name: str
    levels: tuple[str, ...] | None = None
    has_gaps: bool = False
    """If true, a second value marks where the number is missing. The number is 0 there until a `Scaler` fills it."""
    fill: float | None = None
    """In a run's schema, the median of the training rows."""
    untrained: tuple[str, ...] = ()
    """In a run's schema, the levels that only held-out rows had. An empty name stands for gaps."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Column":
        [name] = _names([stored["name"]])
        levels = None if stored["levels"] is None else _names(stored["levels"])
        fill = None if stored["fill"] is None else float(stored["fill"])
        return cls(name, levels, bool(stored["has_gaps"]), fill, tuple(map(str, stored.get("untrained", ()))))

    @property
    def parts(self) -> tuple[int | str, ...]:
        return (_VALUE, _GAP)[: 1 + self.has_gaps] if self.levels is None else self.levels

    def __or__(self, other: "Column") -> "Column":
        levels = self.levels and tuple(sorted({*self.levels, *(other.levels or ())}, key=label_order))
        return Column(self.name, levels, self.has_gaps or other.has_gaps)


class Translation(NamedTuple):
    """A map from observations in one schema to those in another. It works on traced arrays too."""

    source: np.ndarray
    present: np.ndarray
    gap: np.ndarray
    fill: np.ndarray

    def __call__(self, observation: Any) -> Any:
        return observation[..., self.source] * self.present + observation[..., self.gap] * self.fill


@dataclasses.dataclass(frozen=True)
class Schema:
    """The columns, category levels and action labels of a table, by which other tables are matched to it."""

    columns: tuple[Column, ...]
    actions: tuple[str, ...]
    """The action's columns, as they were written."""
    labels: tuple[str, ...] | None = None
    """The name of each discrete action, unless its number is its name."""
    masks: tuple[str, ...] = ()
    """The table's action_mask columns."""

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "Schema | None":
        if stored is None:
            return None
        columns = tuple(map(Column.from_json, stored["columns"]))
        labels = None if stored["labels"] is None else _names(stored["labels"])
        masks = stored["masks"]  # earlier runs stored only a flag
        return cls(columns, _names(stored["actions"]), labels, _names(masks) if masks and masks is not True else ())

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"features": self.features}

    @property
    def features(self) -> list[str]:
        """The name of each observation value."""
        suffixes: dict[int | str, str] = {_VALUE: "", _GAP: " is missing"}
        return [name + suffixes.get(part, f"={part}") for name, part in self._places]

    @functools.cached_property
    def _places(self) -> dict[tuple[str, int | str], int]:
        return {key: i for i, key in enumerate((x.name, part) for x in self.columns for part in x.parts)}

    @property
    def gap_marks(self) -> np.ndarray:
        """Returns for each observation value the index of its missing-value indicator, or its own if it has none."""
        places = self._places
        return np.array([places.get((name, _GAP), i) if part == _VALUE else i for (name, part), i in places.items()])

    def with_fills(self, observation: np.ndarray) -> "Schema":
        columns = []
        for column in self.columns:
            if column.levels is None:
                place = self._places[column.name, _VALUE]
                known = observation[observation[:, place + 1] == 0 if column.has_gaps else slice(None), place]
                column = dataclasses.replace(column, fill=float(np.median(known)) if len(known) else 0.0)
            columns.append(column)
        return dataclasses.replace(self, columns=tuple(columns))

    @property
    def amounts(self) -> np.ndarray:
        """Returns the indices of the numeric values, as opposed to category levels and missing-value indicators."""
        return np.flatnonzero([part == _VALUE for _, part in self._places])

    def absent_from(self, observation: np.ndarray) -> np.ndarray:
        """Marks the values that stand for a level or a missing-value indicator which none of these rows has."""
        return np.array([part != _VALUE for _, part in self._places]) & ~observation.any(axis=0)

    def with_untrained(self, absent: np.ndarray) -> "Schema":
        def untrained(x: Column) -> tuple[str, ...]:
            return tuple("" if part == _GAP else str(part) for part in x.parts if absent[self._places[x.name, part]])

        return dataclasses.replace(
            self, columns=tuple(dataclasses.replace(x, untrained=untrained(x)) for x in self.columns)
        )

    @property
    def fills(self) -> np.ndarray:
        """Returns the fill for missing numbers, for each observation value."""
        return np.array([x.fill or 0 if part == _VALUE else 0 for x in self.columns for part in x.parts], np.float32)

    def has_values_of(self, other: "Schema") -> bool:
        return list(self._places) == list(other._places)

    def has_actions_of(self, other: "Schema") -> bool:
        """Tells whether two schemas have the same actions. The name of a lone action column does not matter."""

        def form(schema: Schema) -> Any:
            names = schema.actions if len(schema.actions) > 1 else ()
            return list(map(normal_name, names)), list(map(label, schema.labels or ()))

        return form(self) == form(other)

    def translation_to(self, wanted: "Schema", own_name: object, wanted_name: object) -> Translation:
        """Returns the translation to `wanted`, which drops the columns and levels that `wanted` lacks."""
        own = {column.name: column for column in self.columns}
        if absent := [x.name for x in wanted.columns if x.name not in own]:
            raise InputError(f"{own_name} lacks columns that {wanted_name} observes: {listed(absent)}")
        if unlike := [x.name for x in wanted.columns if (x.levels is None) != (own[x.name].levels is None)]:
            raise InputError(
                f"{unlike[0]} is a number in one of {own_name} and {wanted_name}, and a category in the other. "
                "See --categorical-columns"
            )
        unmatched = self._places.keys() - wanted._places.keys()
        places = {(name, without_zeros(str(part))): self._places[name, part] for name, part in unmatched} | self._places
        source = np.array([places.get(key, -1) for key in wanted._places])
        gap = self.gap_marks[source]
        unmarked = (gap != source) & (source >= 0) & (wanted.gap_marks == np.arange(len(source)))
        return Translation(source.clip(0), (source >= 0).astype(np.float32), gap, unmarked * wanted.fills)

    def levels_unknown_to(self, other: "Schema") -> list[str]:
        categories = {column.name for column in other.columns if column.levels}
        known = other._places.keys() - {(x.name, level) for x in other.columns for level in x.untrained}
        return [f"{name}={part}" for name, part in self._places.keys() - known if name in categories]

    def numbers_of(self, names: Any, source: object) -> np.ndarray:
        """Returns the number of each of these action labels."""
        known = {label(name): i for i, name in enumerate(self.labels or ())}
        distinct, place = np.unique(np.asarray(names, str), return_inverse=True)
        if unknown := [name for name in distinct.tolist() if label(name) not in known]:
            raise InputError(f"{source}: the action {unknown[0]!r} is not among {listed(self.labels)}")
        return np.array([known[label(name)] for name in distinct.tolist()], np.int32)[place]

    def labelled(self, action: Any) -> Any:
        """Returns the actions' labels as text, or as numbers if all the labels are numbers."""
        labels = self.labels or ()
        if not all(map(number_label, labels)):
            return np.array(labels, object)[action]
        return np.array([json.loads(str(number_label(name))) for name in labels])[action]

    def columns_of(self, action: np.ndarray) -> list[np.ndarray]:
        """Returns actions as a table has them, with an array for each of their columns."""
        if not self.labels:
            return list(action.reshape(len(action), -1).T)
        parts = zip(*(name.split(JOIN, len(self.actions) - 1) for name in self.labels), strict=True)
        return [dataclasses.replace(self, labels=labels).labelled(action) for labels in parts]

    def __or__(self, other: "Schema") -> "Schema":
        """Merges two schemas, keeping every level and label of both."""
        theirs = {column.name: column for column in other.columns}
        spellings = {label(name): name for name in (*(other.labels or ()), *(self.labels or ()))}
        labels = tuple(spellings[key] for key in sorted(spellings, key=label_order))
        columns = tuple(column | theirs.get(column.name, column) for column in self.columns)
        return Schema(columns, self.actions, labels or None, self.masks)


def _names(stored: Any) -> tuple[str, ...]:
    if not (isinstance(stored, list | tuple) and stored and all(isinstance(name, str) for name in stored)):
        raise ValueError(f"{stored!r} is not a list of names")
    return tuple(stored)


def named_columns(schema: Schema | None, size: int, states: int | None, layout: Layout | None) -> tuple[Column, ...]:
    """Returns the columns of any flat observation: a table's own, numbered states as one category, or numbers."""
    if states:
        return (Column("state", tuple(map(str, range(states)))),)
    if schema:
        return schema.columns
    parts = layout or (("observation", (size,)),)
    return tuple(Column(f"{path}[{i}]" if shape else path) for path, shape in parts for i in range(math.prod(shape)))


def action_names(schema: Schema | None, count: int, only: Any = None) -> tuple[str, ...]:
    """Returns the name of each discrete action, or `only` of these: its label, or else its number."""
    labels = schema.labels or () if schema else ()
    names = (*labels, *map(str, range(len(labels), count)))
    return names if only is None else tuple(names[action] for action in np.asarray(only))
