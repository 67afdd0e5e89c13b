"""Atari's games and MinAtar's, as the published results play them."""

import importlib
from typing import Any

import gymnasium

from jaxrl_offline.errors import InputError, require_extra, suggestion
from jaxrl_offline.tasks import Task

_FRAMES_PER_STEP = 4


def atari(task: Task, limit: int, render_mode: str | None) -> gymnasium.Env:
    """Makes a game with Dopamine's preprocessing (Machado et al. 2018): sticky actions, and no end at a lost life."""
    for module in "ale_py", "cv2":
        require_extra(module, "atari", task.name)
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    arguments: dict[str, Any] = {"frameskip": 1, "max_num_frames_per_episode": None, "render_mode": render_mode}
    env = gymnasium.make(_id_of(task, "ALE", 5), **arguments)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=0, frame_skip=_FRAMES_PER_STEP, grayscale_newaxis=True)
    return gymnasium.wrappers.TimeLimit(env, limit)


def minatar(task: Task, limit: int, render_mode: str | None) -> gymnasium.Env:
    """Makes a game of MinAtar (Young and Tian 2019) with only the actions that matter in it."""
    require_extra("minatar", "minatar", task.name)
    if "MinAtar/Breakout-v1" not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()
    return gymnasium.make(_id_of(task, "MinAtar", 1), limit, render_mode=render_mode, disable_env_checker=True)


def _id_of(task: Task, namespace: str, version: int) -> str:
    specs = (x for x in gymnasium.registry.values() if (x.namespace, x.version) == (namespace, version))
    games = {spec.name.lower(): spec.id for spec in specs}
    if (game := task.words[0]) not in games:
        raise InputError(f"There is no simulator {task.name!r}. {suggestion(game, games)}")
    return games[game]
