"""Choosing the size of FQE's network and the length of its fit, once for all candidates.

A Bellman residual would favour whatever is flat. The logging policy's Q has a true label: the return that followed.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset, Discrete
from jaxrl_offline.data.returns import returns_to_go
from jaxrl_offline.estimators import fqe

_GROWTH = 2
_WORTHWHILE = 0.03  # the least fall in the squared error that pays for a change
_STANDARD_ERRORS = 2
_FEWEST_STEPS = 500
_FEWEST_HORIZONS = 20


class Sized(NamedTuple):
    config: fqe.Config
    note: str | None


def choose(data: Dataset, held_out: np.ndarray, config: fqe.Config, seed: int, horizon: int | None) -> Sized:
    """Changes the steps or the widths while that clearly lowers the error on the `held_out` episodes.

    A hard problem wants more of them, and a small log with noisy rewards wants a shorter fit.
    """
    default = fqe.Config()
    is_given = (config.steps, tuple(config.hidden)) != (default.steps, default.hidden)
    growth = (0 if is_given else _GROWTH) if config.growth is None else config.growth
    if not growth:
        return Sized(config, None)

    fewest_steps = max(_FEWEST_STEPS, _FEWEST_HORIZONS * fqe.look_ahead(data, config.discount, horizon))
    first = errors = held_out_errors(data, held_out, config, seed, horizon)
    for _ in range(growth):
        longer = dataclasses.replace(config, steps=2 * config.steps)
        wider = dataclasses.replace(config, hidden=tuple(2 * width for width in config.hidden))
        shorter = dataclasses.replace(config, steps=config.steps // 4)
        others = [longer, wider, shorter] if shorter.steps >= fewest_steps else [longer, wider]
        tried = [(other, held_out_errors(data, held_out, other, seed, horizon)) for other in others]
        best, lower = min(tried, key=lambda pair: pair[1].sum())
        fall = errors - lower
        if not fall.mean() > max(_WORTHWHILE * errors.mean(), _STANDARD_ERRORS * fall.std() / len(fall) ** 0.5):
            break
        config, errors = best, lower
    rows = data.episode_lengths[held_out].sum()
    before, after = (np.sqrt(x.sum() / rows) for x in (first, errors))
    note = (
        f"The Q-networks have widths of {' x '.join(map(str, config.hidden))} and {config.steps:,} steps, chosen by "
        f"the error in predicting held-out returns: {after:.3g}, from {before:.3g} at the first size tried."
    )
    return Sized(config, note)


def held_out_errors(
    data: Dataset, held_out: np.ndarray, config: fqe.Config, seed: int, horizon: int | None
) -> np.ndarray:
    """Each held-out episode's sum of squared differences between Q, fitted on the rest, and the returns to go."""
    action = data.steps.action
    space = data.action_space
    taken = action[:, None] == np.arange(space.count) if isinstance(space, Discrete) else action[:, None]
    own = fqe.Targets(taken[None].astype(np.float32), np.roll(taken, -1, axis=0)[None].astype(np.float32), action[None])
    last = data.episode_ends - 1
    is_cut = ~data.steps.terminal[last] & (data.episode_lengths != horizon)
    usable = data.usable.copy()
    usable[last[is_cut]] = False  # their next action is unknown
    fit = fqe.fit(dataclasses.replace(data, usable=usable), own, ~held_out[None], config, seed, horizon)
    [q], *_ = fit.predict(np.zeros(len(action), int))

    reward = data.steps.reward.astype(np.float64)
    reward[last[is_cut]] = q[last[is_cut]]
    squares = (q - returns_to_go(reward, data, config.discount)) ** 2
    return np.bincount(data.episode_of_step, squares)[held_out]
