"""Ranking by fitted Q evaluation, refitted on resampled episodes."""

import numpy as np

from jaxrl_offline.data import Discrete
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.estimators import diagnostics, fqe
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.gains import Spread
from jaxrl_offline.estimators.methods.interface import Findings, Question, covariance_of, weighed

_FEW_UNITS = 30
_MAX_UNLIKE_ACTIONS = 0.25


def estimate(question: Question) -> Findings:
    fits = question.fits
    unit = np.arange(len(question.data.episode_ends)) if question.cluster is None else question.cluster
    units = int(unit.max()) + 1
    # A Bayesian bootstrap (Rubin 1981), which unlike the plain one keeps some weight on every episode.
    weights = units * np.random.default_rng(question.seed).dirichlet(np.ones(units), fits)[:, unit]
    fit = fqe.fit(question.data, question.targets, weights, question.config, question.seed, question.horizon)

    def spread(sums: np.ndarray) -> Spread:
        draws = weighed(sums, fit.value)
        return Spread(draws.mean(axis=1), covariance_of(draws) * (1 + 1 / fits), fits)

    found = []
    for share, remembers, warnings in zip(_unsupported(question), question.remembers, fit.warnings, strict=False):
        if remembers:
            warnings.append("it acts from a memory, which the fitted Q-function does not see. Add --smoothing")
        if share > _MAX_UNLIKE_ACTIONS:
            warnings.append(f"{share:.0%} of its actions are unlike those logged in similar states")
        if units < _FEW_UNITS:
            kind = "episodes" if question.cluster is None else "clusters"
            warnings.append(f"{units} {kind} are too few to trust a fitted value")
        found.append(Diagnostics(None, None, float(share), tuple(warnings)))
    note = (
        f"Estimator: fitted Q evaluation. Intervals come from {fits} refits on resampled episodes. They do not cover "
        "the Q-network's bias, which grows where a policy leaves the data."
    )
    return Findings(fit.value.mean(axis=1), spread, found, [note])


def _unsupported(question: Question) -> np.ndarray:
    data = question.data
    here = question.targets.here[:-1]
    if isinstance(data.action_space, Discrete):
        actions = np.arange(data.action_space.count)
        logged, own = ((x[..., None] == actions).astype(np.float32) for x in (data.steps.action, here.argmax(axis=-1)))
    else:
        scale = data.steps.action.std(axis=0) + 1e-12
        logged = data.steps.action / scale
        own = here[:, :, 0] / scale
    rows = np.random.default_rng(question.seed).permutation(len(logged))[:20_000]
    observation = np.asarray(Scaler.fit(data).standard_observation(data.steps.observation[rows]))
    return diagnostics.unsupported_actions(observation, logged[rows], data.episode_of_step[rows], own[:, rows])
