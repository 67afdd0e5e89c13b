"""What a dataset holds, in plain numbers."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxrl_offline.data.checks import boundaries
from jaxrl_offline.data.checks.successors import jumps_in
from jaxrl_offline.data.columns.names import listed
from jaxrl_offline.data.dataset import Dataset
from jaxrl_offline.data.frames import blocks_of
from jaxrl_offline.data.shards import Shards, widened
from jaxrl_offline.data.spaces import Discrete

_VAST = 10
_ROWS_PROBED = 20_000
_COUNTS = "transitions", "rows_without_successor", "episodes", "starts", "terminals", "timeouts", "unflagged_jumps"


def summarize(data: Dataset) -> dict[str, Any]:
    """Returns a dataset's counts, ranges and anomalies, ready for JSON."""
    steps = data.steps
    last = data.episode_ends - 1
    jumped = jumps_in(steps)
    if data.states is None:
        jumped |= _leaps(steps.features)
    jumped[last[:-1]] = False
    terminals = int(steps.terminal[last].sum())
    return {
        "source": data.source,
        "env": data.env,
        "regenerated": data.regenerated,
        "transitions": len(data),
        "rows_without_successor": int((~data.usable).sum()),
        "episodes": len(last),
        "starts": len(last) - (0 if data.episode_runs_on is None else int(data.episode_runs_on.sum())),
        "terminals": terminals,
        "timeouts": len(last) - terminals,
        "observation_size": steps.features.shape[1],
        "images": dict(data.images),
        "observation_parts": data.layout and dict(data.layout),
        "action_size": steps.action[0].size,
        "observation_names": data.schema and data.schema.features,
        "action_space": _actions(data),
        "action_labels": data.schema and data.schema.labels,
        "action_min": np.atleast_1d(steps.action.min(axis=0)).tolist(),
        "action_max": np.atleast_1d(steps.action.max(axis=0)).tolist(),
        "length": _spread(data.episode_lengths),
        "return": _spread(data.episode_returns),
        "reward": _spread(steps.reward),
        "has_behavior_probabilities": data.behavior_log_prob is not None,
        "unflagged_jumps": int(jumped.sum()),
        "first_jump_row": int(jumped.argmax()) if jumped.any() else None,
        "reference_returns": data.reference_returns,
        "notes": (*data.notes, *boundaries.notes_on(data)),
    }


def summarize_shards(shards: Shards) -> dict[str, Any]:
    """Returns the same for all shards together. The row of the first jump counts through them."""
    summaries = []
    logged = []
    spaces: Any = None
    for data in shards:
        summaries.append(summarize(data) | {"notes": data.notes})
        spaces = widened(spaces, data)
        if isinstance(data.action_space, Discrete):
            logged.append(np.unique(data.steps.action))

    def column(name: str) -> np.ndarray:
        return np.array([own[name] for own in summaries])

    rows = column("transitions") + column("rows_without_successor")
    jumps = (
        int(start) + x
        for start, x in zip(np.cumsum(rows) - rows, column("first_jump_row"), strict=True)
        if x is not None
    )
    if logged:
        spaces = dataclasses.replace(spaces, steps=spaces.steps.replace(action=np.concatenate(logged)))
    episodes, starts = (int(column(name).sum()) for name in ("episodes", "starts"))
    on_starts = [boundaries.note_on_starts(episodes, starts)] if starts < episodes else []
    return summaries[0] | {
        **{name: int(column(name).sum()) for name in _COUNTS},
        **{name: _pooled(column(name), column("episodes")) for name in ("length", "return")},
        "source": shards.source,
        "shards": len(summaries),
        "action_space": _actions(spaces),
        "action_min": column("action_min").min(axis=0).tolist(),
        "action_max": column("action_max").max(axis=0).tolist(),
        "reward": _pooled(column("reward"), rows),
        "has_behavior_probabilities": bool(column("has_behavior_probabilities").all()),
        "first_jump_row": next(jumps, None),
        "notes": (*summaries[0]["notes"], *on_starts),
    }


def _pooled(spreads: Iterable[dict[str, float]], counts: np.ndarray) -> dict[str, float]:
    mean, std, low, high = np.array([list(spread.values()) for spread in spreads]).T
    overall = np.average(mean, weights=counts)
    deviation = np.sqrt(np.average(std**2 + (mean - overall) ** 2, weights=counts))
    return {"mean": float(overall), "std": float(deviation), "min": float(low.min()), "max": float(high.max())}


def _actions(data: Dataset) -> str | None:
    if data.schema and data.schema.labels:
        return f"{data.action_space}: {listed(data.schema.labels)}"
    if (logged := data.logged_actions) is not None:
        return f"{len(logged)} discrete actions: {listed(logged)}"
    return None if data.action_space is None else str(data.action_space)


def _leaps(observation: np.ndarray) -> np.ndarray:
    """Finds steps in which most coordinates move far more than usual, or one vastly more, as at an unflagged reset."""
    found = np.zeros(len(observation) - 1, bool)
    if not len(found):
        return found
    rows = np.random.default_rng(0).permutation(len(found))[:_ROWS_PROBED]
    usual, large = np.quantile(np.abs(observation[rows + 1] - observation[rows]), [0.75, 0.95], axis=0, method="lower")
    least = 0.5 * observation[rows].std(axis=0)
    far, vast = (np.where(usual > 0, np.maximum(limit, least), np.inf) for limit in (5 * usual, _VAST * large))
    for block in blocks_of(observation[1:]):
        change = np.abs(observation[1:][block] - observation[block])
        found[block] = (change > vast).any(axis=1) | ((change > far).sum(axis=1) > np.sum(usual > 0) / 2)
    return found


def _spread(values: np.ndarray) -> dict[str, float]:
    return {
        "mean": float(values.mean(dtype=np.float64)),
        "std": float(values.std(dtype=np.float64)),
        "min": float(values.min()),
        "max": float(values.max()),
    }
