"""Repairing episode boundaries: closing rows, false steps, and logs that continue past a flag with no reset.

Steps are measured in standard units, against the log's own ordinary ones. A rule acts only if it holds for much of
the log, since one boundary can look like anything by chance.
"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxrl_offline.data.dataset import Dataset

_SAMPLE = 20_000
_STARTS_COMPARED = 128
_FEWEST_STEPS = 10
_FEWEST_FLAGS = 3


def without_closing_rows(data: "Dataset", closing: np.ndarray) -> "Dataset":
    """Drops closing rows, which have no action or reward. Each becomes the successor that ends its episode."""
    if not closing.any():
        return data
    before = np.roll(closing, -1)
    next_row = np.where(before, np.arange(1, len(before) + 1, dtype=np.int32), data.steps.next_row)
    terminal = np.where(before, np.roll(data.steps.terminal, -1), data.steps.terminal)
    steps = data.steps.replace(next_row=next_row, terminal=terminal)
    return dataclasses.replace(data, steps=steps, usable=data.usable | before).with_rows(~closing)


def with_true_starts(data: "Dataset") -> "Dataset":
    """Drops a vector environment's false steps, or marks the episodes that begin with no reset."""
    if data.images:
        return data
    inner = np.delete(np.arange(len(data.usable)), data.episode_ends - 1)
    if len(inner) < _FEWEST_STEPS or len(data.episode_ends) <= _FEWEST_FLAGS or data.episode_runs_on is not None:
        return data
    space = _Space(data.steps.observation, inner)
    first = data.episode_starts[1:]
    if (false := _false_steps(data, space, first)).any():
        note = (
            f"Left out {false.sum():,} false steps, first at row {false.argmax()}, which lead from an episode's end "
            "to the next reset, as Gymnasium's vector environments log them. To keep them pass --resets flags."
        )
        mended = data.with_rows(~false)
        return dataclasses.replace(mended, notes=(*data.notes, note))
    if (late := _resets_as_successors(data, space, first)).any():
        note = (
            f"{late.sum():,} episodes store the next reset as their last successor, first at row {late.argmax()}, as "
            "Gymnasium's SameStep mode logs them, so it counts as unknown. To keep them pass --resets flags."
        )
        next_row = np.where(late, np.arange(len(late), dtype=np.int32), data.steps.next_row)
        steps = data.steps.replace(next_row=next_row)
        mended = dataclasses.replace(data, steps=steps, usable=data.usable & ~late)
        return dataclasses.replace(mended, notes=(*data.notes, note))
    runs_on = _runs_on(space, first)
    return dataclasses.replace(data, episode_runs_on=np.append(False, runs_on)) if runs_on.any() else data


class _Space:
    def __init__(self, observation: np.ndarray, inner: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        rows = inner if len(inner) <= _SAMPLE else rng.choice(inner, _SAMPLE)
        scale = observation[np.append(rows, rows + 1)].std(axis=0, dtype=np.float64)
        self._observation = observation
        self._ordinary = rows
        self._scale = np.where(scale > 0, scale, np.inf)
        self.usual_step, self.long_step = np.quantile(self.distance(rows, rows + 1), [0.5, 0.99])
        self.width = np.median(self.distance(rows, rng.permutation(rows)))

    def distance(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.linalg.norm((self._observation[rows] - self._observation[others]) / self._scale, axis=-1)

    def are_unheard_of(self, rows: np.ndarray) -> bool:
        """Tells whether the steps from these rows to the next are unseen elsewhere, in a log whose steps recur."""
        ordinary, asked = (
            np.hstack([self._observation[own], self._observation[own + 1]]) for own in (self._ordinary, rows[:_SAMPLE])
        )
        kind = np.unique(np.vstack([ordinary, asked]), axis=0, return_inverse=True)[1].ravel()
        count = np.bincount(kind[: len(ordinary)], minlength=kind.max() + 1)
        recurring = np.mean(count[kind[: len(ordinary)]] > 1)
        is_heard_of = np.isin(kind[len(ordinary) :], kind[: len(ordinary)][~np.isin(self._ordinary, rows)])
        return bool(recurring > 0.5 and is_heard_of.mean() < 0.6 * recurring)


def _false_steps(data: "Dataset", space: _Space, first: np.ndarray) -> np.ndarray:
    """Finds steps that earn nothing, begin where the previous episode ended, and jump."""
    steps = data.steps
    ending = steps.successors(first - 1)
    is_unknown = (ending == steps.observation[first - 1]).all(axis=1)
    fits = (steps.reward[first] == 0) & ~steps.terminal[first]
    fits &= is_unknown | (ending == steps.observation[first]).all(axis=1)
    false = np.zeros(len(steps.reward), bool)
    rows = first[fits & (first + 1 < len(false))]
    if len(rows) >= max(_FEWEST_FLAGS, 0.6 * len(first)):
        arrival, departure = (np.median(space.distance(rows, rows + shift)) for shift in (-1, 1))
        jumps = arrival <= 3 * space.usual_step and departure > 2 * max(arrival, space.usual_step)
        # With stored successors the sign is exact, and the step need only be unlike the environment's real steps.
        is_exact = not is_unknown[fits].all()
        only_these_earn_nothing = np.mean(steps.reward == 0) < 2 * len(rows) / len(false) < 1
        false[first[fits]] = jumps or (is_exact and (only_these_earn_nothing or space.are_unheard_of(rows)))
    return false


def _resets_as_successors(data: "Dataset", space: _Space, first: np.ndarray) -> np.ndarray:
    """Finds truncated rows whose stored successor is the next row, which no ordinary step would reach."""
    steps = data.steps
    late = np.zeros(len(steps.reward), bool)
    cut = first[~steps.terminal[first - 1] & data.usable[first - 1]] - 1
    is_next_row = (steps.successors(first - 1) == steps.observation[first]).all(axis=1)
    rows = np.intersect1d(cut, first[is_next_row] - 1)
    if len(rows) and is_next_row.mean() >= 0.6:
        crossings = first[is_next_row] - 1
        jump, usual = np.median(space.distance(crossings, crossings + 1)), max(space.long_step, 2 * space.usual_step)
        late[rows] = jump > usual or space.are_unheard_of(crossings)
    return late


def _runs_on(space: _Space, first: np.ndarray) -> np.ndarray:
    """Finds flags with no reset: an ordinary step follows, to a state unlike those after the clear resets."""
    crossing = space.distance(first - 1, first)
    runs_on = crossing <= 2 * space.long_step
    resets = np.append(0, first[~runs_on])
    is_smooth = space.usual_step < 0.1 * space.width
    if len(resets) < _FEWEST_FLAGS and not is_smooth:
        return np.zeros_like(runs_on)
    for start in resets[:: -(-len(resets) // _STARTS_COMPARED)]:
        if runs_on.mean() < 1 / 3:
            break
        runs_on[runs_on] = space.distance(first[runs_on], start) > np.maximum(2 * crossing[runs_on], space.long_step)
    return runs_on & (runs_on.mean() >= 1 / 3 and np.median(crossing[runs_on]) <= 2 * space.usual_step)


def from_resets(data: "Dataset") -> tuple["Dataset", np.ndarray]:
    """Returns one episode for each reset, up to its first terminal, and a mask of the rows that are kept."""
    if data.episode_runs_on is None:
        return data, np.ones(len(data.usable), bool)
    fresh = np.append(True, ~data.episode_runs_on[1:])
    seams = data.episode_starts[~fresh] - 1
    seams = seams[~data.usable[seams]]
    next_row = data.steps.next_row.copy()
    next_row[seams] = seams + 1
    usable = data.usable.copy()
    usable[seams] = True
    whole = dataclasses.replace(
        data,
        steps=data.steps.replace(next_row=next_row),
        usable=usable,
        episode_ends=np.append(data.episode_starts[fresh][1:], len(usable)),
        episode_times=None if data.episode_times is None else data.episode_times[fresh],
        episode_clusters=None if data.episode_clusters is None else data.episode_clusters[fresh],
        episode_weights=None if data.episode_weights is None else data.episode_weights[fresh],
        episode_runs_on=None,
    )
    terminals_before = np.cumsum(data.steps.terminal) - data.steps.terminal
    kept = terminals_before == terminals_before[whole.episode_starts][whole.episode_of_step]
    return whole.with_rows(kept), kept


def notes_on(data: "Dataset") -> list[str]:
    runs_on = data.episode_runs_on
    return [] if runs_on is None else [note_on_starts(len(runs_on), int(np.sum(~runs_on)))]


def note_on_starts(episodes: int, starts: int) -> str:
    return (
        f"The log runs on past {episodes - starts:,} of its flags with no reset, so values are estimated "
        f"from the other {starts:,} starts. If every flag is a reset, pass --resets flags."
    )
