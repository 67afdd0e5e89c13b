"""Recording a video of one episode."""

import ctypes.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from jaxrl_offline._util import files
from jaxrl_offline.envs.rollouts import begin_evaluation, episode_seeds, side_by_side
from jaxrl_offline.envs.simulators import Simulator, make_env, name_of
from jaxrl_offline.errors import InputError, first_line, require_extra


def record_video(policy: Callable[..., Any], env: Simulator, path: str | os.PathLike, seed: int = 0) -> float:
    """Records the first episode that `evaluate` plays with this seed, as .mp4 or .gif, and gives its return.

    A function has to make its environment with `render_mode="rgb_array"`.
    """
    path = files.path(path)
    check_video_path(path)
    import imageio_ffmpeg

    path.parent.mkdir(parents=True, exist_ok=True)
    with make_env(env, render_mode="rgb_array") as copy, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        if copy.render_mode != "rgb_array" or "rgb_array" not in copy.metadata.get("render_modes", ()):
            raise InputError(f"{name_of(env)} does not draw frames: a video needs render_mode='rgb_array'")
        begin_evaluation([copy], seed)
        copy.reset(seed=seed)
        height, width, _ = _frame(copy).shape
        partial = Path(scratch, f"video{path.suffix.lower()}").absolute()
        encoding = {"codec": "gif", "pix_fmt_out": "rgb8"} if partial.suffix == ".gif" else {}
        rate = copy.metadata.get("render_fps", 30)
        writer = imageio_ffmpeg.write_frames(str(partial), (width, height), fps=rate, macro_block_size=2, **encoding)
        writer.send(None)
        total = 0.0
        for step in side_by_side([copy], policy, episode_seeds(1, seed)):
            writer.send(_frame(copy).tobytes())
            total += step.reward
        writer.close()
        partial.replace(path)
    return total


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"{path}: a video's name ends in .mp4 or .gif")
    require_extra("imageio_ffmpeg", "video", "--video")


def draw_without_screen() -> None:
    """Chooses MuJoCo's renderer for a process with no display. It has to come before MuJoCo is imported."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if ctypes.util.find_library("OSMesa") else "egl")


def _frame(env: gymnasium.Env) -> Any:
    try:
        return env.render()
    except Exception as error:  # each graphics library has errors of its own
        raise InputError(
            f"Cannot draw {type(env.unwrapped).__name__}: {first_line(error)}. With no display, MuJoCo needs "
            "MUJOCO_GL=egl and a GPU, or MUJOCO_GL=osmesa and the system package libosmesa6"
        ) from None
