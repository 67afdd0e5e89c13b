"""A table of bandit logs as checked arrays."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxrl_offline.data.checks import check_propensities, check_targets
from jaxrl_offline.data.checks.limits import check_choices_fit
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.columns.names import (
    is_fraction,
    label,
    listed,
    natural_order,
    normal_name,
    number_label,
    place_of,
)
from jaxrl_offline.errors import InputError, suggestion
from jaxrl_offline.io.tables import trained_rows
from jaxrl_offline.io.tables.actions import action_labels
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.context import ContextColumns, read_covariates, read_outcomes
from jaxrl_offline.io.tables.files.sources import read_table
from jaxrl_offline.io.tables.labels import Labels
from jaxrl_offline.io.tables.stray_rows import refuse_summaries

_log = logging.getLogger(__name__)

# A list of fewer prices may be a menu, whose propensities are probabilities and not densities.
_MIN_CONTINUOUS_VALUES = 100
_ROWS_PROBED = 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class BanditColumns(ContextColumns):
    """Where a table keeps each field. Names match in any case."""

    action: str = "action"
    """Column of the logged action: a number or a name."""
    reward: str = "reward"
    """Column of the reward. An empty cell is a missing reward, and is weighted for."""
    propensity: str = "propensity"
    """Column of the logging policy's probability, or density, of the logged action."""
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
    """Prefix of the columns of a reward model's prediction for each action. Without such columns a model is fitted."""
    candidates: tuple[str, ...] = ()
    """Columns that each hold one policy's actions, with * as a wildcard. They replace the target."""
    baseline: str | None = None
    """Compare with this in place of the logging policy: a column of actions, or one action that every row gets."""
    action_type: Literal["discrete", "continuous"] | None = None
    """Unset: continuous for fractions with at least 100 values, such as prices."""


class BanditTable(NamedTuple):
    """A bandit log as arrays. The first five fields are those of `bandit.Log`, and the rest go to `analyze_bandit`."""

    action: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray | None
    target_probs: np.ndarray | None
    """The target policy's probabilities, or None where there are candidates."""
    reward_hat: np.ndarray | None
    context: Context
    action_names: list[str] | None
    """The name of each action, or None for continuous actions."""
    candidates: dict[str, np.ndarray]
    cluster: np.ndarray | None
    ids: dict[str, np.ndarray]
    by: np.ndarray | None
    weight: np.ndarray | None
    baseline: str | None
    """The candidate that the others are compared with, if that is not the logging policy."""
    outcome: str
    """The header of the reward's column."""


class _Choices(NamedTuple):
    action: np.ndarray
    candidates: dict[str, np.ndarray]
    names: list[str] | None = None
    target_probs: np.ndarray | None = None
    reward_hat: np.ndarray | None = None


def read_bandit_table(source: Any, where: BanditColumns | None = None) -> BanditTable:
    """Reads a table's file, a folder of Parquet parts or a DataFrame."""
    where = where or BanditColumns()
    expected = [where.action, where.reward, where.propensity, f"{where.target_prefix}*"]
    table = read_table(source, expected, where.decimal, where.sheet)
    table = where.amounts_in(table, [*expected, f"{where.reward_hat_prefix}*", *where.candidates])
    table.require([where.action], "--action")
    reward = table.require([where.reward], "--reward")[0]
    refuse_summaries(table, reward)
    if where.target != "uniform" and (trained := trained_rows.marked_in(table)).any():
        _log.info(trained_rows.note_on(table, ~trained, "rows"))
        table = table.only(~trained)
    outcome = read_outcomes(table, reward)
    if not (where.context or where.categorical):
        reason = "is a missing reward. Delete such rows, or name with --context the columns that explain them, or none"
        table.refuse(np.isnan(outcome), table.text(reward), reward, reason)
    continuous = _is_continuous(table, where)
    propensity = None
    if not where.fit_propensity:
        table.require([where.propensity], "--propensity, or estimate it with --fit-propensity")
        propensity = table.numbers(where.propensity)
        check_propensities(np.minimum(propensity, 1) if continuous else propensity, where.propensity, table.refuse)

    choices = (_amounts if continuous else _discrete_choices)(table, where)
    baseline, its_actions = _baseline(table, where, choices) if where.baseline else (None, {})
    covariates = read_covariates(table, where, [reward, where.action], outcome, _own_columns(table, where))
    return BanditTable(
        action=choices.action,
        reward=outcome,
        propensity=propensity,
        target_probs=choices.target_probs,
        reward_hat=choices.reward_hat,
        action_names=choices.names,
        candidates=choices.candidates | its_actions,
        baseline=baseline,
        outcome=table.header(reward),
        **covariates._asdict(),
    )


def _baseline(table: UserTable, where: BanditColumns, choices: _Choices) -> tuple[str, dict[str, np.ndarray]]:
    """Returns the baseline's name, and its actions under that name."""
    given = str(where.baseline)
    name = normal_name(given)
    names = choices.names
    if name in choices.candidates:
        return name, {}
    if names is None and (amount := number_label(given)):
        return f"always {amount}", {f"always {amount}": np.full(len(table), float(amount))}
    if names and (action := place_of(given, names)) is not None:
        return f"always {names[action]}", {f"always {names[action]}": np.full(len(table), action)}
    if name not in table:
        hint = suggestion(given, [*choices.candidates, *(names or table.names)])
        raise InputError(f"{table.source}: --baseline {given} is neither a column nor an action. {hint}")
    if names is None:
        return name, {name: table.numbers(name)}
    return name, {name: _actions(table, name, where).among(list(map(label, names)), "is not among the actions")}


def _is_continuous(table: UserTable, where: BanditColumns) -> bool:
    if where.action_type:
        return where.action_type == "continuous"
    values = table.text(where.action)[:_ROWS_PROBED].unique().to_pylist()
    return len(values) >= _MIN_CONTINUOUS_VALUES and any(map(is_fraction, values))


def _candidate_columns(table: UserTable, where: BanditColumns) -> list[str]:
    if where.candidates and where.target == "uniform":
        raise InputError("--candidates and --target uniform each name what to judge. Give one of them")
    logged = {normal_name(name) for name in (where.action, where.reward, where.propensity)}
    logged -= set(map(normal_name, where.candidates))
    names = [name for name in table.require(where.candidates, "--candidates") if name not in logged]
    if where.candidates and not names:
        raise InputError(f"{table.source}: --candidates matches only the log's own columns")
    return names


def _amounts(table: UserTable, where: BanditColumns) -> _Choices:
    if where.target == "uniform":
        raise InputError(f"{table.source}: the actions are continuous, so name a column with --target-action")
    if predicted := _by_action(table, where.reward_hat_prefix, where):
        name = next(iter(predicted.values()))
        raise InputError(f"{table.source}: {name} predicts a discrete action's reward, but the actions are continuous")
    names = _candidate_columns(table, where) or table.require([where.target_action], "--target-action")
    return _Choices(table.numbers(where.action), {name: table.numbers(name) for name in names})


def _actions(table: UserTable, column: str, where: BanditColumns) -> Labels:
    labels = action_labels(table, column)
    if where.action_type is None:
        reason = "is not a whole number or a name. Pass --action-type discrete or --action-type continuous"
        labels.refuse([is_fraction(name) for name in labels.distinct], reason)
    return labels


def _discrete_choices(table: UserTable, where: BanditColumns) -> _Choices:
    logged = _actions(table, where.action, where)
    predicted = _by_action(table, where.reward_hat_prefix, where, logged.distinct)
    rules = [_actions(table, name, where) for name in _candidate_columns(table, where)]
    target = None
    if rules:
        names = _action_names(table, where, [logged, *rules], list(predicted))
    else:
        names, target = _target(table, where, logged, list(predicted))

    reward_hat = None
    if predicted:
        for name in names:
            if name not in predicted:
                raise InputError(f"{table.source}: there is no column {where.reward_hat_prefix}{name}")
        reward_hat = np.column_stack([table.numbers(predicted[name]) for name in names])
    action = logged.among(names, f"has no column {where.target_prefix}...")
    chosen = {name for rule in rules for name in rule.distinct}
    if target is not None and where.target != "uniform":
        chosen = {names[i] for i in np.flatnonzero(target.any(axis=0))}
    if unlogged := sorted(chosen - set(logged.distinct)):
        _log.warning(f"{table.source}: the target chooses {listed(unlogged)}, which {where.action} never holds.")
    written = {key: text for own in (*rules, logged) for key, text in zip(own.distinct, own.as_written, strict=True)}
    shown = [name if number_label(name) else written.get(name, name) for name in names]
    return _Choices(action, {rule.column: rule.among(names) for rule in rules}, shown, target, reward_hat)


def _by_action(table: UserTable, prefix: str, where: BanditColumns, logged: Sequence[str] = ()) -> dict[str, str]:
    """Returns the columns with this prefix, under the labels of their actions."""
    prefix = normal_name(prefix + "x")[:-1]
    taken = {normal_name(name) for name in (where.action, where.reward, where.propensity, where.target_action)}
    taken |= set(
        table.matching(
            [*where.context, *where.categorical, *filter(None, (where.cluster, where.by, where.weight, where.baseline))]
        )
    )
    names = sorted((n for n in table.names if n.startswith(prefix) and n not in taken), key=natural_order)
    # A column's name has lost its case, so it stands for the logged action that would be named alike.
    by_suffix = {normal_name(f"x_{name}")[2:]: name for name in logged}
    return {by_suffix.get(name.removeprefix(prefix)) or label(name.removeprefix(prefix)): name for name in names}


def _action_names(table: UserTable, where: BanditColumns, columns: list[Labels], predicted: list[str]) -> list[str]:
    names = sorted({*predicted, *(name for column in columns for name in column.distinct)}, key=natural_order)
    if where.num_actions is not None and where.num_actions < len(names):
        raise InputError(f"{table.source}: --num-actions is {where.num_actions}, but it names {len(names)} actions")
    check_choices_fit(table.source, len(table), where.num_actions or len(names))
    return names


def _target(
    table: UserTable, where: BanditColumns, logged: Labels, predicted: list[str]
) -> tuple[list[str], np.ndarray]:
    """Returns the actions' names and the target's probabilities."""
    if where.target == "uniform":
        names = _action_names(table, where, [logged], predicted)
        names += [f"unlogged_{i}" for i in range((where.num_actions or 0) - len(names))]
        return names, np.full((len(table), len(names)), 1 / len(names))

    if given := _by_action(table, where.target_prefix, where, logged.distinct):
        if where.target_action in table:
            raise InputError(
                f"{table.source}: both {where.target_action} and {next(iter(given.values()))} give the target"
            )
        probs = np.column_stack([table.numbers(name) for name in given.values()])
        return list(given), check_targets(probs, list(given.values()), table.refuse)

    table.require([where.target_action], "--target-action, --target-prefix or --candidates, or use --target uniform")
    chosen = _actions(table, where.target_action, where)
    names = _action_names(table, where, [logged, chosen], predicted)
    return names, 1.0 * (chosen.among(names)[:, None] == np.arange(len(names)))


def _own_columns(table: UserTable, where: BanditColumns) -> list[str]:
    fields = [where.propensity, where.target_action, *where.candidates, *filter(None, [where.baseline])]
    fields += ["q_*", "probability_*", "distance"] * (trained_rows.COLUMN in table)  # predict's, not ids
    return table.matching([*fields, f"{where.target_prefix}*", f"{where.reward_hat_prefix}*"])
