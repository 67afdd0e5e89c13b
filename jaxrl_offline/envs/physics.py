"""Giving today's MuJoCo the bodies that D4RL was recorded on.

The recorded transitions replay to float32 rounding once each capsule of radius r and half-length h has the
mass and inertia of a cylinder of half-length h + r/2, and Hopper's contact margin is halved.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

_INERTIAL_FIELDS = ("body_mass", "body_inertia", "body_ipos", "body_iquat")
_warnings_lock = threading.Lock()


@contextlib.contextmanager
def without_deprecations() -> Iterator[None]:
    """Silences the deprecation warnings of Gymnasium's v4 models, which are closer to the data than v5."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(is out of date|settotalmass)")
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(warnings.warn)  # its own handler prints, and leaves a log file
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(handler)


def restore_d4rl_physics(env: Any, margin: float | None) -> None:
    """Corrects an unwrapped Gymnasium MuJoCo environment in place."""
    spec = mujoco.MjSpec.from_file(env.fullpath)
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            radius, half_length = env.model.geom(geom.name).size[:2]
            geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
            geom.size[1] = half_length + radius / 2
            if not np.isnan(geom.fromto[0]):  # given by its two ends, which override the size
                start = geom.fromto[:3].copy()
                end = geom.fromto[3:].copy()
                extension = (end - start) * radius / (4 * half_length)
                geom.fromto = np.concatenate([start - extension, end + extension])
    # Only the inertia is taken from the cylinders: collisions keep the capsules.
    cylinders = spec.compile()
    for field in _INERTIAL_FIELDS:
        getattr(env.model, field)[:] = getattr(cylinders, field)
    if margin is not None:
        env.model.geom_margin[:] = margin
    mujoco.mj_setConst(env.model, env.data)


def restore_ant(env: Any) -> None:
    restore_d4rl_physics(env, None)
    # A contact's margin was once the larger of two, and is now their sum. With none on the world's side, both agree.
    env.model.geom_margin[env.model.geom_bodyid == 0] = 0


def restore_collisions(env: Any) -> None:
    """Makes convex bodies collide as in the MuJoCo that D4RL used, with one contact for each pair."""
    for name in "mjDSBL_NATIVECCD", "mjDSBL_MULTICCD":
        env.model.opt.disableflags |= int(getattr(mujoco.mjtDisableBit, name, 0))  # the second was once off by default
