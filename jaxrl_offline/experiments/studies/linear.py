"""The two least-squares value methods, and the two-state example in which one of them diverges."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl_offline import linear
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.envs.tabular import random_mdp
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.settings import static

_STATES = 11
_ACTIONS = 2
_DISCOUNT = 0.9


@dataclasses.dataclass(frozen=True)
class Settings:
    """Bellman residual minimisation against the least-squares fixed point."""

    seed: int = static(0, at_least=0)


def _errors(seed: int) -> Rows:
    mdp = random_mdp(_STATES - 1, _ACTIONS, ending=0.0, seed=seed)
    pairs = _STATES * _ACTIONS
    policy = np.full(mdp.shape, 1 / _ACTIONS)
    truth = mdp.q_values(policy, _DISCOUNT)
    random = np.random.default_rng(seed).uniform(size=(pairs, pairs))
    rows = []
    for kind, table in [*(("random", random[:, :size]) for size in (2, 4, 8, 16)), ("tabular", np.eye(pairs))]:
        features = table.reshape(*mdp.shape, -1)
        system = linear.from_model(features, mdp.continuation, mdp.mean_reward, policy)
        residual, fixed = (features @ solve(system, _DISCOUNT) for solve in (linear.bellman_residual, linear.lstd_q))
        gaps = {"residual": residual - truth, "fixed point": fixed - truth, "between them": residual - fixed}
        rms = {name: round(float(np.sqrt(np.mean(gap**2))), 9) for name, gap in gaps.items()}
        rows.append({"features": kind, "count": table.shape[1], **rms})
    return rows


def _two_states(weight: list[float]) -> linear.Iteration:
    features = np.array([[[1.0]], [[2.0]]])
    transition = np.array([[[0.0, 1.0]], [[0.0, 1.0]]])
    system = linear.from_model(features, transition, np.zeros((2, 1)), np.ones((2, 1)), np.array(weight)[:, None])
    return linear.projected_iteration(system, _DISCOUNT, start=1.0, iterations=40)


def run(settings: Settings) -> Report:
    with float64():
        errors = _errors(settings.seed)
        runs = {"uniform": _two_states([0.5, 0.5]), "on-policy": _two_states([0.0, 1.0])}
        histories = {name: np.asarray(found.history)[:, 0] for name, found in runs.items()}
    growth = [{"weights": name, "growth": float(x.growth), "diverged": bool(x.diverged)} for name, x in runs.items()]

    def draw(panels: Any) -> None:
        for name in "residual", "fixed point":
            panels[0].plot(column(errors, "count"), column(errors, name), marker="o", label=name)
        panels[0].set(xlabel="features (22 is tabular)", ylabel="RMS error of Q")
        for name, history in histories.items():
            panels[1].plot(history, label=f"{name} weights")
        panels[1].set(xlabel="iteration", ylabel="coefficient", yscale="log")
        for axes in panels:
            axes.legend()

    notes = ["In the two-state example the features are 1 and 2, both states lead to the second, and nothing is paid."]
    return Report({"RMS error of Q on a random MDP": errors, "Two states": growth}, notes, draw, panels=2)
