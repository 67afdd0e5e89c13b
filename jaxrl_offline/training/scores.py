"""The doubly robust scores of a one-step log, for the agents that learn a rule from them."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl_offline.agents.shared.scores import Scores
from jaxrl_offline.data import clusters, operations
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.columns.schema import action_names, named_columns
from jaxrl_offline.errors import InputError
from jaxrl_offline.ope import overlap
from jaxrl_offline.ope.bandit.models import Modelled
from jaxrl_offline.ope.policy import as_bandit
from jaxrl_offline.training.problem import Problem

_log = logging.getLogger(__name__)


def check(name: str, config: Any, problem: Problem) -> None:
    data = problem.training_data
    if not problem.spec.discrete:
        raise InputError(f"{data.source}: {name} needs discrete actions. For a few amounts, pass --action-type labels")
    if not data.is_one_step:
        raise InputError(
            f"{data.source}: {name} learns single decisions, but these episodes go on. If each row stands alone, "
            "pass --episode-column none --terminal-column last. For sequences, train cql"
        )
    config.costs(_actions(problem))
    config.budgets(_actions(problem))


def scores_of(problem: Problem, seed: int) -> Scores:
    data = problem.training_data
    if data.behavior_log_prob is None or data.reward_missing is not None:
        data = operations.thinned(data)
    rows = len(data.usable)
    unit = clusters.of(data)
    cluster = unit if unit.max() + 1 < rows else None
    context = as_bandit.context_of(data)
    modelled = as_bandit.fit_models(data, context, cluster, seed)
    for note in modelled.notes:
        _log.info(note)

    # A few huge weights would decide the rule, so they are capped as by Ionides 2008.
    weight = np.minimum(modelled.response / modelled.inputs.propensity, np.sqrt(rows))
    value = np.array(modelled.inputs.reward_hat)
    value[np.arange(rows), data.steps.action] += weight * modelled.residual
    # An action that no row took has only the model's guess.
    legal = np.broadcast_to(np.bincount(data.steps.action, minlength=value.shape[1]) > 0, value.shape)
    legal = legal if data.legal is None else legal & data.legal
    for action in np.unique(data.steps.action):
        # Where the log never takes an action, as under a contraindication, the model's guess must not recommend it.
        unknown = _never_given(action, modelled, legal[:, action], context, cluster)
        value[unknown, action] = np.nanmin(modelled.inputs.reward) - np.ptp(data.steps.reward)
    known = slice(None) if problem.scaler.logged_actions is None else problem.scaler.logged_actions
    sampled = np.ones(rows) if data.episode_weights is None else data.episode_weights / data.episode_weights.mean()
    return Scores(
        observation=np.asarray(problem.scaler.standard_observation(data.steps.observation)),
        value=value[:, known],
        legal=legal[:, known],
        weight=sampled,
        columns=named_columns(problem.schema, problem.spec.observation_size, data.states, data.layout),
        actions=_actions(problem),
    )


def _never_given(
    action: int, modelled: Modelled, allowed: np.ndarray, context: Context, cluster: np.ndarray | None
) -> np.ndarray:
    """Marks the parts of the context in which the action was allowed, and yet no row got it."""
    found = np.zeros(context.rows, bool)
    if chances := modelled.overlap(np.full(context.rows, action)):
        counts = (modelled.inputs.action == action) & (modelled.response > 0)
        for _, rows in overlap.gaps(counts, chances, 1.0 * allowed, context, cluster):
            found[rows] = True
    return found


def _actions(problem: Problem) -> Sequence[str]:
    """Returns the names of the actions that the agent knows."""
    scaler = problem.scaler
    return action_names(problem.schema, scaler.action_count or problem.spec.action_size, scaler.logged_actions)
