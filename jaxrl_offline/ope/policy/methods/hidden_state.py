"""Whether earlier actions have effects that the observations do not show, which FQE and a model would miss.

If the observation is the whole state, nothing before it predicts a step's residual (Shi et al. 2020).
"""

import dataclasses

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.scaling import mean_and_scale
from jaxrl_offline.estimators import clusters
from jaxrl_offline.estimators.gains import Spread
from jaxrl_offline.ope.policy.methods.fits import Fits
from jaxrl_offline.ope.policy.methods.interface import Estimates, widened

_DECAYS = 0.0, 0.6, 0.9
_MOST_COLUMNS = 32
_MOST_ROWS = 100_000
_RIDGE = 1e-6
_HISTORY_RIDGE = 0.01  # so that the observation gets the credit for whatever it shows of the history
_STANDARD_ERRORS = 3.5
_LARGE_SHARE = 0.5  # of the gain


def checked(found: Estimates, residuals: np.ndarray, fits: Fits) -> Estimates:
    """Allows for a delayed effect that the log shows, and warns if it rivals the gain.

    `residuals`, (candidates, steps), are the errors of the estimator's own predictions.
    """
    omitted = np.array([_omitted(policy, own, fits) for policy, own in enumerate(residuals)] + [0.0])
    if not omitted.any():
        return found

    value = found.value + omitted
    diagnostics = list(found.diagnostics)
    for policy in np.flatnonzero(np.abs(omitted) > _LARGE_SHARE * np.abs(value - value[-1])):
        diagnostics[policy] = diagnostics[policy].with_warnings(
            "actions have later effects that the observations do not show, and a rough allowance of "
            f"{fits.sign * omitted[policy]:+.3g} is made for them. Add columns that sum up the earlier actions"
        )

    def spread(sums: np.ndarray) -> Spread:
        # The effect is known only to first order, so all of it counts as two standard errors.
        own, effect = found.spread(sums), sums @ omitted
        return widened(own._replace(value=own.value + effect), np.outer(effect, effect) / 4, np.inf)

    pessimistic = None if found.pessimistic is None else found.pessimistic + omitted[:-1]
    return dataclasses.replace(found, value=value, spread=spread, diagnostics=diagnostics, pessimistic=pessimistic)


def _omitted(policy: int, residual: np.ndarray, fits: Fits) -> float:
    """Estimates what the policy's changes to earlier actions would add to the residuals. It is 0 within chance."""
    inputs = fits.inputs
    data = inputs.data
    episodes = max(int(np.searchsorted(data.episode_ends, _MOST_ROWS, side="right")), min(len(data.episode_ends), 30))
    rows = slice(data.episode_ends[episodes - 1])
    time = data.time_of_step[rows]
    if not (time.any() and np.isfinite(residual).all()):
        return 0.0

    logged, own = _action_features(data, inputs.targets.here[policy, rows], rows)
    history = _traces(logged - logged.mean(axis=0), time)
    observation = data.steps.observation[rows, :_MOST_COLUMNS]
    mean, scale = mean_and_scale(observation)
    standard = (observation - mean) / scale
    design = np.column_stack([history, logged, standard, standard**2, time == 0, np.ones(len(time))])
    design *= fits.rows.usable[rows, None]
    shift = np.zeros(design.shape[1])
    shift[: history.shape[1]] = inputs.config.discount**time @ _traces(own - logged, time) / episodes

    ridge = np.full(len(shift), _RIDGE)
    ridge[: history.shape[1]] += _HISTORY_RIDGE * history.var(axis=0)
    inverse = np.linalg.inv(design.T @ design + len(time) * np.diag(ridge))
    coefficients = inverse @ (design.T @ residual[rows])
    terms = (design @ (inverse @ shift)) * (residual[rows] - design @ coefficients)
    episode = data.episode_of_step[rows]
    error = np.linalg.norm(clusters.sums(terms, episode if inputs.cluster is None else inputs.cluster[episode]))
    effect = float(shift @ coefficients)
    return effect if abs(effect) > _STANDARD_ERRORS * error else 0.0


def _action_features(data: Dataset, target: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """Describes the logged actions and, on average, the policy's."""
    action = data.steps.action[rows]
    if isinstance(data.action_space, Discrete):
        commonest = np.argsort(-np.bincount(action))[:_MOST_COLUMNS]
        # Agreement with the policy catches an effect that depends on the state in which an action was taken.
        logged = np.column_stack([action[:, None] == commonest, target[np.arange(len(action)), action]])
        return logged.astype(float), np.column_stack([target[:, commonest], np.square(target).sum(axis=1)])
    mean, scale = mean_and_scale(action)
    logged, own = (((x - mean) / scale)[..., : _MOST_COLUMNS // 2].astype(float) for x in (action, target))
    return np.hstack([logged, logged**2]), np.hstack([own.mean(axis=1), np.square(own).mean(axis=1)])


def _traces(values: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Gives exponential averages of each episode's earlier rows, with one set of columns for each decay."""
    from scipy import signal  # here, since it takes a second to import

    first = np.arange(len(time)) - time
    traces = []
    for decay in _DECAYS:
        across_episodes = signal.lfilter([0, 1 - decay], [1, -decay], values, axis=0)
        traces.append(across_episodes - decay ** time[:, None] * across_episodes[first])
    return np.hstack(traces)
