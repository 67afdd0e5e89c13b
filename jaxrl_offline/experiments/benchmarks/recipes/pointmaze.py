"""OGBench's pointmaze logs (Park et al. 2025): noisy steps along the shortest way, to one goal or to many in turn."""

import functools
from typing import Any

import gymnasium
import numpy as np
from scipy import ndimage

from jaxrl_offline.experiments.benchmarks.recipes import ogbench_logs
from jaxrl_offline.experiments.benchmarks.recipes.ogbench_logs import Arrays

_NOISE = 0.5
_STITCH_CELLS = 4


def junctions(free: np.ndarray) -> np.ndarray:
    """Returns the free cells that are not straight pieces of a corridor."""
    up, down, left, right = (np.roll(free, shift, axis) for axis in (0, 1) for shift in (1, -1))
    return free & ~((up == down) & (left == right) & (up != left))


def cells_away(free: np.ndarray, start: tuple[int, int], count: int) -> np.ndarray:
    """Returns the cells whose shortest way from `start` has exactly so many moves."""
    reached = np.zeros_like(free)
    reached[start] = True
    nearer, within = (ndimage.binary_dilation(reached, iterations=x, mask=free) for x in (count - 1, count))
    return within & ~nearer


def _episode(navigates: bool, env: gymnasium.Env, rng: np.random.Generator) -> Arrays:
    maze: Any = env.unwrapped
    free = maze.maze_map == 0

    def draw(cells: np.ndarray) -> tuple[int, int]:
        return tuple(rng.choice(np.argwhere(cells)))

    start = draw(free)
    goals = junctions(free) if navigates else cells_away(free, start, _STITCH_CELLS)
    task = {"init_ij": start, "goal_ij": draw(goals) if goals.any() else start}

    def act(observation: np.ndarray, info: dict) -> np.ndarray:
        if navigates and info.get("success"):
            maze.set_goal(draw(goals))
        heading = maze.get_oracle_subgoal(maze.get_xy(), maze.cur_goal_xy)[0] - maze.get_xy()
        return heading / (np.linalg.norm(heading) + 1e-6) + rng.normal(0, _NOISE, 2)

    return ogbench_logs.log(env, *env.reset(options={"task_info": task}), act)


def _recipes(size: str) -> dict:
    world = f"pointmaze-{size}"
    navigate = (500, 2001) if size == "giant" else (1000, 1001)
    return {
        f"{world}-navigate-v0": ogbench_logs.recipe(world, functools.partial(_episode, True), *navigate, row_size=9),
        f"{world}-stitch-v0": ogbench_logs.recipe(world, functools.partial(_episode, False), 5000, 201, row_size=9),
    }


RECIPES = {name: x for size in ("medium", "large", "giant", "teleport") for name, x in _recipes(size).items()}
