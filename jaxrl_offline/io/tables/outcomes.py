"""A table of outcomes and their context, with or without an action, for a mean or for the actions' effects."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl_offline.data.checks import check_propensities
from jaxrl_offline.data.checks.limits import check_choices_fit
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.columns.names import label_order, listed, normal_name, number_label
from jaxrl_offline.errors import InputError
from jaxrl_offline.io.tables.actions import action_labels
from jaxrl_offline.io.tables.cells import UserTable
from jaxrl_offline.io.tables.context import ContextColumns, Covariates, read_covariates, read_outcomes
from jaxrl_offline.io.tables.files.sources import read_table
from jaxrl_offline.io.tables.stray_rows import refuse_summaries

MAX_ACTIONS = 50


class OutcomeTable(NamedTuple):
    source: str
    outcome_name: str
    outcome: np.ndarray
    """It is NaN where it is missing."""
    covariates: Covariates
    action_name: str
    actions: list[str]
    """The label of each action."""
    action: np.ndarray
    propensity: np.ndarray | None


def read_outcome_table(
    source: Any, where: ContextColumns, outcome: str, action: str | None = None, propensity: str | None = None
) -> OutcomeTable:
    """Reads a table's file or a DataFrame. Without an `action`, every row has the same one."""
    expected = [*filter(None, [outcome, action, propensity])]
    table = read_table(source, [*expected, *where.context], where.decimal, where.sheet)
    table = where.amounts_in(table, expected)
    outcome = table.require([outcome], "--reward" if action else "--outcome")[0]
    action = action and table.require([action], "--action")[0]
    refuse_summaries(table, outcome)
    values = read_outcomes(table, outcome)
    chance = None
    if propensity:
        propensity = table.require([propensity], "--propensity")[0]
        check_propensities(chance := table.numbers(propensity), propensity, table.refuse)

    others = [name for name in table.names if name and name not in (outcome, action)]
    if others and not (where.context or where.categorical or propensity) and (action or np.isnan(values).any()):
        what = "the action" if action else "which outcomes are missing"
        raise InputError(
            f"{table.source}: name with --context the columns that bear on both {what} and the outcome, "
            f"among {listed(others)}. Pass --context none if only chance decided"
        )
    covariates = read_covariates(table, where, [*filter(None, [outcome, action])], values, [propensity or "propensity"])
    if (
        action
        and not (propensity or covariates.context.columns)
        and "propensity" in table
        and len(table.text("propensity").unique()) > 1
    ):
        raise InputError(
            f"{table.source}: nothing would be adjusted for, yet there is a column propensity. If it is the chance of "
            "the action that each row was given, pass --propensity propensity. Otherwise name a --context, or remove it"
        )
    if where.by and (name := normal_name(where.by)) not in {
        *covariates.context.numbers,
        *covariates.context.categories,
    }:
        # Subgroups may differ in their actions too.
        covariates = covariates._replace(context=covariates.context | Context.of({name: covariates.by}, len(table)))
    actions, logged = _actions(table, action) if action else ([], np.zeros(len(table), int))
    header = table.header(action) if action else ""
    return OutcomeTable(table.source, table.header(outcome), values, covariates, header, actions, logged, chance)


def _actions(table: UserTable, name: str) -> tuple[list[str], np.ndarray]:
    labels = action_labels(table, name)
    keys = sorted(labels.distinct, key=label_order)
    if not 2 <= len(keys) <= MAX_ACTIONS:
        advice = ". Put amounts into a few bands" * (len(keys) > 1)
        raise InputError(
            f"{table.source}: effects need 2 to {MAX_ACTIONS} actions, and {name} has {len(keys):,}{advice}"
        )
    check_choices_fit(table.source, len(table), len(keys))
    written = dict(zip(labels.distinct, labels.as_written, strict=True))
    return [key if number_label(written[key]) else written[key] for key in keys], labels.among(keys)
