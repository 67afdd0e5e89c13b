"""A bandit log and its candidate policies, checked, in one form for discrete and continuous actions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrl_offline.data import checks
from jaxrl_offline.data.checks.limits import check_fits
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit

TARGET = "the target"
_MAX_CANDIDATES = 1000


@dataclasses.dataclass(frozen=True)
class Inputs:
    action: np.ndarray
    reward: np.ndarray
    """It is NaN where it is missing."""
    propensity: np.ndarray | None
    reward_hat: np.ndarray | None
    actions: int | None
    """The number of actions, or None if they are continuous."""
    candidates: dict[str, np.ndarray]
    """Each candidate's actions, (rows,), or its probabilities, (rows, actions)."""
    weight: np.ndarray | None = None
    """Sampling weights are in proportion to 1 over each row's chance of being kept, and average 1."""

    def take(self, rows: np.ndarray) -> "Inputs":
        fields = {name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return dataclasses.replace(self, candidates={name: x[rows] for name, x in self.candidates.items()}, **fields)


def checked_inputs(
    log: bandit.Log | bandit.ContinuousLog,
    candidates: Mapping[str, Any] | None,
    weight: Any = None,
    baseline: str | None = None,
) -> Inputs:
    continuous = isinstance(log, bandit.ContinuousLog)
    field = "target_action" if continuous else "target_probs"
    target = getattr(log, field)
    given = dict(candidates or {})
    if baseline is not None and baseline not in given:
        raise InputError(f"The baseline {baseline!r} is not among the candidates")
    if baseline is not None and target is None and len(given) == 1:
        raise InputError(f"{baseline} is the only candidate, so it cannot be the baseline too")
    if (target is None) == (not given.keys() - {baseline}):
        raise InputError(f"Give either log.{field} or candidates")
    if target is not None:
        given = {field: target} | given
    if len(given) > _MAX_CANDIDATES:
        raise InputError(f"{len(given):,} candidates exceed the limit of {_MAX_CANDIDATES:,}")

    first, values = next(iter(given.items()))
    read = checks.FieldChecker("log", len(checks.vectors(values, first, "log")), first, np.float64)
    check_fits("The log, as rows x candidates", 24 * read.rows * len(given))
    action = read.scalars(log.action, "action")
    reward = with_gaps(log.reward, "reward", read)
    propensity = None if log.propensity is None else read.scalars(log.propensity, "propensity")
    if propensity is not None:
        checks.check_propensities(np.minimum(propensity, 1) if continuous else propensity, "propensity", read.refuse)

    if isinstance(log, bandit.ContinuousLog):
        if not np.ptp(action):
            raise InputError(f"log: every action is {action[0]:g}, so no other can be judged")
        policies = {name: read.scalars(values, name) for name, values in given.items()}
        inputs = Inputs(action, reward, propensity, None, None, policies)
    else:
        policies = {name: _discrete_policy(values, name, read, values is target) for name, values in given.items()}
        reward_hat = None if log.reward_hat is None else read.vectors(log.reward_hat, "reward_hat")
        actions = _count_actions(action, policies, reward_hat, read)
        policies = {name: x if x.ndim == 2 else x.astype(np.int32) for name, x in policies.items()}
        inputs = Inputs(action.astype(np.int32), reward, propensity, reward_hat, actions, policies)
    if weight is not None:
        weight = read.scalars(weight, "weight")
        read.refuse(weight <= 0, weight, "weight", "is not above 0")
        inputs = dataclasses.replace(inputs, weight=weight / weight.mean())
    named = {TARGET if given[name] is target else name: policy for name, policy in policies.items()}
    return dataclasses.replace(inputs, candidates=named)


def with_gaps(values: Any, name: str, read: checks.FieldChecker) -> np.ndarray:
    """Checks outcomes, of which some may be NaN."""
    values = checks.numeric(values, name, read.source)
    missing = np.isnan(values)
    return np.where(missing.ravel(), np.nan, read.scalars(np.where(missing, 0, values), name))


def _discrete_policy(values: Any, name: str, read: checks.FieldChecker, is_table: bool) -> np.ndarray:
    table = read.vectors(values, name)
    if table.shape[1] == 1 and not is_table:
        return table[:, 0]
    return checks.check_targets(table, [f"{name}[{i}]" for i in range(table.shape[1])], read.refuse)


def _count_actions(
    action: np.ndarray, policies: dict[str, np.ndarray], reward_hat: np.ndarray | None, read: checks.FieldChecker
) -> int:
    """Counts the actions by the width of a table of probabilities or rewards, or else by the largest action."""
    tables = {name: x for name, x in policies.items() if x.ndim == 2}
    if reward_hat is not None:
        tables["reward_hat"] = reward_hat
    columns = {"action": action} | {name: x for name, x in policies.items() if x.ndim == 1}
    widths = [table.shape[1] for table in tables.values()]
    actions = widths[0] if widths else int(max(column.max() for column in columns.values())) + 1
    check_fits("The log, as rows x actions", 16 * read.rows * actions)
    for name, table in tables.items():
        read.vectors(table, name, actions)
    for name, column in columns.items():
        bad = (column < 0) | (column >= actions) | (column % 1 != 0)
        read.refuse(bad, column, name, f"is not one of 0 to {actions - 1}")
    return actions
