"""What a dataset holds, in plain numbers."""

from typing import Any

import numpy as np

from jaxrl_offline.data.dataset import Dataset, jumps


def summarize(data: Dataset) -> dict[str, Any]:
    """Counts, ranges and oddities, ready for JSON."""
    steps = data.steps
    last = data.episode_ends - 1
    jumped = jumps(steps.next_observation[:-1], steps.observation[1:])
    if data.states is None:
        jumped |= _leaps(steps.observation)
    jumped[last[:-1]] = False
    terminals = int(steps.terminal[last].sum())
    return {
        "source": data.source,
        "env": data.env,
        "transitions": len(data),
        "rows_without_successor": int((~data.usable).sum()),
        "episodes": len(last),
        "terminals": terminals,
        "timeouts": len(last) - terminals,
        "observation_size": steps.observation.shape[1],
        "observation_parts": data.layout and dict(data.layout),
        "action_size": steps.action[0].size,
        "action_space": data.action_space and str(data.action_space),
        "action_min": np.atleast_1d(steps.action.min(axis=0)).tolist(),
        "action_max": np.atleast_1d(steps.action.max(axis=0)).tolist(),
        "length": _spread(data.episode_lengths),
        "return": _spread(data.episode_returns),
        "reward": _spread(steps.reward),
        "has_behavior_probabilities": data.behavior_log_prob is not None,
        "unflagged_jumps": int(jumped.sum()),
        "first_jump_row": int(jumped.argmax()) if jumped.any() else None,
        "reference_returns": data.reference_returns,
        "notes": data.notes,
    }


def _leaps(observation: np.ndarray) -> np.ndarray:
    """Steps in which most coordinates move far more than usual, as at a reset that was not flagged."""
    votes = np.zeros(len(observation) - 1, int)
    voters = 0
    for column in observation.T if len(votes) else ():
        change = np.abs(np.diff(column))
        if usual := np.quantile(change, 0.75, method="lower"):
            votes += change > max(5 * usual, 0.5 * column.std())
            voters += 1
    return votes > voters / 2


def _spread(values: np.ndarray) -> dict[str, float]:
    return {
        "mean": float(values.mean(dtype=np.float64)),
        "std": float(values.std(dtype=np.float64)),
        "min": float(values.min()),
        "max": float(values.max()),
    }
