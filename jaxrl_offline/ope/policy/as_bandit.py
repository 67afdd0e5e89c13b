"""Logged steps in the forms that the one-step analyses take."""

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.columns.context import Context
from jaxrl_offline.data.columns.schema import action_names, named_columns
from jaxrl_offline.ope.bandit import models
from jaxrl_offline.ope.bandit.inputs import Inputs


def context_of(data: Dataset) -> Context:
    """Returns each step's observation under its columns' names, with a category as one column."""
    observation = data.steps.observation
    rows = len(observation)
    if data.states:
        return Context(rows, categories={"the state": observation[:, 0].astype(int)})
    numbers = {}
    categories = {}
    levels = {}
    first = 0
    for column in named_columns(data.schema, observation.shape[1], None, data.layout):
        values = observation[:, first : first + len(column.parts)]
        first += len(column.parts)
        if column.levels:
            categories[column.name] = np.where(values.any(axis=1), values.argmax(axis=1), len(column.levels))
            levels[column.name] = [*column.levels, "another level"]
        elif column.has_gaps:
            known = values[:, 1] == 0
            numbers[column.name] = np.where(known, values[:, 0], values[known, 0].mean() if known.any() else 0)
            numbers[f"{column.name} is missing"] = values[:, 1].copy()
        else:
            numbers[column.name] = values[:, 0].copy()
    return Context(rows, numbers, categories, levels)


def fit_models(data: Dataset, context: Context, cluster: np.ndarray | None, seed: int) -> models.Modelled:
    """Cross-fits the models of `ope bandit` to one-step episodes with discrete actions."""
    assert isinstance(data.action_space, Discrete)
    actions = data.action_space.count
    if data.legal is not None:
        masks = zip(action_names(data.schema, actions), data.legal.T, strict=False)
        context |= Context(context.rows, {f"{name} is allowed": 1.0 * own for name, own in masks if not own.all()})
    reward = data.steps.reward.astype(np.float64)
    if data.reward_missing is not None:
        reward[data.reward_missing] = np.nan
    propensity = None if data.behavior_log_prob is None else np.exp(data.behavior_log_prob.astype(np.float64))
    inputs = Inputs(data.steps.action, reward, propensity, None, actions, {}, data.episode_weights)
    return models.complete(inputs, context, cluster, "auto", "auto", None, seed)
