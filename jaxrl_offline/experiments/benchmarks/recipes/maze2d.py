"""D4RL's Maze2D logs (Fu et al. 2020): one unbroken walk from one random cell to the next, under a noisy controller."""

import functools
from typing import Any

import numpy as np
from scipy import ndimage

from jaxrl_offline import envs, tasks
from jaxrl_offline.data import Box, Dataset
from jaxrl_offline.experiments.benchmarks.recipes.recipe import Advance, Recipe, Request

_ROWS = {"umaze": 1_000_000, "medium": 2_000_000, "large": 4_000_000}
_POSITION_GAIN = 10.0
_NOISE = 0.5
_WAYPOINT_JITTER = 0.2
_NEAR = 0.1
# Of equally short ways, D4RL's planner takes the first of these.
_MOVES = np.array([(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)])


def shortest_way(free: np.ndarray, start: np.ndarray, goal: np.ndarray) -> list[np.ndarray]:
    """Returns the cells that follow `start`, up to and including `goal`, on a grid whose open cells `free` marks."""
    reached = np.zeros_like(free)
    reached[tuple(goal)] = True
    distance = np.zeros(free.shape)
    for _ in range(free.sum()):
        distance += ~reached
        reached = ndimage.binary_dilation(reached, mask=free)
    way = [start]
    while len(way) == 1 or (way[-1] != goal).any():
        way.append(min(way[-1] + _MOVES, key=lambda cell: distance[tuple(cell)] if free[tuple(cell)] else np.inf))
    return way[1:]


class _Controller:
    """Steers to one waypoint after another, in proportion to the distance and against the velocity."""

    def __init__(self, free: np.ndarray, position: np.ndarray, goal: np.ndarray, rng: np.random.Generator) -> None:
        self.goal = goal
        self._last_position = position.round()
        *cells, _ = shortest_way(free, self._last_position.astype(int), goal)
        self._waypoints = [*(cell - rng.uniform(0, _WAYPOINT_JITTER, 2) for cell in cells), goal]

    def act(self, observation: np.ndarray) -> tuple[np.ndarray, bool]:
        """Returns the action, and whether the goal is reached."""
        position, velocity = observation[:2], observation[2:]
        is_slow = np.hypot(*(position - self._last_position)) < _NEAR
        self._last_position = position
        arrived = is_slow and np.hypot(*(self.goal - position)) < _NEAR
        gap = (self.goal if arrived else self._waypoints[0]) - position
        if not arrived and is_slow and np.hypot(*gap) < _NEAR:
            del self._waypoints[0]
        return (_POSITION_GAIN * gap - velocity).clip(-1, 1), arrived


def _walk(size: str, request: Request, advance: Advance) -> Dataset:
    task = tasks.require(f"d4rl:maze2d-{size}")
    rows = request.rows or _ROWS[size]
    rng = np.random.default_rng([request.seed, 1])
    observations = np.empty((rows, 4), np.float32)
    actions = rng.normal(0, _NOISE, (rows, 2)).astype(np.float32)
    timeouts = np.zeros(rows, bool)

    with envs.make_env(task.name) as env:
        maze: Any = env.unwrapped
        cells = np.argwhere(maze.free)
        observation, _ = maze.reset(seed=request.seed)
        controller = _Controller(maze.free, observation[:2], rng.choice(cells), rng)
        began = 0
        for row in range(rows):
            action, arrived = controller.act(observation)
            observations[row] = observation
            actions[row] = (action + actions[row]).clip(-1, 1)
            following, *_ = maze.step(actions[row])
            if not arrived and row - began != task.time_limit:
                observation = following
                continue
            # D4RL's script keeps its observation here, so a leg's first row is one step behind the ball.
            timeouts[row] = True
            advance(row + 1 - began)
            began = row + 1
            if ((goal := rng.choice(cells)) != controller.goal).any():
                controller = _Controller(maze.free, observation[:2], goal, rng)
        advance(rows - began)
        # The real files reward a row for its own observation, where the simulator rewards the next.
        rewards = maze.is_at_goal(observations[:, :2]).astype(np.float32)

    terminals = np.zeros(rows, bool)
    declared: dict[str, Any] = {"action_space": Box.of([-1, -1], [1, 1]), "env": task.name, "resets": "flags"}
    return Dataset.from_arrays(observations, actions, rewards, terminals, timeouts, **declared)


RECIPES = {f"maze2d-{size}-v1": Recipe(functools.partial(_walk, size), rows, 12) for size, rows in _ROWS.items()}
