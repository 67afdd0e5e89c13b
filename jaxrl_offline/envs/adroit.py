"""D4RL's rewards and endings for the Adroit hand (Rajeswaran et al. 2018), on gymnasium-robotics' bodies.

That package's own rewards vary with its version: some pay for keeping the palm away from the object.
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

_DROPPED_BELOW = 0.075


def _distance(one: Any, other: Any) -> float:
    return float(np.linalg.norm(one.xpos - other.xpos))


def _door(data: Any) -> float:
    angle = data.joint("door_hinge").qpos[0]
    reach = _distance(data.site("S_grasp"), data.site("S_handle"))
    cost = 0.1 * reach + 0.1 * (angle - 1.57) ** 2 + 1e-5 * data.qvel @ data.qvel
    return 2 * (angle > 0.2) + 8 * (angle > 1.0) + 10 * (angle > 1.35) - cost


def _hammer(data: Any) -> float:
    hammer = data.body("Object")
    head = data.site("tool")
    nail = data.site("S_target")
    left = _distance(nail, data.site("nail_goal"))
    reach = _distance(data.site("S_grasp"), hammer)
    cost = 0.1 * reach + _distance(head, nail) + 10 * left + 0.01 * np.linalg.norm(data.qvel)
    lifted = min(hammer.xpos[2], head.xpos[2]) > 0.04
    return 2 * lifted + 25 * (left < 0.02) + 75 * (left < 0.01) - cost


def _pen(data: Any) -> float:
    def direction(name: str) -> np.ndarray:
        axis = data.site(f"{name}_top").xpos - data.site(f"{name}_bottom").xpos
        return axis / np.linalg.norm(axis)

    offset = _distance(data.body("Object"), data.site("eps_ball"))
    cosine = direction("object") @ direction("target")
    bonus = (offset < 0.075) * (10 * (cosine > 0.9) + 50 * (cosine > 0.95))
    return cosine - offset + bonus - 5 * _is_dropped(data)


def _relocate(data: Any) -> float:
    ball = data.body("Object")
    palm = data.site("S_grasp")
    target = data.site("target")
    left = _distance(ball, target)
    carrying = (ball.xpos[2] > 0.04) * (1 - 0.5 * _distance(palm, target) - 0.5 * left)
    return carrying + 10 * (left < 0.1) + 20 * (left < 0.05) - 0.1 * _distance(palm, ball)


def _is_dropped(data: Any) -> bool:
    return bool(data.body("Object").xpos[2] < _DROPPED_BELOW)


_REWARDS: dict[str, Callable[[Any], float]] = {"door": _door, "hammer": _hammer, "pen": _pen, "relocate": _relocate}


class AsInD4RL(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, task: str) -> None:
        super().__init__(env)
        self._task = task

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, _, timeout, info = self.env.step(action)
        data = self.env.get_wrapper_attr("data")
        return observation, float(_REWARDS[self._task](data)), self._task == "pen" and _is_dropped(data), timeout, info
