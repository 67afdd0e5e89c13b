"""Choosing among trained Pendulum policies from a log that they have not seen, checked against rollouts."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from jaxrl_offline import envs, training
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import static

_ENV = "Pendulum-v1"
_DISCOUNT = 0.99
_SMALL = {"hidden": (64, 64), "actor_lr": 1e-3, "critic_lr": 1e-3}
# Each agent is stored at several ages, which is what varies the quality.
_CANDIDATES = {
    "ensemble": (_SMALL | {"critics": 2}, (300, 1000, 2000, 5000)),
    "awac": (_SMALL | {"temperature": 1.0}, (1500, 3000, 4000, 8000)),
    "awr": (_SMALL | {"optimizer": "adam", "td_lambda": 0.5, "temperature": 0.3}, (200, 1000, 2000, 8000)),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Twelve Pendulum policies ranked from 200 episodes of uniform actions."""

    rollouts: int = static(96, at_least=1)
    """Episodes for each policy's true value."""
    fqe_steps: int = static(10_000, at_least=20)
    """Gradient steps of each fitted Q-function."""
    estimator: Method = "auto"
    seed: int = static(0, at_least=0)


def run(settings: Settings) -> Report:
    data = envs.collect(_ENV, 200, seed=settings.seed)
    policies = {}
    with tempfile.TemporaryDirectory() as scratch:
        for agent, (config, ages) in _CANDIDATES.items():
            for steps in ages:
                [result] = training.train(
                    agent, data, Path(scratch, agent), config, steps=steps, seeds=(settings.seed,)
                )
                policies[f"{agent} at {steps}"] = load_policy(result.path)
    unseen = envs.collect(_ENV, 200, seed=settings.seed + 2)
    ranking = rank_policies(
        policies, unseen, fqe.Config(_DISCOUNT, settings.fqe_steps), estimator=settings.estimator, seed=settings.seed
    )

    rows: Rows = []
    for ranked in ranking.policies:
        # The estimates have no time limit, and the discount leaves 0.2% of the weight beyond 600 steps.
        truth = envs.evaluate(policies[ranked.name], _ENV, settings.rollouts, settings.seed + 1, _DISCOUNT, 600)
        warnings = len(ranked.diagnostics.warnings)
        rows.append(
            {"policy": ranked.name, **ranked.estimate._asdict(), "rollouts": truth.return_mean, "warnings": warnings}
        )
    truths = np.array(column(rows, "rollouts"))
    summary = {
        "spearman": float(spearmanr(column(rows, "value"), truths).statistic),
        "regret, share of range": (truths.max() - truths[0]) / np.ptp(truths),
    }

    def draw(axes: Any) -> None:
        axes.axline((truths[0], truths[0]), slope=1, color="0.7")
        axes.vlines(truths, column(rows, "low"), column(rows, "high"))
        axes.plot(truths, column(rows, "value"), "o")
        axes.set(xlabel="discounted return in rollouts", ylabel="estimate from the log")

    return Report({"Ranking": rows, "Agreement with rollouts": [summary]}, list(ranking.notes), draw)
