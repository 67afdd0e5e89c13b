"""Eleven policies of each locomotion body, ranked from a log of some of them (Fu et al. 2021)."""

import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.stats import spearmanr

from jaxrl_offline import dynamics, training
from jaxrl_offline.data import Dataset
from jaxrl_offline.estimators import fqe, rank_policies
from jaxrl_offline.experiments.benchmarks import snapshots
from jaxrl_offline.experiments.benchmarks.snapshots import Body, Snapshot
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.ope.policy.methods import Method
from jaxrl_offline.policy.loading import load_policy
from jaxrl_offline.settings import static

_COUNT = 11
_LOGGERS = {"mixed": (1, 2, 3, 4, 5), "narrow": (3,)}
_CLONING_ROWS = 20_000
_STEPS_BETWEEN_CLONES = 200
_CLONES_NOISE = 0.1


@dataclasses.dataclass(frozen=True)
class Settings:
    """DOPE's policies, acting by their means, ranked from a log of sampled actions and checked against rollouts."""

    policies: Path
    """A folder of dope_BODY_N.npz, N from 0 to 10. A body with only some gets eleven clones of its last."""
    bodies: tuple[Body, ...] = ("halfcheetah", "hopper", "walker2d")
    log: Literal["mixed", "narrow"] = "mixed"
    """Made by policies 1 to 5, or by policy 3 alone."""
    rows: int = static(150_000, at_least=1000)
    """Rows in each log."""
    rollouts: int = static(32, at_least=1)
    """Episodes for each policy's true value."""
    estimator: Method = "auto"
    steps: int | None = static(None, at_least=25)
    """Gradient steps of every network, to shorten the run. Unset: their defaults."""
    seed: int = static(0, at_least=0)


def _policies_and_log(body: Body, settings: Settings) -> tuple[list[Any], Dataset]:
    env = f"d4rl:{body}"
    loggers = _LOGGERS[settings.log]
    if all(snapshots.path_of(settings.policies, body, number).exists() for number in range(_COUNT)):
        policies: list[Any] = [Snapshot.read(settings.policies, body, number) for number in range(_COUNT)]
        return policies, snapshots.sampled_log(env, [policies[i] for i in loggers], settings.rows, settings.seed)

    teacher = Snapshot.read(settings.policies, body, _COUNT - 1)
    lessons = snapshots.sampled_log(env, [teacher], min(_CLONING_ROWS, settings.rows), settings.seed + 2)
    ages = [_STEPS_BETWEEN_CLONES * (number + 1) for number in range(_COUNT)]
    with tempfile.TemporaryDirectory() as scratch:
        options: dict[str, Any] = {"steps": ages[-1], "keep_every": ages[0], "seeds": (settings.seed,)}
        [run] = training.train("bc", dataclasses.replace(lessons, env=None), scratch, {"actor_lr": 1e-3}, **options)
        policies = [load_policy(run.path, step=age) for age in ages]
    return policies, snapshots.log_of(env, [policies[i] for i in loggers], settings.rows, settings.seed, _CLONES_NOISE)


def _ranked(body: Body, settings: Settings) -> tuple[Rows, dict[str, Any], str]:
    policies, data = _policies_and_log(body, settings)
    began = time.monotonic()
    ranking = rank_policies(
        {str(number): policy for number, policy in enumerate(policies)},
        data,
        fqe.Config(snapshots.DISCOUNT, settings.steps or fqe.Config.steps),
        estimator=settings.estimator,
        seed=settings.seed,
        dynamics=dynamics.Config(steps=settings.steps),
        progress=True,
    )
    minutes = (time.monotonic() - began) / 60

    rows = []
    for ranked in ranking.policies:
        number = int(ranked.name)
        row: dict[str, Any] = {"policy": number, **ranked.estimate._asdict()}
        row["rollouts"] = snapshots.true_value(policies[number], f"d4rl:{body}", settings.rollouts, settings.seed + 1)
        row |= {f"by {name}": value for name, value in ranked.other_estimates.items()}
        rows.append(row | {"warnings": "; ".join(ranked.diagnostics.warnings)})
    summary = {"body": body, "estimator": ranking.estimator, **_agreement(rows, _LOGGERS[settings.log])}
    return rows, summary | {"minutes": round(minutes, 1)}, f"{body}: {' '.join(ranking.notes[1:])}"


def _agreement(rows: Rows, loggers: tuple[int, ...]) -> dict[str, Any]:
    value, truth = (np.array(column(rows, name)) for name in ("value", "rollouts"))
    return {
        "spearman": float(spearmanr(value, truth).statistic),
        "regret": (truth.max() - truth[0]) / np.ptp(truth),
        "error": np.abs(value - truth).mean() / np.ptp(truth),
        "width": np.median([row["high"] - row["low"] for row in rows]) / np.ptp(truth),
        "missed unwarned": sum(not (row["warnings"] or row["low"] <= row["rollouts"] <= row["high"]) for row in rows),
        "loggers warned": sum(bool(row["warnings"]) for row in rows if row["policy"] in loggers),
    }


def run(settings: Settings) -> Report:
    for body in settings.bodies:
        Snapshot.read(settings.policies, body, _COUNT - 1)  # a missing file is refused before any fit
    tables, summaries, notes = zip(*(_ranked(body, settings) for body in settings.bodies), strict=True)

    def draw(panels: Any) -> None:
        for axes, body, rows in zip(np.ravel(panels), settings.bodies, tables, strict=True):
            truth = column(rows, "rollouts")
            colors = ["C3" if row["warnings"] else "C0" for row in rows]
            axes.axline((truth[0], truth[0]), slope=1, color="0.7")
            axes.vlines(truth, column(rows, "low"), column(rows, "high"), colors)
            axes.scatter(truth, column(rows, "value"), c=colors)
            axes.set(title=body, xlabel="discounted return in rollouts", ylabel="estimate (red: warned)")

    meaning = "Regret, mean absolute error and median interval width are shares of the range of the true values."
    named = dict(zip(settings.bodies, tables, strict=True))
    return Report({**named, "Agreement with rollouts": list(summaries)}, [meaning, *notes], draw, len(tables))
