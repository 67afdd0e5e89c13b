"""A model is wrong out of distribution, and MOPO's penalty keeps the policy from exploiting that."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from jaxrl_offline import dynamics, envs, sweeps
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import static

_LOGGED_PUSH = 0.3
_GRIP = 0.4
_DISCOUNT = 0.9
_CONFIG = {"hidden": (32, 32), "batch_size": 128, "actor_lr": 1e-3, "critic_lr": 3e-3, "target_rate": 0.05}
_CONFIG |= {"discount": _DISCOUNT, "rollout_every": 100, "model_members": 4}


class Ice(gymnasium.Env):
    """A car that earns its speed. The harder it pushes the faster it goes, until its wheels spin."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._speed = self.np_random.uniform(-1, 1)
        self._time = 0
        return np.array([self._speed], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        push = float(action[0])
        self._speed = 0.5 * self._speed + (push if abs(push) <= _GRIP else -0.5)
        self._time += 1
        return np.array([self._speed], np.float32), self._speed, False, self._time == 50, {}


@dataclasses.dataclass(frozen=True)
class Settings:
    """mopo on ice, from a log that never pushed hard enough to slip."""

    penalties: tuple[float, ...] = static((0.0, 0.5), at_least=0)
    """Values of --penalty."""
    steps: int = static(3000, at_least=1)
    """Gradient steps."""
    seeds: tuple[int, ...] = static((0, 1, 2), at_least=0)
    """Random seeds. Each has its own log and model."""


def run(settings: Settings) -> Report:
    pushes = np.linspace(0, 1, 11)
    found = [_of_seed(settings, seed, pushes) for seed in settings.seeds]
    rows = [row for own, _ in found for row in own]
    warnings = [
        {"push": push} | {name: np.mean([x[name][i] for _, x in found]) for name in found[0][1]}
        for i, push in enumerate(pushes)
    ]

    def draw(axes: Any) -> None:
        for name in "disagreement", "deviation":
            axes.plot(pushes, column(warnings, name), marker="o", label=name)
        axes.axvline(_LOGGED_PUSH, color="gray", linestyle="--", label="the log's hardest")
        axes.set(xlabel="push", ylabel="uncertainty", yscale="log")
        axes.legend()

    notes = [f"The log pushes at most {_LOGGED_PUSH}, and the wheels spin past {_GRIP}. Values are discounted."]
    return Report({"Policies": rows, "Uncertainty at the logged states": warnings}, notes, draw)


def _of_seed(settings: Settings, seed: int, pushes: np.ndarray) -> tuple[list[dict[str, Any]], dict[str, list[float]]]:
    rng = np.random.default_rng(seed)
    data = envs.collect(Ice, 40, lambda speed: rng.uniform(-_LOGGED_PUSH, _LOGGED_PUSH, speed.shape), seed=seed)
    speeds = data.transitions.observation
    starts = speeds[data.episode_starts]
    search = sweeps.Search(grid={"penalty": settings.penalties})
    rows = []
    with tempfile.TemporaryDirectory() as out:
        options: dict[str, Any] = {"env": Ice, "steps": settings.steps, "seeds": (seed,), "standardize": False}
        for result in sweeps.sweep("mopo", data, out, _CONFIG | {"model_seed": seed}, search, **options):
            policy = load_policy(result.path)
            row = {"penalty": result.config["penalty"], "seed": seed, "push": policy(speeds).mean()}
            row["believed value"] = policy.q_values(starts, policy(starts)).mean()
            rows.append(row | {"real value": envs.evaluate(policy, Ice, 30, seed, _DISCOUNT).return_mean})
        [file] = Path(out).glob("models/model-*.npz")
        model = dynamics.load(file).ensemble
    predictions = [model.predict_all(speeds, np.full_like(speeds, push)) for push in pushes]
    return rows, {
        "disagreement": [float(model.spread(x).mean()) for x in predictions],
        "deviation": [float(model.deviation(x).max(axis=0).mean()) for x in predictions],
    }
