"""The propensities and the reward model of a bandit log, given or fitted, and each candidate's weights under them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns import amounts
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.folds import FOLDS, assign_folds
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit, diagnostics, gains, sensitivity
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.estimators.statistic import Statistic
from jaxrl_offline.ope.bandit import propensities
from jaxrl_offline.ope.bandit.inputs import Inputs
from jaxrl_offline.ope.overlap import Overlap


@dataclasses.dataclass(frozen=True)
class Modelled:
    inputs: Inputs
    """The inputs, completed with propensities and, for discrete actions, predicted rewards."""
    predict: Callable[[np.ndarray], np.ndarray]
    """Predicts each row's reward, given an action for each row."""
    logged_hat: np.ndarray
    bandwidth: float | None
    notes: list[str]
    chance_known: np.ndarray
    """For each row, the probability that its reward is not missing."""
    fitted_known: np.ndarray
    """The same before raking, which changes only the rows with a reward."""
    logging_probs: np.ndarray | None = None
    """If the propensities are estimated, the probability of each action that was logged."""
    cost: np.ndarray | None = None
    """For each action, what is taken from its rewards."""

    def with_costs(self, given: Any, names: Sequence[str], less_is_better: bool = False) -> "Modelled":
        """Takes each action's cost from its rewards, or adds it to a loss."""
        if not given:
            return self
        cost = amounts.by_action(given, names, "--cost")
        stated = [f"{name} costs {amount:g}" for name, amount in zip(names, cost, strict=True) if amount]
        note = f"In every value, {', '.join([*stated, 'any other action is free'][: len(names)])}."
        return dataclasses.replace(self, cost=-cost if less_is_better else cost, notes=[note, *self.notes])

    def overlap(self, policy: np.ndarray) -> Overlap | None:
        """Returns each row's chance of showing what a policy does, unless the log itself says what that chance is."""
        inputs = self.inputs
        known = np.mean(self.response > 0)
        if not inputs.actions or (self.logging_probs is None and known == 1):
            return None
        share = np.bincount(inputs.action, minlength=inputs.actions) / len(policy)
        takes = policy > 0 if policy.ndim == 2 else policy[:, None] == np.arange(inputs.actions)
        fitted = 1.0 if self.logging_probs is None else np.sum(takes[:, share > 0] * self.logging_probs, axis=1)
        return Overlap(known * (takes @ share), fitted * self.fitted_known)

    @functools.cached_property
    def response(self) -> np.ndarray:
        """The weights by which the rows with a reward stand for all rows."""
        known = ~np.isnan(self.inputs.reward)
        return known / np.where(known, self.chance_known, 1)

    @functools.cached_property
    def logged_terms(self) -> np.ndarray:
        """The terms whose mean is the logging policy's value: the rewards, made doubly robust to the missing ones."""
        return self._reward + (self.response - 1) * self.residual - self._cost_of(self.inputs.action)

    @property
    def residual(self) -> np.ndarray:
        """Each reward minus the model's, and 0 where it is missing."""
        return self._reward - self.logged_hat

    @functools.cached_property
    def _reward(self) -> np.ndarray:
        return np.where(self.response > 0, self.inputs.reward, self.logged_hat)

    def _cost_of(self, policy: np.ndarray) -> Any:
        if self.cost is None:
            return 0.0
        return policy @ self.cost if policy.ndim == 2 else self.cost[policy]

    def terms(self, policy: np.ndarray | None) -> np.ndarray:
        """Each row's doubly robust term for a policy, or with None for the logging policy."""
        return self.logged_terms if policy is None else self.terms_of(self.weighted(policy))

    def terms_of(self, log: bandit.WeightedLog) -> np.ndarray:
        return log.target_hat + log.weight * self.residual

    def weighted(self, policy: np.ndarray) -> bandit.WeightedLog:
        inputs = self.inputs
        if self.bandwidth is not None:
            with float64():
                ends = inputs.action.min(), inputs.action.max()
                chance = np.asarray(bandit.kernel_density(inputs.action, policy, self.bandwidth, *ends))
        elif policy.ndim == 2:
            chance = _at(policy, inputs.action)
        else:
            chance = 1.0 * (policy == inputs.action)
        target_hat = np.einsum("ra,ra->r", policy, np.asarray(inputs.reward_hat)) if policy.ndim == 2 else None
        logged_cost = self._cost_of(inputs.action)
        return bandit.WeightedLog(
            reward=self._reward - logged_cost,
            weight=chance * self.response / inputs.propensity,
            logged_hat=self.logged_hat - logged_cost,
            target_hat=(self.predict(policy) if target_hat is None else target_hat) - self._cost_of(policy),
        )

    def diagnostics(self, policy: np.ndarray, log: bandit.WeightedLog, cluster: np.ndarray | None) -> Diagnostics:
        """Checks a policy, given the log as it is `weighted` for it."""
        inputs = self.inputs
        found = diagnostics.of_rows(log.weight, inputs.reward, self.never_logged(policy), cluster, inputs.weight)
        value = np.average(self.terms_of(log) + self._cost_of(policy), weights=inputs.weight)
        return found.with_warnings(*diagnostics.outside_range(float(value), inputs.reward))

    def spread(self, terms: np.ndarray, cluster: np.ndarray | None) -> gains.Spread:
        return gains.spread_of([Statistic(sample_weights.reweighted(terms, self.inputs.weight))], cluster)

    def sensitivity(
        self, policy: np.ndarray, baseline: np.ndarray | None, critical_value: float, cluster: np.ndarray | None
    ) -> Sensitivity:
        """Finds the confounding that erases a policy's gain. The rows on which it agrees with the baseline are safe."""
        inputs = self.inputs
        weight = self.weighted(policy).weight - (0 if baseline is None else self.weighted(baseline).weight)
        movable = np.abs(weight) * (1 - np.asarray(inputs.propensity) if inputs.actions else 1)
        gain = self.terms(policy) - self.terms(baseline)
        residual = np.where(weight < 0, -1, 1) * self.residual
        return sensitivity.analyze(gain, movable, residual, critical_value, cluster)

    def never_logged(self, policy: np.ndarray) -> float:
        """The share of a policy's choices that no row has, or that lie outside the logged range."""
        action = self.inputs.action
        if self.bandwidth is not None:
            return float(np.mean((policy < action.min() - self.bandwidth) | (policy > action.max() + self.bandwidth)))
        absent = np.bincount(action, minlength=self.inputs.actions or 0) == 0
        return float(policy.mean(axis=0) @ absent if policy.ndim == 2 else absent[policy].mean())

    def log_of(self, policy: np.ndarray) -> bandit.Log | bandit.ContinuousLog:
        """Returns the log in a form for further estimates. A row with no reward has no weight in it."""
        inputs = self.inputs
        with np.errstate(divide="ignore"):
            logged = inputs.action, self._reward - self._cost_of(inputs.action), inputs.propensity / self.response
        if inputs.actions is None:
            return bandit.ContinuousLog(*logged, policy)
        probs = policy if policy.ndim == 2 else 1.0 * (policy[:, None] == np.arange(inputs.actions))
        return bandit.Log(*logged, probs, inputs.reward_hat - self._cost_of(np.arange(inputs.actions)))


def complete(
    inputs: Inputs,
    context: Context,
    cluster: np.ndarray | None,
    propensity_model: Any,
    reward_model: Any,
    bandwidth: float | None,
    seed: int,
) -> Modelled:
    """Cross-fits whatever the log lacks."""
    continuous = inputs.actions is None
    if bandwidth is not None and not (continuous and 0 < bandwidth < math.inf):
        raise InputError("--bandwidth is above 0, and only for continuous actions")
    rows = len(inputs.reward)
    known = ~np.isnan(inputs.reward)
    if not known.all() and known.sum() < FOLDS:
        raise InputError(f"log: fitting needs at least {FOLDS} observed outcomes, not {known.sum()}")
    basis = f"{context.columns} context column{'s' * (context.columns > 1)}" if context.columns else "no context"
    # Where whole clusters get one action, random folds differ so much that the propensities follow them.
    fold = assign_folds(rows, seed, cluster=cluster, strata=None if cluster is None else inputs.action)

    notes = []
    chance_known = fitted_known = np.ones(rows)
    probs = None
    if not known.all():
        acted = _as_context(inputs)
        found = propensities.estimate(context | acted, 1 * known, fold, propensity_model, cluster, seed)
        fitted_known = np.asarray(found.probs)[:, 1]
        chance_known = np.where(known, found.propensity, fitted_known)
        context = context if acted.columns else found.context
        notes.append(
            f"{np.sum(~known):,} of the {rows:,} outcomes are missing. The others are weighted for them, by "
            f"cross-fitted {found.kind} on {basis}{' and the action' * acted.columns}. That holds only if nothing "
            "else, such as the outcome itself, decided which are missing."
        )
    if inputs.propensity is None:
        found = propensities.estimate(context, inputs.action, fold, propensity_model, cluster, seed, continuous)
        inputs = dataclasses.replace(inputs, propensity=found.propensity)
        context = found.context
        probs = found.probs
        added = f", and on {', '.join(found.added)}" if found.added else ""
        notes.append(
            f"The propensities are estimated, by cross-fitted {found.kind} on {basis}{added}. The result holds only "
            "if nothing beyond that context bore on both the action and the outcome."
        )

    table = inputs.reward_hat
    if table is None:
        # Nearly as the whole log, without letting a few heavy rows leave nothing to learn from.
        kept = None if inputs.weight is None else sample_weights.thinned(inputs.weight, np.quantile(inputs.weight, 0.9))
        kept = kept if known.all() else known & (True if kept is None else kept)
        # Predictions are clipped to the range of the rewards, which the missing ones must not widen.
        reward = np.where(known, inputs.reward, inputs.reward[known].mean())
        action, actions = (None, None) if inputs.actions == 1 else (inputs.action, inputs.actions)
        fitted = cross_fitting.regression(context, reward, fold, action, actions, reward_model, seed, kept)
        notes.append(f"The reward model is cross-fitted {fitted.kind} on {basis}.")
        if inputs.actions is None:
            bandwidth = bandwidth or _bandwidth(np.asarray(inputs.propensity))
            notes.append(f"A Gaussian kernel weights actions near the target's, with a bandwidth of {bandwidth:.3g}.")
            return Modelled(
                inputs, fitted.predict, fitted.predict(inputs.action), bandwidth, notes, chance_known, fitted_known
            )
        table = np.column_stack([fitted.predict(np.full(rows, x) if actions else None) for x in range(inputs.actions)])
    inputs = dataclasses.replace(inputs, reward_hat=table)
    return Modelled(
        inputs,
        lambda action: _at(table, action),
        _at(table, inputs.action),
        None,
        notes,
        chance_known,
        fitted_known,
        probs,
    )


def _as_context(inputs: Inputs) -> Context:
    """Returns the logged action as a column of context, since it may bear on whether the reward is known."""
    column = {} if inputs.actions == 1 else {"the action": inputs.action}
    return Context(len(inputs.action), categories=column) if inputs.actions else Context(len(inputs.action), column)


def _bandwidth(density: np.ndarray) -> float:
    """Chooses a bandwidth that shrinks faster than the optimal n^(-1/5), so that the bias fades before the noise."""
    # A Gaussian with this standard deviation has the same mean density as the logging policy in one context.
    std = 1 / (2 * math.sqrt(math.pi) * density.mean())
    return float(std * len(density) ** -0.25)


def _at(table: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, action[:, None], axis=1)[:, 0]
