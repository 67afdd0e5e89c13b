"""The checks of every estimate that rests on a fitted network and has no importance weights."""

import numpy as np

from jaxrl_offline.data import Discrete
from jaxrl_offline.data.scaling import Scaler
from jaxrl_offline.estimators import diagnostics
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.ope.policy.methods.interface import Inputs

MIN_UNITS = 30
_MAX_UNLIKE_ACTIONS = 0.25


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
    for own, share, remembers in zip(warnings, unsupported, inputs.remembers, strict=True):
        if remembers:
            own.append("it acts from a memory, which the fitted Q-function does not see. Use --estimator model")
        if share > _MAX_UNLIKE_ACTIONS:
            own.append(f"{share:.0%} of its actions are unlike those logged in similar states")
    return check(inputs, warnings, unsupported)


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
    rows = np.random.default_rng(inputs.seed).permutation(len(logged))[:20_000]
    observation = np.asarray(Scaler.fit(data).standard_observation(data.steps.observation[rows]))
    return diagnostics.unsupported_actions(observation, logged[rows], data.episode_of_step[rows], own[:, rows])
