"""A table's columns as observations: numbers with their gaps marked, and a value for each level of a category."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.data.checks.magnitudes import check_precision
from jaxrl_offline.data.columns.names import label_order, listed
from jaxrl_offline.data.columns.schema import Column
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables import numbers
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.labels import Labels

_FEWEST_ROWS_TO_COMPARE = 30
_MAX_LEVELS = 5000
_FEW_LEVELS = 12
_WITH_UNIT = r"^[-+(]?\p{Sc}?\pZ*[-+]?\d[\d.,'\pZ]*(\p{Sc}|[\pL°/]{1,8}|[-)])?$|^\d+[-/.]\d+[-/.]\d+\b"


class Unseen(NamedTuple):
    """What a column holds that its schema does not know."""

    rows: np.ndarray
    levels: list[str]
    """The unknown levels. The list is empty for missing values in a numeric column."""


def column_of(table: UserTable, name: str, categorical: bool | None = None) -> Column:
    """Infers a column's type. Unless it is declared, a column is a category if most of its cells are not numbers."""
    missing = table.missing(name)
    if categorical is None:
        if missing.all() and Labels.of(table, name).distinct == [""]:
            raise InputError(f"{table.source}: column {name} is empty. Leave it out of --observation-columns")
        categorical = _is_text(table, name, missing)
    if not categorical:
        if not missing.all():
            check_precision(table.numbers(name, gaps=True)[~missing], f"{table.source}: column {name}")
        return Column(name, has_gaps=bool(missing.any()))
    levels = Labels.of(table, name).distinct
    if len(levels) > _MAX_LEVELS:
        raise InputError(
            f"{table.source}: column {name} has {len(levels):,} levels, over the limit of {_MAX_LEVELS:,}. "
            "If it is an id, a date or free text, leave it out of --observation-columns"
        )
    return Column(name, tuple(sorted(levels, key=label_order)))


def _is_text(table: UserTable, name: str, missing: np.ndarray) -> bool:
    unreadable = np.isnan(table.numbers_or_nan(name)) & ~missing
    if not unreadable.any():
        return bool(missing.all())
    values = table.numbers_or_nan(name, truth_words=False)
    values = values[~np.isnan(values)]
    distinct = len(np.unique(values))
    # However common a word such as ND is, the many numbers beside it are not levels.
    has_few_words = len(table.text(name).filter(unreadable).unique()) < distinct / 4
    if len(values) > 0.5 * (~missing).sum() or (has_few_words and distinct > _FEW_LEVELS):
        reason = f"is not a number. Empty it if it is a gap, or pass --categorical-columns {name}"
        table.refuse(unreadable, table.text(name, lower=False), name, reason)
    reason = (
        f"looks like an amount with a unit, or a date. Make it a plain number, or pass --categorical-columns {name}"
    )
    table.refuse(disguised_numbers(table, name), table.text(name, lower=False), name, reason)
    return True


def disguised_numbers(table: UserTable, name: str) -> np.ndarray:
    """Finds cells such as $80.25, 61 kg or 2024-01-30, if most are so. A few, such as 5mg and 10mg, may be levels."""
    text = table.text(name)
    found = numbers.matches(text, _WITH_UNIT)
    is_graded = numbers.matches(text, r"\p{Sc}|\d[.,]\d").any() or len(text.unique()) > _FEW_LEVELS
    return found & (is_graded and found.sum() > 0.5 * np.sum(~table.missing(name)))


def are_copies(values: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Tells for each pair of columns, one from each array, whether they differ only in their units."""
    correlation = _unit_columns(values).T @ _unit_columns(outcomes)
    return (np.abs(correlation) > 1 - 1e-6) & (len(values) >= _FEWEST_ROWS_TO_COMPARE)


def _unit_columns(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=0, dtype=np.float64)
    length = np.linalg.norm(centred, axis=0)
    return centred / np.where(length > 0, length, 1)


def encode(
    table: UserTable, columns: Sequence[Column], names: Sequence[str] | None = None
) -> tuple[np.ndarray, dict[str, Unseen]]:
    """Encodes observations from the columns of the same names, or from `names`. An unseen level is all zeros."""
    width = sum(len(column.parts) for column in columns)
    check_fits(f"{table.source}, as {len(table):,} rows of {width:,} values", 8 * len(table) * width)
    observation = np.zeros((len(table), width), np.float32)
    unseen = {}
    first = 0
    for column, name in zip(columns, names or [column.name for column in columns], strict=True):
        if column.levels is None:
            values = table.numbers(name, gaps=True)
            gaps = np.isnan(values)
            if column.has_gaps:
                observation[:, first + 1] = gaps
            if gaps.any() and (column.untrained or not column.has_gaps):
                table.refuse(gaps & (column.fill is None), table.text(name), name, "is not a number")
                unseen[name] = Unseen(gaps, [])
            observation[:, first] = np.where(gaps, 0 if column.has_gaps else column.fill or 0, values)
        else:
            labels = Labels.of(table, name)
            level = labels.places_in(column.levels)
            level = np.where(np.isin(level, [column.levels.index(x) for x in column.untrained]), -1, level)
            observation[level >= 0, first + level[level >= 0]] = 1
            if (level < 0).any():
                new = np.unique(labels.codes[level < 0])
                unseen[name] = Unseen(level < 0, [labels.spellings[i][0] for i in new])
        first += len(column.parts)
    return observation, unseen


def notes_on(columns: Sequence[Column]) -> list[str]:
    notes = []
    if categories := [f"{x.name} ({len(x.levels):,} levels)" for x in columns if x.levels]:
        notes.append(f"Categories: {listed(categories)}.")
    if with_gaps := [x.name for x in columns if x.has_gaps]:
        notes.append(f"Gaps in {listed(with_gaps)} are marked, and take the median of the training rows.")
    return notes
