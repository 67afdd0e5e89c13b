"""A policy's recommendations for the rows of a table."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jaxrl_offline._util import files
from jaxrl_offline.data.columns import matching
from jaxrl_offline.data.columns.names import natural_order, normal_name
from jaxrl_offline.data.columns.schema import Column, Schema
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.sources import load_dataset
from jaxrl_offline.io.tables import trained_rows
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.files import sources, writing
from jaxrl_offline.io.tables.matching import Matched, Matcher
from jaxrl_offline.io.tables.numbers import Decimal
from jaxrl_offline.runs.rereading import reading_of

if TYPE_CHECKING:
    from jaxrl_offline.policy.trained import Policy

_VALUES_AT_ONCE = 2**22
_ROWS_AT_ONCE = 4096
_MOST_ACTIONS_SHOWN = 50
_LARGEST_LOG = 50_000_000  # In bytes. A larger table is never held whole.


@dataclasses.dataclass(frozen=True)
class Predicted:
    rows: int
    columns: list[str]
    """The names of the columns that were added."""
    actions: dict[Any, int]
    """How often each discrete action was chosen."""
    far_rows: int
    """The number of rows that are out of distribution, with a distance above 1."""
    unseen: dict[str, int]
    """For each column, the number of rows with a level or a missing value that training never saw."""


def predict_table(
    policy: "Policy",
    table: Any,
    out: str | os.PathLike,
    *,
    overwrite: bool = False,
    observation_columns: Sequence[str] = (),
    decimal: Decimal | None = None,
    sheet: str | None = None,
) -> Predicted:
    """Writes the table's own columns and then the policy's, a part at a time.

    `observation_columns` is for a policy that was not trained on a table, and so knows no names.
    """
    path = files.path(out)
    writing.check_name(path)
    files.check_output(path, overwrite, [table] if isinstance(table, str | os.PathLike) else [])
    reading = {"observation_columns": tuple(observation_columns), "decimal": decimal, "sheet": sheet}
    adviser = _Adviser(policy, observation_columns, _trained_rows(policy, table, reading))
    with writing.writer(path) as write:
        for part in sources.read_in_parts(table, adviser.expected, decimal, sheet):
            write(part, adviser.columns_for(part))
    return adviser.summary()


def predict_frame(policy: "Policy", frame: Any) -> Any:
    adviser = _Adviser(policy, (), _trained_rows(policy, frame, {}))
    added = adviser.columns_for(sources.of_frame(frame))
    adviser.summary()
    return frame.assign(**{name: added[name].to_numpy() for name in added.column_names})


def _trained_rows(policy: "Policy", table: Any, reading: dict[str, Any]) -> np.ndarray | None:
    """Returns the numbers of the training rows, if the table is a log. Episodes are easier to recognise than rows."""
    is_large = isinstance(table, str | os.PathLike) and _bytes_of(files.path(table)) > _LARGEST_LOG
    if policy.record is None or is_large:
        return None
    choices = reading_of(policy.record, table) | {name: x for name, x in reading.items() if x}
    try:
        data = matching.in_schema(load_dataset(table, **choices), policy.schema, "the policy")
    except InputError:
        return None
    record = policy.training_fingerprint(data)
    if (
        record is None
        or data.table_rows is None
        or data.steps.observation.shape[1] != len(policy.scaler.observation_mean)
    ):
        return None
    return data.table_rows[record.trained_among(data)[data.episode_of_step]]


def _bytes_of(path: Path) -> int:
    return sum(part.stat().st_size for part in (path, *sources.parquet_parts(path)) if part.is_file())


class _Adviser:
    def __init__(self, policy: "Policy", observed: Sequence[str], trained_rows: np.ndarray | None) -> None:
        if policy.has_memory:
            raise InputError("This policy acts from its episode's history, which single rows lack. Use policy.step")
        if policy.needs_goal:
            raise InputError("This policy needs a goal, which a table lacks. Use with_goal in Python, or export it")
        if policy.interface.images:
            raise InputError("This policy acts on images, which a table lacks. Call it from Python, or export it")
        if policy.schema and observed:
            raise InputError("This policy finds its columns by their names, so it takes no --observation-columns")
        self._policy = policy
        self._observed = observed
        self._trained_rows = trained_rows
        self._fingerprint = policy.training_fingerprint()
        self._schema = policy.schema
        self._actions = policy.interface.action_size if policy.interface.discrete else None
        self._matcher = policy.schema and Matcher(policy.schema, self._actions)
        self.expected = [x.name for x in policy.schema.columns] if policy.schema else list(observed) or ["obs*"]
        self._added: list[str] = []
        self._counts: collections.Counter = collections.Counter()
        self._rows = self._far_rows = 0

    def columns_for(self, table: UserTable) -> pa.Table:
        self._schema = schema = self._schema or self._by_position(table)
        self._matcher = matcher = self._matcher or Matcher(schema, self._actions)
        # Few rows at a time, since a category or the actions may widen each to thousands of values.
        width = max(len(schema.features), self._policy.interface.action_size)
        size = min(16 * _ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // width))
        blocks = (table.rows(first, size) for first in range(0, len(table) or 1, size))
        parts = [self._answers(matcher(block), block.places[:, 0], schema) for block in blocks]
        added = pa.concat_tables(parts)
        self._added = _new_names(added.column_names, len(schema.actions), table)
        self._rows += len(table)
        return added.rename_columns(self._added)

    def summary(self) -> Predicted:
        unseen = self._matcher.report() if self._matcher else {}
        return Predicted(self._rows, self._added, dict(self._counts.most_common()), self._far_rows, unseen)

    def _by_position(self, table: UserTable) -> Schema:
        sizes = self._policy.interface
        usual = sorted((x for x in table.names if re.fullmatch(r"obs(ervations?)?(_.*|\d+)?", x)), key=natural_order)
        names = table.require(self._observed, "--observation-columns") if self._observed else usual
        if len(names) != sizes.observation_size:
            raise InputError(
                f"{table.source}: the policy knows no column names and observes {sizes.observation_size} values, "
                f"but {len(names)} columns were found. Name them in order with --observation-columns"
            )
        single = sizes.discrete or sizes.action_size == 1
        actions = ["action"] if single else [f"action_{i}" for i in range(sizes.action_size)]
        return Schema(tuple(map(Column, names)), tuple(actions))

    def _answers(self, matched: Matched, row_numbers: np.ndarray, schema: Schema) -> pa.Table:
        blocks = []
        count = len(matched.observation)
        # Blocks of one size, so that the policy compiles once.
        size = _ROWS_AT_ONCE if self._rows or count > 64 else 64
        for first in range(0, count, size):
            rows = np.minimum(first + np.arange(size), count - 1)
            legal = None if matched.legal is None else matched.legal[rows]
            blocks.append(self._of_block(matched.observation[rows], legal, schema))
        if not blocks:
            raise InputError("The table holds no rows")
        names = [name for name, _ in blocks[0]]
        action, *columns = (np.concatenate([block[i][1] for block in blocks])[:count] for i in range(len(names)))
        names = [*schema.actions, *names[1:]]
        self._far_rows += int(np.sum(columns[-1] > 1))
        if self._policy.interface.discrete:
            chosen, counts = np.unique(action, return_counts=True)
            self._counts.update(dict(zip(_labels(chosen, schema).tolist(), counts.tolist(), strict=True)))
        columns = [*schema.columns_of(action), *columns]
        unseen = np.full(count, "", object)
        for name, own in matched.unseen.items():
            unseen[own.rows] = np.where(unseen[own.rows] == "", name, unseen[own.rows] + f" {name}")
        marks = pa.array(unseen, pa.string()), self._marks(matched.observation, row_numbers)
        return pa.table([*map(pa.array, columns), *marks], [*names, "unseen", trained_rows.COLUMN])

    def _marks(self, observation: np.ndarray, row_numbers: np.ndarray) -> pa.Array:
        """Marks the rows that the run trained on. A mark is empty where that cannot be told."""
        if self._fingerprint is None:
            return pa.nulls(len(observation), pa.bool_())
        trained = self._fingerprint.cases_among(observation)
        if self._trained_rows is not None:
            trained |= np.isin(row_numbers, self._trained_rows)
        can_tell = self._trained_rows is not None or any(len(own.hashes) for own in self._fingerprint.cases)
        return pa.array(trained, mask=None if can_tell and self._fingerprint.complete else ~trained)

    def _of_block(self, observation: np.ndarray, legal: Any, schema: Schema) -> list[tuple[str, np.ndarray]]:
        policy = self._policy
        action = policy(observation, legal)
        found = [("action", action)]
        known = policy.scaler.logged_actions
        choices = np.arange(policy.interface.action_size) if known is None else np.asarray(known)
        shown = dict(zip(choices, _labels(choices, schema), strict=True)) if policy.interface.discrete else {}
        shown = shown if len(shown) <= _MOST_ACTIONS_SHOWN else {}
        if policy.interface.discrete and policy.offers("probs"):
            probs = policy.probs(observation, legal)
            of_each = [(f"probability_{label}", probs[:, i]) for i, label in shown.items()]
            found += of_each or [("probability", probs[np.arange(len(action)), action])]
        if policy.offers("q_values"):
            asked = {f"q_{label}": np.full(len(action), i) for i, label in shown.items()} or {"q": action}
            found += [(name, policy.q_values(observation, own).mean(axis=0)) for name, own in asked.items()]
        assert policy.support is not None
        filled = np.asarray(policy.scaler.filled(observation))
        return [*found, ("distance", policy.support.distance(filled).astype(np.float32))]


def _labels(action: np.ndarray, schema: Schema) -> np.ndarray:
    return schema.labelled(action) if schema.labels else action


def _new_names(names: list[str], actions: int, table: UserTable) -> list[str]:
    """Names the added columns so that the table keeps its own, including the logged action."""
    taken = set(table.names)
    found = []
    for place, name in enumerate(names):
        while normal_name(name) in taken:
            name = f"{'recommended' if place < actions else 'policy'}_{name}"
        found.append(name)
    return found
