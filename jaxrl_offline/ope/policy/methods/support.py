"""The checks of every estimate that rests on a fitted network and has no importance weights."""

import numpy as np

from jaxrl_offline.data import Discrete
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.estimators import diagnostics
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.regression import cross_fitting
from jaxrl_offline.estimators.regression.design import MAX_NUMBERS
from jaxrl_offline.ope.policy import as_bandit
from jaxrl_offline.ope.policy.methods.interface import Inputs

MIN_UNITS = 30
_MAX_UNLIKE_ACTIONS = 0.25
_MAX_BEYOND = 0.02
_MARGIN = 0.05  # of the logged range, since a policy may sit at a bound that the log only comes close to
_MOST_AMOUNTS = 4
_PROBED_ROWS = 20_000


def check(inputs: Inputs, warnings: list[list[str]], unsupported: np.ndarray) -> list[Diagnostics]:
    """Builds each candidate's diagnostics, with the method's own warnings first."""
    units = len(inputs.data.episode_ends) if inputs.cluster is None else int(inputs.cluster.max()) + 1
    kind = "episodes" if inputs.cluster is None else "clusters"
    few = [f"{units} {kind} are too few to trust a fitted value"] if units < MIN_UNITS else []
    return [
        Diagnostics(None, None, float(share), (*own, *few)) for own, share in zip(warnings, unsupported, strict=True)
    ]


def of_q(inputs: Inputs, of_fit: list[list[str]]) -> list[Diagnostics]:
    """Builds the diagnostics of a Q-function, which misses a policy's memory and actions unlike the logged ones."""
    unsupported = _unsupported(inputs)
    warnings = [list(own) for own in of_fit[:-1]]
    beyond = _beyond_the_range(inputs)
    for own, share, outside, remembers in zip(warnings, unsupported, beyond, inputs.remembers, strict=True):
        if remembers:
            own.append("it acts from a memory, which the fitted Q-function does not see. Use --estimator model")
        if share > _MAX_UNLIKE_ACTIONS:
            own.append(f"{share:.0%} of its actions are unlike those logged in similar states")
        elif outside > _MAX_BEYOND:
            own.append(f"{outside:.0%} of its actions lie beyond the range that was logged in similar states")
    return check(inputs, warnings, np.maximum(unsupported, beyond))


def _unsupported(inputs: Inputs) -> np.ndarray:
    data = inputs.data
    here = inputs.targets.here[:-1]
    if isinstance(data.action_space, Discrete):
        actions = np.arange(data.action_space.count)
        logged, own = ((x[..., None] == actions).astype(np.float32) for x in (data.steps.action, here.argmax(axis=-1)))
    else:
        scale = data.steps.action.std(axis=0) + 1e-12
        logged = data.steps.action / scale
        own = here[:, :, 0] / scale
    rows = np.random.default_rng(inputs.seed).permutation(len(logged))[:_PROBED_ROWS]
    observation = np.asarray(Scaler.fit(data).standard_observation(data.steps.observation[rows]))
    return diagnostics.unsupported_actions(observation, logged[rows], data.episode_of_step[rows], own[:, rows])


def _beyond_the_range(inputs: Inputs) -> np.ndarray:
    """Gives each policy's share of amounts past the largest or smallest that the log shows for the state.

    A Q-network carries a trend on beyond there, as with a dose that helps more until it poisons. The range is that of
    the logged amounts, standardised by regressions of their mean and their spread.
    """
    data = inputs.data
    here = inputs.targets.here[:-1]
    is_large = data.steps.action[0].size > _MOST_AMOUNTS or data.steps.observation.shape[1] > MAX_NUMBERS // 2
    if isinstance(data.action_space, Discrete) or is_large:
        return np.zeros(len(here))
    rows = np.random.default_rng(inputs.seed).permutation(len(data.usable))[:_PROBED_ROWS]
    context = as_bandit.context_of(data).take(rows)
    fold = data.episode_of_step[rows] % 3

    def predicted(outcome: np.ndarray) -> np.ndarray:
        return cross_fitting.regression(context, outcome, fold, seed=inputs.seed).predict()

    is_beyond = np.zeros(here[:, rows].shape[:-1], bool)
    for logged, own in zip(data.steps.action[rows].T.astype(float), np.moveaxis(here[:, rows], -1, 0), strict=True):
        mean = predicted(logged)
        deviation = np.abs(logged - mean)
        scale = np.maximum(predicted(deviation), 0.1 * deviation.mean() + 1e-6 * np.abs(logged).max() + 1e-30)
        low, high = np.quantile((logged - mean) / scale, [0.001, 0.999])
        standard = (own - mean[:, None]) / scale[:, None]
        is_beyond |= np.abs(standard - (low + high) / 2) > (0.5 + _MARGIN) * (high - low)
    return is_beyond.mean(axis=(1, 2))
