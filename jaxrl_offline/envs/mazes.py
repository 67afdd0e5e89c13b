"""D4RL's AntMaze and Maze2D (Fu et al. 2020), which share three floor plans."""

from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from jaxrl_offline.envs import physics

_PLANS = {
    "umaze": """
        #####
        #...#
        ###.#
        #...#
        #####""",
    "medium": """
        ########
        #..##..#
        #..#...#
        ##...###
        #..#...#
        #.#..#.#
        #...#..#
        ########""",
    "large": """
        ############
        #....#.....#
        #.##.#.#.#.#
        #......#...#
        #.####.###.#
        #..#.#.....#
        ##.#.#.#.###
        #..#...#...#
        ############""",
}
# Row and column.
_ANT_GOALS = {"umaze": (3, 1), "medium": (6, 6), "large": (7, 9)}
_BALL_GOALS = _ANT_GOALS | {"umaze": (1, 1)}
_REACH = 0.5

Transition = tuple[np.ndarray, Any, bool, bool, dict[str, Any]]


def _marked(size: str, mark: str) -> np.ndarray:
    return np.array([[cell == mark for cell in row] for row in _PLANS[size].split()])


class _Maze(MujocoEnv):
    """A body among boxes, observed as its positions and then its velocities."""

    metadata: ClassVar = {"render_modes": ["human", "rgb_array"]}  # type: ignore[misc]

    def __init__(self, body: str, frame_skip: int, walls: np.ndarray, wall_size: tuple, render_mode: str | None):
        self._walls = walls
        self._wall_size = wall_size
        from_above = {"elevation": -90.0, "lookat": np.append(walls.mean(axis=0), 0), "distance": 1.8 * np.ptp(walls)}
        super().__init__(body, frame_skip, None, render_mode, default_camera_config=from_above)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.state_vector().shape, np.float64)
        self.metadata = self.metadata | {"render_fps": round(1 / self.dt)}  # type: ignore[misc]

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        spec = mujoco.MjSpec.from_file(self.fullpath)
        for centre in self._walls:
            wall = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=self._wall_size, conaffinity=1)
            wall.pos = [*centre, self._wall_size[2]]
            wall.rgba = [0.45, 0.45, 0.5, 1]
        model = spec.compile()
        return model, mujoco.MjData(model)


class AntMaze(_Maze):
    """An ant that earns 1, and stops, on coming near a goal that it cannot see. Falling ends nothing.

    Version 2 draws the goal for each episode. Version 0 keeps one, so its scores vary far more between seeds.
    """

    def __init__(self, size: str, keeps_goal: bool = False, render_mode: str | None = None) -> None:
        super().__init__("ant.xml", 5, self._centres(np.argwhere(_marked(size, "#"))), (2, 2, 1), render_mode)
        self.model.opt.timestep = 0.02
        self.model.actuator_gear[:, 0] = 30
        self.model.geom_solimp[:, :3] = 0.8, 0.8, 0.01
        physics.restore_ant(self)
        self.metadata = self.metadata | {"render_fps": round(1 / self.dt)}  # type: ignore[misc]
        self._corner = self._centres(np.array(_ANT_GOALS[size]))
        self._keeps_goal = keeps_goal
        self.goal: np.ndarray | None = None

    @staticmethod
    def _centres(cells: np.ndarray) -> np.ndarray:
        return 4.0 * (cells[..., ::-1] - 1)

    def begin_evaluation(self, seed: int) -> None:
        """Fixes the goal for an evaluation. Copies that get the same seed get the same goal."""
        self._draw_goal(np.random.default_rng(seed))

    def _draw_goal(self, rng: np.random.Generator) -> None:
        self.goal = self._corner + rng.uniform(0, 1, 2) + rng.uniform(0, 0.5, 2)

    def reset_model(self) -> np.ndarray:
        position = self.init_qpos + self.np_random.uniform(-0.1, 0.1, self.model.nq)
        self.set_state(position, self.np_random.normal(0, 0.1, self.model.nv))
        if self.goal is None or not self._keeps_goal:
            self._draw_goal(self.np_random)
        return self.state_vector()

    def step(self, action: np.ndarray) -> Transition:
        self.do_simulation(action, self.frame_skip)
        arrived = bool(np.linalg.norm(self.data.qpos[:2] - self.goal) <= _REACH)
        return self.state_vector(), float(arrived), arrived, False, {"success": arrived}


class Maze2D(_Maze):
    """A ball that starts in any cell, and earns 1 for each step near a fixed goal, or exp(-distance) if dense."""

    def __init__(self, size: str, dense: bool = False, render_mode: str | None = None) -> None:
        body = str(Path(__file__).with_name("assets") / "ball.xml")
        super().__init__(body, 1, np.argwhere(_marked(size, "#")) + 1.0, (0.5, 0.5, 0.2), render_mode)
        self.free = _marked(size, ".")
        self.goal = np.array(_BALL_GOALS[size], float)
        self._dense = dense

    def is_at_goal(self, position: np.ndarray) -> np.ndarray:
        return np.linalg.norm(position - self.goal, axis=-1) <= _REACH

    def reset_model(self) -> np.ndarray:
        position = self.np_random.choice(np.argwhere(self.free)) + self.np_random.uniform(-0.1, 0.1, 2)
        self.set_state(position, self.np_random.normal(0, 0.1, 2))
        return self.state_vector()

    def step(self, action: np.ndarray) -> Transition:
        np.clip(self.data.qvel, -5, 5, out=self.data.qvel)
        self.do_simulation(action, self.frame_skip)
        arrived = bool(self.is_at_goal(self.data.qpos))
        reward = np.exp(-np.linalg.norm(self.data.qpos - self.goal)) if self._dense else arrived
        return self.state_vector(), float(reward), False, False, {"success": arrived}
