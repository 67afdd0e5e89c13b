"""New rows as a policy's observations, matched to its columns by name."""

import collections
import logging
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.columns.schema import Schema
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables import features, masks
from jaxrl_offline.io.tables.cells import UserTable

_log = logging.getLogger(__name__)

_LEVELS_NAMED = 5


class Matched(NamedTuple):
    observation: np.ndarray
    legal: np.ndarray | None
    unseen: dict[str, features.Unseen]


class Matcher:
    """Matches a table to a schema, in any number of parts, and counts the values that training never saw."""

    def __init__(self, schema: Schema, actions: int | None = None) -> None:
        """`actions` is the number of actions, if they are discrete and the table's masks are wanted."""
        self._schema = schema
        self._actions = actions and (schema.labels or [str(number) for number in range(actions)])
        self._rows: collections.Counter[str] = collections.Counter()
        self._levels: dict[str, list[str]] = {}

    def __call__(self, table: UserTable) -> Matched:
        columns = self._schema.columns
        if absent := [column.name for column in columns if column.name not in table]:
            raise InputError(f"{table.source} lacks columns that the policy observes: {listed(absent)}")
        table = table.using(column.name for column in columns if column.levels is None)
        observation, unseen = features.encode(table, columns)
        for name, own in unseen.items():
            self._rows[name] += int(own.rows.sum())
            self._levels[name] = list(dict.fromkeys([*self._levels.get(name, ()), *own.levels]))[:_LEVELS_NAMED]
        return Matched(observation, self._legal(table), unseen)

    def _legal(self, table: UserTable) -> np.ndarray | None:
        if not self._actions:
            return None
        observed = {column.name for column in self._schema.columns}
        columns = [name for name in masks.columns_in(table) if name not in observed]
        if absent := [name for name in self._schema.masks if name not in columns]:
            raise InputError(f"{table.source} lacks masks that the training data had: {listed(absent)}")
        return masks.read(table, columns, self._actions) if columns else None

    def report(self) -> dict[str, int]:
        """Warns of values that training never saw, and returns the number of such rows for each column."""
        for name, rows in self._rows.items():
            if levels := self._levels[name]:
                _log.warning(
                    f"{name} has levels that training never saw, in {rows:,} of the rows: {listed(map(repr, levels))}. "
                    "They count as none of its levels."
                )
            else:
                _log.warning(f"{name} had no gaps in training, and has {rows:,} here. They take the training median.")
        return dict(self._rows)
