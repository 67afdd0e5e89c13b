"""The corridor of Kumar 2019: a density constraint copies the data's frequencies, and a support constraint does not."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from jaxrl_offline import divergences
from jaxrl_offline._util.float64 import float64
from jaxrl_offline.envs.tabular import TabularMDP
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.settings import real, static

_DISCOUNT = 0.99


@dataclasses.dataclass(frozen=True)
class Settings:
    """The chance of reaching the goal against the strength of a KL and of a support constraint."""

    reach: int = static(4, at_least=1, at_most=20)
    """Steps from the start to either end."""
    alphas: tuple[float, ...] = static((0.01, 0.1, 0.3, 0.5, 1.0, 3.0, 10.0, 100.0), above=0)
    """Weights of the constraint."""
    support_threshold: float = real(0.05, at_least=0, below=1)
    """Actions that the data take at most this often are outside the support."""


def _corridor(reach: int) -> tuple[TabularMDP, np.ndarray]:
    """Makes the corridor, whose ends are terminal. A step right and back pays 1 - discount, far less than going on."""
    cell = np.arange(2 * reach + 1)
    transition = np.eye(len(cell))[np.clip(cell[:, None] + np.array([-1, 1]), 0, 2 * reach)]
    paying = cell[:, None] >= reach
    mdp = TabularMDP(transition, (paying * [-1.0, 1.0])[..., None], 1.0 * (cell == reach), cell % (2 * reach) == 0)
    return mdp, np.where(paying, [0.9, 0.1], [1.0, 0.0])


def _constrained(mdp: TabularMDP, behavior: np.ndarray, alpha: float, threshold: float | None) -> np.ndarray:
    """Runs policy iteration on reward - alpha D(s), where D is the KL or, given a threshold, the support penalty."""
    policy = behavior
    log_behavior = np.log(np.maximum(behavior, 1e-300))
    for _ in range(100):
        if threshold is None:
            distance = divergences.exact(divergences.kl, np.log(np.maximum(policy, 1e-300)), log_behavior)
        else:
            distance = divergences.support_penalty(jnp.asarray(policy), jnp.asarray(behavior), threshold)
        penalized = dataclasses.replace(mdp, reward=mdp.reward - alpha * np.asarray(distance)[:, None, None])
        q = penalized.q_values(policy, _DISCOUNT)
        previous = policy
        if threshold is None:
            policy = softmax(log_behavior + q / alpha, axis=1)
        else:
            policy = np.eye(2)[np.argmax(q - alpha * (behavior <= threshold), axis=1)]
        if np.allclose(policy, previous, rtol=0, atol=1e-9):
            break
    return policy


def run(settings: Settings) -> Report:
    mdp, behavior = _corridor(settings.reach)
    arriving = dataclasses.replace(mdp, reward=np.eye(len(mdp.start))[-1])

    def chance(policy: np.ndarray) -> float:
        return round(arriving.value(policy, 1 - 1e-9), 5) + 0.0

    thresholds = {"kl": None, "support": settings.support_threshold}
    with float64():
        rows = [
            {"alpha": alpha} | {name: chance(_constrained(mdp, behavior, alpha, x)) for name, x in thresholds.items()}
            for alpha in settings.alphas
        ]

    def draw(axes: Any) -> None:
        for name in thresholds:
            axes.plot(settings.alphas, column(rows, name), marker="o", label=name)
        axes.set(xlabel="strength of the constraint, alpha", ylabel="chance of reaching the goal", xscale="log")
        axes.legend()

    notes = [
        f"Each policy is the exact optimum of its penalised problem. The data's own chance is {chance(behavior):.5f}."
    ]
    return Report({"Chance of reaching the goal": rows}, notes, draw)
