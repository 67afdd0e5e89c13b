"""Dividing a log into episodes to learn from, to choose on and to judge on, and refusing one that cannot be."""

import math
from typing import NamedTuple

import numpy as np

from jaxrl_offline.data import Dataset, Discrete, clusters, operations
from jaxrl_offline.data.checks import boundaries
from jaxrl_offline.errors import InputError
from jaxrl_offline.estimators.diagnostics import MIN_EFFECTIVE_SIZE
from jaxrl_offline.ope.policy.methods.support import MIN_UNITS

_JUDGING_SHARE = 0.3
_CHOOSING_SHARE = 0.2
_FEWEST_UNITS = 2 * MIN_UNITS
_FEWEST_ROWS = 500


class Split(NamedTuple):
    """Masks of the episodes. Those in neither are learned from."""

    choosing: np.ndarray
    judging: np.ndarray
    holdout: float
    """The --holdout that keeps both out of training."""

    @property
    def learning(self) -> np.ndarray:
        return ~(self.choosing | self.judging)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: int(getattr(self, name).sum()) for name in ("learning", "choosing", "judging")}


def split(data: Dataset, by: operations.SplitBy) -> Split:
    """Splits by cluster. No seed changes the split, so a second try cannot look for luckier episodes."""
    _check_contents(data)
    units = int(clusters.of(data).max()) + 1
    _check_size(data, units)
    judged = max(round(_JUDGING_SHARE * units), MIN_UNITS)
    holdout = (judged + round(_CHOOSING_SHARE * units)) / units
    # A smaller share is part of a larger one.
    held_out, judging = (operations.held_out(data, share, by) for share in (holdout, judged / units))
    return Split(held_out & ~judging, judging, holdout)


def _check_contents(data: Dataset) -> None:
    data.require_vectors("improve")
    data.require_rewards("improve")
    if not np.ptp(data.steps.action, axis=0).any():
        raise InputError(f"{data.source}: every row has the same action, so the log cannot show what another would do")
    if not data.rewards_can_differ:
        raise InputError(f"{data.source}: every step earns the same, so no policy can be told from another")


def _check_size(data: Dataset, units: int) -> None:
    def require(count: int, least: int, kind: str, reason: str) -> None:
        if count < least:
            raise InputError(f"{data.source}: improve needs at least {least:,} {kind}, {reason}. There are {count:,}")

    episodes = len(data.episode_ends)
    kind = "independent clusters" if units < episodes else "rows" if data.is_one_step else "episodes"
    rows, reason = _FEWEST_ROWS, "to learn from some and judge on others"
    if data.is_one_step and isinstance(data.action_space, Discrete):
        # A rule agrees with about one row in this many, and only those rows judge it.
        actions = 1 / np.sum(np.square(np.bincount(data.steps.action) / episodes))
        rows = max(rows, 100 * math.ceil(MIN_EFFECTIVE_SIZE * actions / _JUDGING_SHARE / 100))
        reason = f"to judge a choice among about {actions:.0f} actions"
    if kind != "rows":
        require(units, _FEWEST_UNITS, kind, f"so that {MIN_UNITS} are left for the verdict")
    require(len(data.usable), rows, "rows", reason)
    starts = len(boundaries.from_resets(data)[0].episode_ends)
    require(starts, _FEWEST_UNITS, "episodes that begin at a reset", "since values are measured from there")
