"""From one method's estimates to a ranking of the policies, their differences and a verdict."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.columns.schema import action_names
from jaxrl_offline.estimators import fqe, gains, intervals
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.ope import pairs, verdict
from jaxrl_offline.ope.balance import Balance
from jaxrl_offline.ope.choices import Choices
from jaxrl_offline.ope.pairs import Pair
from jaxrl_offline.ope.policy.methods.interface import Estimates, Inputs
from jaxrl_offline.ope.verdict import Measure, Verdict

_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Ranked:
    name: str
    estimate: Estimate
    versus_best: Estimate
    """The paired difference of this policy from the first in the ranking."""
    versus_behavior: Estimate
    """The gain over the logging policy. The intervals of all policies are simultaneous."""
    diagnostics: Diagnostics
    choices: Choices
    other_estimates: dict[str, float] = dataclasses.field(default_factory=dict)
    """The policy's value by each of the other estimators that were run."""
    versus_baseline: Estimate | None = None
    """The gain over the baseline, for each other policy, where a candidate is the baseline."""
    out_of_support: bool = False
    """Whether it goes so far from the data that any other policy is preferred."""

    @property
    def gain(self) -> Estimate:
        """The gain over whichever policy the verdict compares with."""
        return self.versus_baseline or self.versus_behavior


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Policies ranked by their off-policy estimates, with the logging policy's value and a verdict."""

    policies: list[Ranked]
    """The best policy comes first, but any that are out of support come after the rest."""
    behavior: Estimate
    estimator: str
    discount: float
    estimated_propensities: bool
    notes: tuple[str, ...]
    verdict: Verdict
    """The verdict is on the best policy that is shown to beat the baseline, or else on the first."""
    horizon: int | None = None
    episodes: int = 0
    balance: Balance | None = None
    sensitivity: Sensitivity | None = None
    source: str = "data"
    """The name of the log."""
    pairs: tuple[Pair, ...] = ()
    improvements: gains.Spread | None = dataclasses.field(default=None, compare=False)
    """Each policy's improvement on the logging policy, in their order, with the covariance of the errors."""

    @property
    def judged(self) -> Ranked:
        """The policy that the verdict is on."""
        return next(policy for policy in self.policies if policy.name == self.verdict.candidate)


def ranking_of(
    inputs: Inputs, found: Estimates, warnings: Mapping[str, Sequence[str]], baseline: str | None, measure: Measure
) -> Ranking:
    data = inputs.data
    confidence = inputs.confidence
    names = list(inputs.policies)
    checked = [
        dataclasses.replace(own, warnings=(*warnings.get(name, ()), *own.warnings))
        for name, own in zip(names, found.diagnostics, strict=True)
    ]
    out_of_support = np.zeros(len(names), bool) if found.out_of_support is None else found.out_of_support
    reference = -1 if baseline is None else names.index(baseline)
    rivals = [i for i in range(len(names)) if i != reference]
    each = np.eye(len(names) + 1)
    trusted = [not checked[i].warnings for i in rivals]
    spread = found.spread(each[rivals] - each[reference])
    merit = None if found.pessimistic is None else found.pessimistic[rivals].tolist()
    comparison = gains.compare(spread, confidence, inputs.seed, trusted, out_of_support[rivals].tolist(), merit)
    best = rivals[comparison.best]
    balanced, checked[best] = _balanced(found, best, checked[best])

    behavior = found.interval(-1, None, confidence)
    if warning := _no_difference(data, comparison.gain, behavior.value):
        checked[best] = checked[best].with_warnings(warning)
    causes = list(checked[best].warnings)
    if baseline is not None:
        _, checked[reference] = _balanced(found, reference, checked[reference])
        causes += [f"for {baseline}, {warning}" for warning in checked[reference].warnings]

    leads = np.zeros(len(names), bool)
    if found.pessimistic is not None:
        leads[np.lexsort([-np.nan_to_num(found.pessimistic, nan=-np.inf), out_of_support])[0]] = True
    order = np.lexsort([-np.nan_to_num(found.value[:-1], nan=-np.inf), out_of_support, ~leads])
    over_baseline = {} if baseline is None else dict(zip(rivals, comparison.gains, strict=True))
    over_behavior = comparison.gains
    if baseline is not None:
        over_behavior = gains.simultaneous(found.spread(each[:-1] - each[-1]), confidence, inputs.seed)

    def ranked(i: int) -> Ranked:
        gain = over_behavior[i]
        if found.resampled and checked[i].warnings:  # few episodes may carry the weight, which a linear error misses
            gain = intervals.spanning(gain, found.resampled(i, -1))
        alone, from_best = (found.interval(i, less, confidence) for less in (None, order[0]))
        sign = measure.sign
        others = {name: sign * float(values[i]) for name, values in found.other_estimates.items()}
        versus_baseline = over_baseline[i].times(sign) if i in over_baseline else None
        estimates = alone.times(sign), from_best.times(sign), gain.times(sign)
        return Ranked(
            names[i], *estimates, checked[i], _choices(inputs, i), others, versus_baseline, bool(out_of_support[i])
        )

    def difference(one: str, other: str) -> gains.Spread:
        return found.spread(measure.sign * (each[[names.index(one)]] - each[names.index(other)]))

    policies = {i: ranked(i) for i in order}
    gained = {names[i]: policies[i].gain for i in (best, *order) if i != reference}
    episodes = len(data.episode_ends)
    unit = "rows" if data.is_one_step else "episodes"
    return Ranking(
        policies=list(policies.values()),
        behavior=behavior.times(measure.sign),
        estimator=found.estimator,
        discount=inputs.config.discount,
        estimated_propensities=found.estimator == "wdr" and data.behavior_log_prob is None,
        notes=tuple(_notes(inputs, found, measure)),
        verdict=verdict.decide(comparison, names[best], confidence, episodes, causes, unit, baseline, measure),
        horizon=inputs.horizon,
        episodes=episodes,
        source=data.source,
        balance=balanced,
        sensitivity=found.sensitivity(best, reference, comparison.critical_value) if found.sensitivity else None,
        pairs=(*pairs.differences(list(gained), difference, confidence), *pairs.with_baseline(gained, baseline)),
        improvements=found.spread(each[order] - each[-1]),
    )


def _balanced(found: Estimates, policy: int, checked: Diagnostics) -> tuple[Balance | None, Diagnostics]:
    balanced = found.balance(policy) if found.balance else None
    cause = "the propensities are wrong, or the log never takes its action in some states"
    return balanced, balanced.added_to(checked, cause) if balanced else checked


def _no_difference(data: Dataset, gain: intervals.Estimate, value: float) -> str | None:
    """Warns if no real gain is possible, since without noise any rounding or fitting error would look significant."""
    if not data.rewards_can_differ:
        return "every step earns the same, so no policy can be told from another"
    is_rounding = gain.low * gain.high > 0 and abs(gain.value) < _ROUNDING * abs(value)
    return "the gain is within the rounding of float32. Subtract the usual reward" if is_rounding else None


def _choices(inputs: Inputs, policy: int) -> Choices:
    data = inputs.data
    chosen = inputs.targets.here[policy]
    if isinstance(data.action_space, Discrete):
        names = action_names(data.schema, data.action_space.count)
        found = Choices.of_discrete(chosen, data.steps.action, names)
    else:
        names = data.schema.actions if data.schema else tuple(f"action[{i}]" for i in range(chosen.shape[-1]))
        found = Choices.of_amounts(chosen.mean(axis=1), data.steps.action, names)
    return dataclasses.replace(found, rule=getattr(list(inputs.policies.values())[policy], "rule", ()))


def _notes(inputs: Inputs, found: Estimates, measure: Measure) -> list[str]:
    data = inputs.data
    horizon = inputs.horizon
    length = "an unlimited horizon" if horizon is None else f"{horizon:,} steps"
    within = "" if inputs.cluster is None else f" in {inputs.cluster.max() + 1:,} independent clusters"
    meaning = (
        f"Values are returns discounted by {inputs.config.discount:g} over {length}, from the first states of "
        f"{len(data.episode_ends):,} episodes{within}."
    )
    if data.is_one_step:
        meaning = f"Each value is the {measure.name} over {len(data.episode_ends):,} rows{within}."
    notes = [meaning, *found.notes]
    if beyond := fqe.steps_beyond_the_log(data, horizon):
        notes.append(f"No episode reaches the horizon's last {beyond:,} steps, so they are taken to be like the rest.")
    if smoothing := inputs.smoothing:
        notes.append(f"Each policy is judged with Gaussian noise of {smoothing:g} times half the action range.")
    return notes
