"""A world with no noise but the logged actions', in which a learned model judges a rule from a Python file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from jaxrl_offline.experiments.studies.false_gains.world import Trial, World, any_is_positive, holds

_EPISODES = 200
_STEPS = 20
_EPISODES_FOR_TRUTH = 200_000
_RULE = "def policy(observations):\n    return 0.3 - 0.5 * observations[:, :1]\n"
_SMALL = "--steps", 1000, "--hidden", 32, 32, "--dynamics-hidden", 32, 32, "--dynamics-steps", 1500


def _episodes(start: np.ndarray, excess: Any, real: bool) -> dict[str, np.ndarray]:
    """Returns arrays of (episodes, steps). The valve moves the pressure, and the heat swings by itself."""
    state = np.zeros((len(start), _STEPS + 1, 3))
    state[:, 0] = start
    action = np.zeros((len(start), _STEPS))
    excess = np.broadcast_to(excess, action.shape)
    for step in range(_STEPS):
        pressure, heat, flow = state[:, step].T
        action[:, step] = excess[:, step] - 0.5 * pressure
        following = 0.8 * pressure + 0.3 * np.tanh(action[:, step]), heat + 0.3 * flow, 0.9 * flow - 0.3 * np.sin(heat)
        state[:, step + 1] = np.column_stack(following)
    reward = np.cos(state[:, :-1, 1]) + 0.12 * real * state[:, :-1, 0]
    return {"observations": state[:, :-1], "actions": action, "rewards": reward, "next_observations": state[:, 1:]}


def _trial(folder: Path, rng: Generator, real: bool) -> Trial:
    def returns(start: np.ndarray, excess: Any) -> np.ndarray:
        return _episodes(start, excess, real)["rewards"].sum(axis=1)

    start = rng.normal(size=(_EPISODES, 3))
    log = _episodes(start, rng.uniform(-1, 1, (_EPISODES, _STEPS)), real)
    last = np.arange(_EPISODES * _STEPS) % _STEPS == _STEPS - 1
    columns: dict[str, Any] = {name: x.reshape(len(last), -1) for name, x in log.items()}
    np.savez(folder / "log.npz", **columns, terminals=0 * last, timeouts=last)
    (folder / "rule.py").write_text(_RULE)

    fresh = rng.normal(size=(_EPISODES_FOR_TRUTH, 3))
    value = returns(fresh, 0.3).mean()
    logged = returns(fresh, rng.uniform(-1, 1, (len(fresh), _STEPS))).mean()
    judge = ["ope", "policy", folder / "rule.py", "--data", folder / "log.npz", "--horizon", _STEPS, "--discount", 1]
    return Trial(
        commands=[[*judge, *_SMALL]],
        oracle_says_better=lambda answer: any_is_positive([returns(start, 0.3) - log["rewards"].sum(axis=1)]),
        true_gain=lambda answer: value - logged,
        held=lambda answer: {
            answer["estimator"]: holds(answer["ranking"][0], value),
            "logging": holds(answer["behavior"], logged),
        },
    )


WORLDS = {"valve": World("twenty steps of a deterministic machine, judged by a learned model", _trial, 50)}
