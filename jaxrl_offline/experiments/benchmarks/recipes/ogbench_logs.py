"""What OGBench's recipes share (Park et al. 2025): episodes of one length, in the layout of its own files."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl_offline.errors import require_extra
from jaxrl_offline.experiments.benchmarks.recipes.recipe import Advance, Recipe, Request
from jaxrl_offline.io.ogbench import seeded_globally

Arrays = dict[str, np.ndarray]
Episode = Callable[[gymnasium.Env, np.random.Generator], Arrays]
"""Resets the environment and logs it until its time limit."""

# A task's rewards are computed from these.
_STATES = "qpos", "qvel", "button_states"


def recipe(world: str, episode: Episode, episodes: int, length: int, row_size: int, **arguments: Any) -> Recipe:
    """Makes a recipe for one of OGBench's logs. `arguments` are those of the environment."""
    make_env = functools.partial(gymnasium.make, f"{world}-v0", length, terminate_at_goal=False, **arguments)

    def make(request: Request, advance: Advance) -> Arrays:
        require_extra("ogbench", "ogbench", world)
        importlib.import_module("ogbench")
        rng = np.random.default_rng([request.seed, 1])
        logged = []
        with seeded_globally(request.seed), make_env() as env:
            env.action_space.seed(request.seed)
            env.unwrapped.np_random = np.random.default_rng([request.seed, 2])
            for _ in range(0, request.rows or episodes * length, length):
                logged.append(episode(env, rng))
                advance(length)
        return {name: np.concatenate([own[name] for own in logged]) for name in logged[0]}

    return Recipe(make, episodes * length, row_size, is_ogbench=True)


def log(env: gymnasium.Env, observation: Any, info: dict, act: Callable[[Any, dict], np.ndarray]) -> Arrays:
    """Logs the rest of an episode. Its last row is flagged, and serves only as the successor of the one before."""
    rows = []
    is_last = False
    while not is_last:
        action = np.clip(act(observation, info), -1, 1)
        following, _, _, is_last, info = env.step(action)
        states = {name: info[f"prev_{name}"] for name in _STATES if f"prev_{name}" in info}
        rows.append({"observations": observation, "actions": action, "terminals": is_last} | states)
        observation = following
    kinds = {"terminals": bool, "button_states": np.int64}
    return {name: np.array([row[name] for row in rows], kinds.get(name, np.float32)) for name in rows[0]}
