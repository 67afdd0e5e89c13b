"""Every estimator of `rank_policies`, on MDPs whose values are known exactly."""

import dataclasses
from typing import Any, Literal

import numpy as np

from jaxrl_offline import dynamics
from jaxrl_offline.envs.tabular import TabularMDP, icu_sepsis, random_mdp
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.settings import static

WorldName = Literal["endless", "ending", "sepsis"]


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each estimator against the exact value, on a tabular MDP with and without endings and on ICU-Sepsis."""

    worlds: tuple[WorldName, ...] = ("endless", "ending", "sepsis")
    """The MDPs to run. sepsis needs the sepsis extra."""
    estimators: tuple[Method, ...] = ("wdr", "fqe", "dice", "drl", "model")
    logs: int = static(6, at_least=1)
    """Logs of each world."""
    steps: int = static(2000, at_least=25)
    """Gradient steps of each network."""
    seed: int = static(0, at_least=0)


@dataclasses.dataclass(frozen=True)
class _World:
    mdp: TabularMDP
    behavior: np.ndarray
    target: np.ndarray
    discount: float
    episodes: int
    time_limit: int


def _world(name: WorldName) -> _World:
    if name == "sepsis":
        mdp, clinicians = icu_sepsis()
        supported = (clinicians >= 0.05) | (clinicians == clinicians.max(axis=1, keepdims=True))
        return _World(mdp, clinicians, 0.6 * clinicians + 0.4 * mdp.optimal_policy(1.0, supported), 1.0, 5000, 500)
    mdp = random_mdp(states=8, actions=3, ending=0.15 if name == "ending" else 0)
    return _World(mdp, np.full(mdp.shape, 1 / 3), 0.55 * mdp.optimal_policy(0.9) + 0.15, 0.9, 1000, 10)


def _rows(name: WorldName, settings: Settings) -> Rows:
    world = _world(name)
    truth = world.mdp.value(world.target, world.discount)
    policies = {"target": lambda observation: world.target[observation[:, 0].astype(int)]}
    config = fqe.Config(world.discount, settings.steps, (32, 32))
    model = dynamics.Config(hidden=(32, 32), steps=settings.steps)
    seeds = range(settings.seed * settings.logs, (settings.seed + 1) * settings.logs)
    logs = [world.mdp.simulate(world.behavior, world.episodes, seed, world.time_limit) for seed in seeds]
    rows = []
    for estimator in settings.estimators:
        found = [
            rank_policies(policies, data, config, estimator=estimator, dynamics=model).policies[0] for data in logs
        ]
        value, low, high = np.transpose([own.estimate for own in found])
        row = {"world": name, "estimator": estimator, "exact value": truth}
        row["logging policy"] = world.mdp.value(world.behavior, world.discount)
        row["bias"] = np.mean(value - truth)
        row["RMSE"] = np.sqrt(np.mean((value - truth) ** 2))
        row["half width"] = np.mean(high - low) / 2
        row["held"] = int(np.sum((low <= truth) & (truth <= high)))
        row["warned"] = sum(bool(own.diagnostics.warnings) for own in found)
        rows.append(row)
    return rows


def run(settings: Settings) -> Report:
    rows = [row for name in settings.worlds for row in _rows(name, settings)]

    def draw(axes: Any) -> None:
        labels = [f"{row['world']}, {row['estimator']}" for row in rows]
        axes.errorbar(column(rows, "bias"), labels, xerr=column(rows, "half width"), fmt="o")
        axes.axvline(0, color="0.7", zorder=0)
        axes.set(xlabel="bias, and the mean half width of the intervals", ylim=(len(rows) - 0.5, -0.5))

    return Report(
        {"Errors": rows}, [f"held and warned are counts out of {settings.logs} logs. Intervals are at 95%."], draw
    )
