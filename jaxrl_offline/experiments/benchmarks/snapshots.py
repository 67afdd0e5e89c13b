"""The policies of DOPE (Fu et al. 2021) and DAPG (Rajeswaran et al. 2018), and logs made by them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxrl_offline import envs
from jaxrl_offline._util import arrays
from jaxrl_offline.data import Dataset
from jaxrl_offline.envs.simulators import Interface
from jaxrl_offline.errors import InputError

Body = Literal["halfcheetah", "hopper", "walker2d"]

DISCOUNT = 0.99
_LAYERS = "0", "1", "_mean", "_log_std"
# Policies of the other tasks were trained by SAC.
_TANH_TASKS = "antmaze", "maze2d", "door", "hammer", "pen", "relocate"


def path_of(folder: Path, task: str, number: int) -> Path:
    return folder.expanduser() / f"dope_{task.replace('-', '_')}_{number}.npz"


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Two ReLU layers and a squashed Gaussian, or two tanh layers and a clipped one. A call acts with the mean."""

    weights: dict[str, np.ndarray]
    squashed: bool = True

    @classmethod
    def read(cls, folder: Path, task: str, number: int) -> "Snapshot":
        return cls.from_file(path_of(folder, task, number))

    @classmethod
    def from_file(cls, path: Path) -> "Snapshot":
        kind, *task = path.stem.lower().split("_")
        if kind not in ("dope", "dapg") or not task:
            names = "dope_TASK_NUMBER.npz or dapg_TASK.npz"
            raise InputError(f"{path}: a snapshot is named {names}, since its task says how it acts")
        weights = arrays.read(path)
        if missing := [kind + layer for layer in _LAYERS for kind in "wb" if kind + layer not in weights]:
            raise InputError(f"{path}: a snapshot needs the arrays {', '.join(missing)}")
        return cls(weights, squashed=task[0] not in _TANH_TASKS)

    @property
    def interface(self) -> Interface:
        return Interface(len(self.weights["w0"]), None, len(self.weights["b_mean"]), discrete=False)

    def __call__(self, observation: Any) -> Any:
        numpy = jax.numpy if isinstance(observation, jax.Array) else np
        mean, _ = self._gaussian(observation, numpy)
        return numpy.tanh(mean) if self.squashed else mean.clip(-1, 1)

    def sample(self, observation: np.ndarray, legal: None = None, *, key: Any) -> tuple[np.ndarray, np.ndarray]:
        """Draws actions as `Policy.sample` does. The key may also be a NumPy generator."""
        mean, log_std = self._gaussian(observation, np)
        noise = np.random.default_rng(key).standard_normal(mean.shape)
        raw = mean + np.exp(log_std) * noise
        log_density = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        if self.squashed:
            log_slope = 2 * (math.log(2) - np.logaddexp(raw, -raw))
            return np.tanh(raw).astype(np.float32), (log_density - log_slope).sum(axis=-1)
        return raw.clip(-1, 1).astype(np.float32), np.where(np.abs(raw) <= 1, log_density, np.nan).sum(axis=-1)

    def _gaussian(self, observation: Any, numpy: Any) -> tuple[Any, Any]:
        def layer(name: str, x: Any) -> Any:
            return x @ self.weights[f"w{name}"] + self.weights[f"b{name}"]

        activation = functools.partial(numpy.maximum, 0) if self.squashed else numpy.tanh
        hidden = activation(layer("1", activation(layer("0", observation))))
        return layer("_mean", hidden), layer("_log_std", hidden).clip(-20, 2)


def true_value(policy: Any, env: str, rollouts: int, seed: int) -> float:
    """Measures a policy's value by rollouts, whose time limit leaves out 0.2% of the discounted weight."""
    return envs.evaluate(policy, env, rollouts, seed, DISCOUNT, 600).return_mean


def log_of(env: str, policies: Sequence[Any], rows: int, seed: int, noise: float = 0.0) -> Dataset:
    """Logs an equal share of the rows from each policy, in whole episodes and with no propensities."""
    data = envs.collect(env, policy=policies, noise=noise, seed=seed, rows=rows)
    return dataclasses.replace(data, source=f"a log of {env}", behavior_log_prob=None)


def sampled_log(env: str, snapshots: Sequence[Snapshot], rows: int, seed: int) -> Dataset:
    rng = np.random.default_rng(seed)

    def act(snapshot: Snapshot, observation: np.ndarray) -> np.ndarray:
        return snapshot.sample(observation, key=rng)[0]

    return log_of(env, [functools.partial(act, snapshot) for snapshot in snapshots], rows, seed)
