"""OGBench's cube, scene and puzzle logs (Park et al. 2025): its package's oracles, given one target after another.

A `play` log follows plans with smooth noise. A `noisy` log reacts to each state, with noise of its own in each episode.
"""

import functools
import importlib
from typing import Any

import gymnasium
import numpy as np

from jaxrl_offline.experiments.benchmarks.recipes import ogbench_logs
from jaxrl_offline.experiments.benchmarks.recipes.ogbench_logs import Arrays

_EPISODES = {
    "cube-single": 1000,
    "cube-double": 1000,
    "cube-triple": 3000,
    "cube-quadruple": 5000,
    "scene": 1000,
    "puzzle-3x3": 1000,
    "puzzle-4x4": 1000,
    "puzzle-4x5": 3000,
    "puzzle-4x6": 5000,
}
_LENGTH = 1001
# Each episode draws from this range its chance that a cube's target is on top of another cube.
_STACKING = {"cube-single": (0, 0), "cube-double": (0, 0.25), "cube-triple": (0.05, 0.35), "cube-quadruple": (0.1, 0.5)}
_NOISE = 0.1
_NOISE_SHAPE = np.array([1, 1, 1, 3, 10])  # of the position, the yaw and the gripper
_CUBE_Y, _CUBE_Z = 15, 16  # in qpos


def _oracle(env: gymnasium.Env, world: str, thing: str, plays: bool) -> Any:
    kind = "plan" if plays else "markov"
    module = importlib.import_module(f"ogbench.manipspace.oracles.{kind}.{thing}_{kind}")
    settings: dict[str, Any] = {"noise": _NOISE, "noise_smoothing": 0.5} if plays else {"min_norm": 0.4}
    if world.startswith("puzzle"):
        settings["gripper_always_closed"] = True
    if world == "scene" and thing == "cube" and not plays:
        settings["max_step"] = 100
    return getattr(module, f"{thing.title()}{kind.title()}Oracle")(env=env, **settings)


def _attempt(world: str, plays: bool, env: gymnasium.Env, rng: np.random.Generator) -> Arrays:
    stacking = rng.uniform(*_STACKING.get(world, (0.5, 0.5)))
    deviation = rng.uniform(0, _NOISE) * _NOISE_SHAPE
    uniform_chance = 0.2 if world.startswith("puzzle") else 0.1

    def oracle_for(observation: np.ndarray, info: dict) -> Any:
        oracle = _oracle(env, world, info["privileged/target_task"], plays)
        oracle.reset(observation, info)
        return oracle

    start = env.reset()
    oracle = oracle_for(*start)

    def act(observation: np.ndarray, info: dict) -> np.ndarray:
        nonlocal oracle
        if oracle.done:
            oracle = oracle_for(*env.get_wrapper_attr("set_new_target")(p_stack=stacking))
        if plays:
            return oracle.select_action(observation, info)
        if rng.random() < uniform_chance:
            return rng.uniform(-1, 1, len(deviation))
        return oracle.select_action(observation, info) + rng.normal(0, deviation)

    return ogbench_logs.log(env, *start, act)


def hides_cube(qpos: np.ndarray) -> bool:
    """Tells whether scene's cube ever leaves the camera's view, other than inside the drawer."""
    y, z = qpos[:, _CUBE_Y], qpos[:, _CUBE_Z]
    return bool(np.any((y >= 0.29) | ((y <= -0.3) & ((z < 0.06) | (z > 0.08)))))


def _episode(world: str, plays: bool, env: gymnasium.Env, rng: np.random.Generator) -> Arrays:
    while True:
        episode = _attempt(world, plays, env, rng)
        if world != "scene" or not hides_cube(episode["qpos"]):
            return episode


RECIPES = {
    f"{world}-{kind}-v0": ogbench_logs.recipe(
        world, functools.partial(_episode, world, kind == "play"), episodes, _LENGTH, 250, mode="data_collection"
    )
    for world, episodes in _EPISODES.items()
    for kind in ("play", "noisy")
}
