"""The policies of the DOPE benchmark (Fu et al. 2021), and logs made by them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxrl_offline import arrays, envs
from jaxrl_offline.data import Dataset, join, select_episodes
from jaxrl_offline.errors import InputError

Body = Literal["halfcheetah", "hopper", "walker2d"]

DISCOUNT = 0.99
_LAYERS = "0", "1", "_mean", "_log_std"
_EPISODES_AT_ONCE = 10


def path_of(folder: Path, body: Body, number: int) -> Path:
    return folder.expanduser() / f"dope_{body}_{number}.npz"


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Two ReLU layers and a squashed Gaussian. Calling it gives the action of the Gaussian's mean."""

    weights: dict[str, np.ndarray]

    @classmethod
    def read(cls, folder: Path, body: Body, number: int) -> "Snapshot":
        path = path_of(folder, body, number)
        weights = arrays.read(path)
        if missing := [kind + layer for layer in _LAYERS for kind in "wb" if kind + layer not in weights]:
            raise InputError(f"{path}: a snapshot needs the arrays {', '.join(missing)}")
        return cls(weights)

    def __call__(self, observation: Any) -> Any:
        return self._act(observation, 0.0)

    def sample(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._act(observation, rng.standard_normal((len(observation), len(self.weights["b_mean"]))))

    def _act(self, observation: Any, noise: Any) -> Any:
        numpy = jax.numpy if isinstance(observation, jax.Array) else np

        def layer(name: str, x: Any) -> Any:
            return x @ self.weights[f"w{name}"] + self.weights[f"b{name}"]

        hidden = layer("1", layer("0", observation).clip(0)).clip(0)
        return numpy.tanh(layer("_mean", hidden) + numpy.exp(layer("_log_std", hidden).clip(-20, 2)) * noise)


def true_value(policy: Any, env: str, rollouts: int, seed: int) -> float:
    """Estimates have no time limit, and the discount leaves 0.2% of the weight beyond this one."""
    return envs.evaluate(policy, env, rollouts, seed, DISCOUNT, 600).return_mean


def log_of(env: str, policies: Sequence[Any], rows: int, seed: int, noise: float = 0.0) -> Dataset:
    """An equal share of the rows from each policy, in whole episodes and with no propensities."""
    seeds = iter(np.random.SeedSequence(seed).generate_state(100_000).tolist())
    share = rows // len(policies)
    parts = []
    for policy in policies:
        count = 0
        while count < share:
            episodes = min(_EPISODES_AT_ONCE, share // 1000 + 1)
            data = envs.collect(env, episodes, policy, noise, next(seeds))
            parts.append(select_episodes(data, count + data.episode_starts < share, None))
            count += len(data)
    return dataclasses.replace(join(*parts), source=f"a log of {env}", behavior_log_prob=None)


def sampled_log(env: str, snapshots: Sequence[Snapshot], rows: int, seed: int) -> Dataset:
    rng = np.random.default_rng(seed)
    return log_of(env, [functools.partial(snapshot.sample, rng=rng) for snapshot in snapshots], rows, seed)
