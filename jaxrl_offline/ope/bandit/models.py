"""The propensities and the reward model of a bandit log, given or fitted, and each candidate's weights under them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.data import sample_weights
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.folds import assign_folds
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators import bandit
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.ope.bandit import propensities
from jaxrl_offline.ope.bandit.inputs import Inputs


@dataclasses.dataclass(frozen=True)
class Modelled:
    inputs: Inputs
    """The inputs, completed with propensities and, for discrete actions, predicted rewards."""
    predict: Callable[[np.ndarray], np.ndarray]
    """Predicts each row's reward, given an action for each row."""
    logged_hat: np.ndarray
    bandwidth: float | None
    notes: list[str]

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
        return bandit.WeightedLog(
            reward=inputs.reward,
            weight=chance / inputs.propensity,
            logged_hat=self.logged_hat,
            target_hat=self.predict(policy) if target_hat is None else target_hat,
        )

    def never_logged(self, policy: np.ndarray) -> float:
        """The share of a policy's choices that no row has, or that lie outside the logged range."""
        action = self.inputs.action
        if self.bandwidth is not None:
            return float(np.mean((policy < action.min() - self.bandwidth) | (policy > action.max() + self.bandwidth)))
        absent = np.bincount(action, minlength=self.inputs.actions or 0) == 0
        return float(policy.mean(axis=0) @ absent if policy.ndim == 2 else absent[policy].mean())

    def log_of(self, policy: np.ndarray) -> bandit.Log | bandit.ContinuousLog:
        inputs = self.inputs
        if inputs.actions is None:
            return bandit.ContinuousLog(inputs.action, inputs.reward, inputs.propensity, policy)
        probs = policy if policy.ndim == 2 else 1.0 * (policy[:, None] == np.arange(inputs.actions))
        return bandit.Log(inputs.action, inputs.reward, inputs.propensity, probs, inputs.reward_hat)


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
    basis = f"{context.columns} context column{'s' * (context.columns > 1)}" if context.columns else "no context"
    fold = np.zeros(rows, int)
    if inputs.propensity is None or inputs.reward_hat is None:
        fold = assign_folds(rows, seed, cluster=cluster)

    notes = []
    if inputs.propensity is None:
        found = propensities.estimate(context, inputs.action, fold, propensity_model, cluster, seed, continuous)
        inputs = dataclasses.replace(inputs, propensity=found.propensity)
        context = found.context
        added = f", and on {', '.join(found.added)}" if found.added else ""
        notes.append(
            f"The propensities are estimated, by cross-fitted {found.kind} on {basis}{added}. Every result but the "
            "logging policy's own holds only if that context is all that the logging policy acted on."
        )

    table = inputs.reward_hat
    if table is None:
        # Nearly as the whole log, without letting a few heavy rows leave nothing to learn from.
        kept = None if inputs.weight is None else sample_weights.thinned(inputs.weight, np.quantile(inputs.weight, 0.9))
        fitted = cross_fitting.regression(
            context, inputs.reward, fold, inputs.action, inputs.actions, reward_model, seed, kept
        )
        notes.append(f"The reward model is cross-fitted {fitted.kind} on {basis}.")
        if inputs.actions is None:
            bandwidth = bandwidth or _bandwidth(np.asarray(inputs.propensity))
            notes.append(f"A Gaussian kernel weights actions near the target's, with a bandwidth of {bandwidth:.3g}.")
            return Modelled(inputs, fitted.predict, fitted.predict(inputs.action), bandwidth, notes)
        table = np.column_stack([fitted.predict(np.full(rows, action)) for action in range(inputs.actions)])
    inputs = dataclasses.replace(inputs, reward_hat=table)
    return Modelled(inputs, lambda action: _at(table, action), _at(table, inputs.action), None, notes)


def _bandwidth(density: np.ndarray) -> float:
    """Chooses a bandwidth that shrinks faster than the optimal n^(-1/5), so that the bias fades before the noise."""
    # A Gaussian with this standard deviation has the same mean density as the logging policy in one context.
    std = 1 / (2 * math.sqrt(math.pi) * density.mean())
    return float(std * len(density) ** -0.25)


def _at(table: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(table, action[:, None], axis=1)[:, 0]
