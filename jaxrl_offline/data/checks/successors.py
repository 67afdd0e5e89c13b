"""Checks of stored next observations, which show where a log was cut, or contradict it."""

import numpy as np

from jaxrl_offline.data.steps import Steps, images_in
from jaxrl_offline.errors import InputError

_ROWS_PROBED = 5000
_FEWEST_ROWS = 30
_NEARLY_ALL = 0.9
# As a share of a column's standard deviation. A successor that was saved with fewer digits is off by less.
_ROUNDING = 0.02


def jumps(successor: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Finds the rows whose stored successor differs, beyond rounding, from the observation that follows."""
    found = (successor != following).any(axis=1)
    found[found] = _differ(successor[found], following[found])
    if len(found) < _FEWEST_ROWS or found.mean() < 0.5:
        return found
    beyond_rounding = (np.abs(successor - following) > _ROUNDING * following.std(axis=0)).any(axis=1)
    return beyond_rounding if beyond_rounding.mean() < 0.5 else found


def _differ(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return ~np.isclose(one, other, rtol=1e-5, atol=1e-7).all(axis=1)


def jumps_in(steps: Steps) -> np.ndarray:
    """Marks the steps, but for the last, whose successor is not the next step's observation. Images must be equal."""
    is_elsewhere = steps.next_row[:-1] != np.arange(1, len(steps.reward))
    if images_in(steps.observations):
        return is_elsewhere
    rows = np.flatnonzero(is_elsewhere)
    if len(rows) >= len(is_elsewhere) / 2:  # the successors may all be rounded
        return jumps(steps.successors(slice(-1)), steps.observation[1:])
    is_elsewhere[rows] = _differ(steps.successors(rows), steps.observation[rows + 1])
    return is_elsewhere


def check(observation: np.ndarray, successor: np.ndarray, last: np.ndarray, source: str) -> None:
    """Refuses successors that relate to the rows as no environment's would. Shuffled transitions are accepted."""
    rows = np.flatnonzero(~last[:-2] & ~last[1:-1])[:_ROWS_PROBED]
    if len(rows) < _FEWEST_ROWS:
        return
    own, following, later = (observation[rows + shift] for shift in range(3))
    stored = successor[rows]
    agrees = np.abs(stored - following) <= _ROUNDING * following.std(axis=0) + 1e-5 * np.abs(following)
    if np.mean(agrees.all(axis=1)) > 1 - _NEARLY_ALL:
        return
    place = f"{source}: next_observations, row {rows[np.argmin(agrees.all(axis=1))]}"
    advice = "Correct the next observations, or leave them out"
    for other, name in (own, "the row's own observation"), (later, "the observation two rows on"):
        if (stored == other).all():
            raise InputError(f"{place}: like all the others, this is {name}. {advice}")
    changes = np.mean(own != following, axis=0) > 0.5
    in_step = (_correlations(stored, following) > 0.9999) & (_correlations(stored, own) < 0.999) & changes
    if in_step.any() and (wrong := agrees.mean(axis=0) < 1 - _NEARLY_ALL).any():
        raise InputError(
            f"{place}: the successors follow the rows, but column {wrong.argmax()} is never the next row's. "
            f"It may be misplaced, or in other units. {advice}"
        )


def _correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    one, other = (x - x.mean(axis=0, dtype=float) for x in (one, other))
    return np.abs(np.sum(one * other, axis=0)) / (np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0)).clip(
        1e-30
    )
