"""Ranking on one-step episodes, where weighted DR is the self-normalised DR of `ope bandit`, with the same models."""

import functools
from typing import Any

from jaxrl_offline.data import Discrete
from jaxrl_offline.data.columns.schema import action_names
from jaxrl_offline.estimators import intervals
from jaxrl_offline.estimators.gains import Influence
from jaxrl_offline.estimators.regression.design import MAX_NUMBERS
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.estimators.statistic import Statistic, weighted_mean
from jaxrl_offline.ope import balance
from jaxrl_offline.ope.policy import as_bandit
from jaxrl_offline.ope.policy.methods.interface import Estimates, Inputs, sampling_spread


def suits(inputs: Inputs) -> bool:
    data = inputs.data
    columns = len(data.schema.columns) if data.schema else data.steps.observation.shape[1]
    is_one_step = data.is_one_step or inputs.horizon == 1
    return is_one_step and isinstance(data.action_space, Discrete) and columns <= MAX_NUMBERS


def estimate(inputs: Inputs, cost: Any) -> Estimates:
    cluster = inputs.cluster
    context = as_bandit.context_of(inputs.data)
    names = action_names(inputs.data.schema, inputs.targets.here.shape[-1])
    modelled = as_bandit.fit_models(inputs.data, context, cluster, inputs.seed).with_costs(cost, names)
    policies = inputs.targets.here[:-1]
    statistics = []
    checked = []
    for policy in policies:
        log = modelled.weighted(policy)
        statistics.append(Statistic(log.target_hat) + weighted_mean(modelled.residual, log.weight))
        checked.append(modelled.diagnostics(policy, log, cluster))
    statistics.append(Statistic(modelled.logged_terms))
    influence = Influence.of(statistics, cluster)

    def resampled(policy: int, less: int | None) -> intervals.Estimate:
        statistic = statistics[policy] if less is None else statistics[policy] - statistics[less]
        return intervals.bootstrap(statistic, inputs.confidence, seed=inputs.seed, cluster=cluster)

    def balanced(policy: int) -> balance.Balance:
        own = policies[policy]
        return balance.check(modelled.weighted(own).weight, context, cluster, overlap=modelled.overlap(own))

    def sensitivity(policy: int, baseline: int, critical_value: float) -> Sensitivity:
        return modelled.sensitivity(
            policies[policy], None if baseline < 0 else policies[baseline], critical_value, cluster
        )

    return Estimates(
        estimator="wdr",
        value=influence.value,
        spread=functools.partial(sampling_spread, influence),
        diagnostics=checked,
        notes=["Estimator: doubly robust, with self-normalised weights.", *modelled.notes],
        resampled=resampled,
        balance=balanced,
        sensitivity=sensitivity if inputs.data.behavior_log_prob is None else None,
    )
