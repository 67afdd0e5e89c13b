"""The columns of a one-step table that describe its rows: the context, clusters, subgroups and weights."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.columns.names import normal_name
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.features import are_copies, disguised_numbers
from jaxrl_offline.io.tables.ids import possible_ids, read_ids
from jaxrl_offline.io.tables.labels import Labels
from jaxrl_offline.io.tables.stray_rows import refuse_missing_codes
from jaxrl_offline.io.tables.weights import read_weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContextColumns:
    """The columns that describe a row. Names match in any case."""

    context: tuple[str, ...] = ()
    """Columns for the fitted models, with * as a wildcard. Use only what was known before the action."""
    categorical: tuple[str, ...] = ()
    """Context columns whose numbers are categories. Text always is."""
    cluster: str | None = None
    """A column, such as a user id, whose rows depend on each other. Pass none to switch clustering off. Unset: a
    repeated id, if needed.
    """
    weight: str | None = None
    """For a sample of a log, a column of 1 over each row's probability of being kept."""
    by: str | None = None
    """A column whose values are subgroups, each of which gets an estimate of its own."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file in which it is ambiguous."""
    sheet: str | None = None
    """The sheet to read, in a workbook that has several."""

    def amounts_in(self, table: UserTable, others: Sequence[str]) -> UserTable:
        """Returns the table with these and the `others` as the columns that settle each other's decimal mark."""
        names = table.matching([*others, *self.context, *filter(None, [self.weight])])
        return table.using(name for name in names if name not in table.matching(self.categorical))


class Covariates(NamedTuple):
    context: Context
    cluster: np.ndarray | None
    ids: dict[str, np.ndarray]
    """The columns that may name clusters."""
    by: np.ndarray | None
    weight: np.ndarray | None


def read_outcomes(table: UserTable, name: str) -> np.ndarray:
    """Reads a column of outcomes, with NaN where one is missing."""
    outcome = table.numbers(name, gaps=True)
    if np.isnan(outcome).all():
        raise InputError(f"{table.source}: column {name} is empty")
    refuse_missing_codes(table, name, gaps=True)
    known = outcome[~np.isnan(outcome)]
    if len(known) < len(outcome) and not np.ptp(known):
        reason = f"stands beside nothing but {known[0]:g}. If it means 0, fill in the 0"
        table.refuse(np.isnan(outcome), table.text(name), name, reason)
    return outcome


def read_covariates(
    table: UserTable, where: ContextColumns, later: Sequence[str], outcome: np.ndarray, used: Collection[str]
) -> Covariates:
    """Reads the columns in `where`. Those in `later` were not known beforehand, and those `used` hold no ids."""
    later = list(map(normal_name, later))
    cluster = None
    if where.cluster and where.cluster.lower() != "none":
        labels, place = read_ids(table, table.require([where.cluster], "--cluster")[0], "names no cluster")
        cluster = np.unique(labels, return_inverse=True)[1][place]
    weight = table.require([where.weight], "--weight")[0] if where.weight else None
    others = [name for name in table.names if name not in (*used, *later, weight)]
    return Covariates(
        context=_context(table, where, later, outcome, used),
        cluster=cluster,
        ids={} if where.cluster else possible_ids(table, others, fractions=True),
        by=_subgroups(table, where.by, later) if where.by else None,
        weight=read_weights(table, weight) if weight else None,
    )


def _context(
    table: UserTable, where: ContextColumns, later: list[str], outcome: np.ndarray, used: Collection[str]
) -> Context:
    categorical = table.require(where.categorical, "--categorical")
    patterns = [pattern for pattern in where.context if pattern.lower() != "none" or pattern in table]
    named_in_full = set(map(normal_name, (*patterns, *categorical)))
    for name in named_in_full.intersection(later):
        raise InputError(f"{table.source}: {name} cannot be context: it was not known before the action")
    # A wildcard skips the columns that have another part to play.
    skipped = {*later, *used, *table.matching([*filter(None, (where.cluster, where.weight))])} - named_in_full
    names = [name for name in dict.fromkeys(table.require(patterns, "--context") + categorical) if name not in skipped]
    context = read_context(table, names, categorical)
    known = ~np.isnan(outcome)
    for name, values in context.numbers.items():
        if are_copies(values[known, None], outcome[known, None]).item():
            raise InputError(f"{table.source}: {name} cannot be context: it is the row's own reward")
    return context


def _subgroups(table: UserTable, column: str, later: list[str]) -> np.ndarray:
    name = table.require([column], "--by")[0]
    if name in later:
        raise InputError(f"{table.source}: {name} cannot make subgroups: it was not known before the action")
    labels = Labels.of(table, name)
    return np.array([text or "(empty)" for text in labels.as_written], object)[labels.codes]


def read_context(table: UserTable, names: Sequence[str], categorical: Sequence[str]) -> Context:
    """Reads numbers as they are, with an indicator where some are missing, and other columns as categories."""
    numbers = {}
    categories = {}
    levels = {}
    for name in names:
        values = np.full(len(table), np.nan) if name in categorical else table.numbers_or_nan(name, truth_words=False)
        known = np.isfinite(values)
        missing = ~known if known.all() else table.missing(name)
        if known.sum() <= 0.5 * (~missing).sum():
            if name not in categorical:
                reason = f"looks like an amount or a date. Write plain numbers, or pass --categorical {name}"
                table.refuse(disguised_numbers(table, name), table.text(name), name, reason)
            labels = Labels.of(table, name)
            categories[name] = labels.codes
            levels[name] = labels.as_written
            continue
        if (unreadable := ~known & ~missing).any():
            table.refuse(unreadable, table.text(name), name, f"is not a number. Fix it, or pass --categorical {name}")
        # Centred first, or float32 would round large numbers such as timestamps together.
        numbers[name] = np.where(known, values - values[known].mean(), 0).astype(np.float32)
        if missing.any():
            numbers[f"{name} is missing"] = missing.astype(np.float32)
    return Context(len(table), numbers, categories, levels)
