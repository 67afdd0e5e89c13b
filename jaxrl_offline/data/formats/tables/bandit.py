"""A table of bandit logs as checked arrays."""

import dataclasses
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxrl_offline.data.checks import check_propensities, check_targets
from jaxrl_offline.data.formats.tables.cells import UserTable, natural_order, normal_name, read_table
from jaxrl_offline.data.limits import check_fits
from jaxrl_offline.errors import InputError

_MAX_LEVELS = 32


@dataclasses.dataclass(frozen=True)
class BanditColumns:
    """Where a table keeps each field. Names match in any case."""

    action: str = "action"
    """Column of the logged action: a number or a name."""
    reward: str = "reward"
    """Column of the reward."""
    propensity: str = "propensity"
    """Column of the logging policy's probability of the logged action."""
    fit_propensity: bool = False
    """Estimate the propensities from the context, for a log that has none."""
    target_prefix: str = "target_"
    """The target's probability of action A is in the column of this prefix followed by A."""
    target_action: str = "target_action"
    """Column of a deterministic target's action, in place of probabilities."""
    target: Literal["columns", "uniform"] = "columns"
    """uniform judges the policy that picks any action with equal chance, and needs no target columns."""
    num_actions: int | None = None
    """For a uniform target, the number of actions if some were never logged."""
    reward_hat_prefix: str = "reward_hat_"
    """Likewise for a reward model's predictions. Without such columns a model is fitted."""
    context: tuple[str, ...] = ()
    """Columns for the fitted models, with * as a wildcard. Use only what was known before the action."""
    categorical: tuple[str, ...] = ()
    """Context columns whose numbers are categories. Text always is."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a file that leaves it in doubt."""


class BanditTable(NamedTuple):
    """The first five fields are those of `bandit.Log`."""

    action: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray | None
    target_probs: np.ndarray
    reward_hat: np.ndarray | None
    context: np.ndarray
    action_names: list[str]


def read_bandit_table(source: Any, where: BanditColumns | None = None) -> BanditTable:
    """Reads a CSV or Parquet file, or a DataFrame."""
    where = where or BanditColumns()
    table = read_table(source, [where.action, where.reward, where.propensity, f"{where.target_prefix}*"], where.decimal)
    table.require([where.action], "--action")
    table.require([where.reward], "--reward")
    propensity = None
    if not where.fit_propensity:
        table.require([where.propensity], "--propensity, or estimate it with --fit-propensity")
        propensity = table.numbers(where.propensity)
        check_propensities(propensity, where.propensity, table.refuse)

    logged = _Labels.of(table, where.action)
    predicted = _by_action(table, where.reward_hat_prefix, where)
    names, target = _target(table, where, logged, list(predicted))
    reward_hat = None
    if predicted:
        for name in names:
            if name not in predicted:
                raise InputError(f"{table.source}: there is no column {where.reward_hat_prefix}{name}")
        reward_hat = np.column_stack([table.numbers(predicted[name]) for name in names])
    action = logged.among(names, f"has no column {where.target_prefix}...")
    return BanditTable(
        action, table.numbers(where.reward), propensity, target, reward_hat, _context(table, where), names
    )


def _label(text: str) -> str:
    """One spelling for an action, whether it stands in a cell or in a column's name."""
    whole = re.fullmatch(r"(-?\d+)([.,]0*)?", text.strip())
    return str(int(whole[1])) if whole else {"true": "1", "false": "0"}.get(text, normal_name(text))


class _Labels(NamedTuple):
    table: UserTable
    column: str
    distinct: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, table: UserTable, column: str) -> "_Labels":
        text = table.text(column).combine_chunks().dictionary_encode()
        distinct = [_label(value) for value in text.dictionary.to_pylist()]
        codes = text.indices.to_numpy()
        table.refuse(np.isin(distinct, ["", "nan", "n/a", "#n/a", "null"])[codes], text, column, "is not an action")
        fractional = np.array([bool(re.fullmatch(r"[-_]?\d*[.,]\d+", name)) for name in distinct])
        table.refuse(fractional[codes], text, column, "is not a whole number or a name; actions must be discrete")
        return cls(table, column, distinct, codes)

    def among(self, names: list[str], reason: str) -> np.ndarray:
        position = {name: i for i, name in enumerate(names)}
        found = np.array([position.get(name, -1) for name in self.distinct], np.int32)[self.codes]
        self.table.refuse(found < 0, self.table.text(self.column), self.column, reason)
        return found


def _by_action(table: UserTable, prefix: str, where: BanditColumns) -> dict[str, str]:
    prefix = normal_name(prefix + "x")[:-1]
    taken = {normal_name(name) for name in (where.action, where.reward, where.propensity, where.target_action)}
    taken |= set(table.matching([*where.context, *where.categorical]))
    names = sorted((n for n in table.cells.column_names if n.startswith(prefix) and n not in taken), key=natural_order)
    return {_label(name.removeprefix(prefix)): name for name in names}


def _target(
    table: UserTable, where: BanditColumns, logged: _Labels, predicted: list[str]
) -> tuple[list[str], np.ndarray]:
    """The actions' names and the target's probabilities."""
    given = _by_action(table, where.target_prefix, where)
    if where.target == "columns" and given:
        if where.target_action in table:
            raise InputError(
                f"{table.source}: both {where.target_action} and {next(iter(given.values()))} give the target"
            )
        probs = np.column_stack([table.numbers(name) for name in given.values()])
        return list(given), check_targets(probs, list(given.values()), table.refuse)

    chosen = None
    if where.target == "columns":
        table.require([where.target_action], "--target-action or --target-prefix, or use --target uniform")
        chosen = _Labels.of(table, where.target_action)
    names = sorted({*logged.distinct, *predicted, *(chosen.distinct if chosen else ())}, key=natural_order)
    if where.num_actions is not None and where.num_actions < len(names):
        raise InputError(f"{table.source}: --num-actions is {where.num_actions}, but it names {len(names)} actions")
    check_fits(f"{table.source}, as rows x actions", 32 * len(table) * (where.num_actions or len(names)))
    if chosen:
        return names, 1.0 * (chosen.among(names, "")[:, None] == np.arange(len(names)))
    names += [f"unlogged_{i}" for i in range((where.num_actions or 0) - len(names))]
    return names, np.full((len(table), len(names)), 1 / len(names))


def _context(table: UserTable, where: BanditColumns) -> np.ndarray:
    """Numbers as they are, with an indicator where some are missing, and the commonest categories one-hot."""
    categorical = table.require(where.categorical, "--categorical")
    features = [np.zeros((len(table), 0), np.float32)]
    for name in dict.fromkeys(table.require(where.context, "--context") + categorical):
        if name in map(normal_name, (where.reward, where.action)):
            raise InputError(f"{table.source}: {name} cannot be context: it was not known before the action")
        values = np.full(len(table), np.nan) if name in categorical else table.numbers_or_nan(name, truth_words=False)
        known = np.isfinite(values)
        missing = table.missing(name)
        if known.sum() > 0.5 * (~missing).sum():
            table.refuse(
                ~known & ~missing, table.text(name), name, f"is not a number. Fix it, or pass --categorical {name}"
            )
            features.append(np.where(known, values - values[known].mean(), 0)[:, None])
            features += [] if known.all() else [missing[:, None]]
        else:
            text = table.text(name).combine_chunks().dictionary_encode()
            levels = dict[str, int]()
            merged = [levels.setdefault(_label(value), len(levels)) for value in text.dictionary.to_pylist()]
            codes = np.array(merged)[text.indices.to_numpy()]
            features.append(codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_MAX_LEVELS])
    return np.hstack(features, dtype=np.float32)
