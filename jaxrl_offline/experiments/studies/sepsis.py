"""The sequential estimators on ICU-Sepsis, whose policies' values are known exactly."""

import dataclasses
from typing import Any

import numpy as np

from jaxrl_offline.envs.tabular import icu_sepsis
from jaxrl_offline.estimators import diagnostics, sequential
from jaxrl_offline.experiments.report import Report, Rows, column
from jaxrl_offline.experiments.studies.episodes import tabular_log
from jaxrl_offline.settings import static

_ESTIMATORS = ("dm", "tis", "pdis", "sntis", "snpdis", "dr", "wdr")


@dataclasses.dataclass(frozen=True)
class Settings:
    """Errors of the sequential estimators on logs of the clinicians' policy."""

    episodes: int = static(10_000, at_least=10)
    """Episodes in each log."""
    repeats: int = static(20, at_least=1)
    """Number of logs."""
    mixtures: tuple[float, ...] = static((0.0, 0.1, 0.2, 0.4, 0.6), at_least=0, at_most=1)
    """Each target takes the best well-supported action with this probability, and else follows the clinicians."""
    seed: int = static(0, at_least=0)


def run(settings: Settings) -> Report:
    mdp, clinicians = icu_sepsis()
    supported = (clinicians >= 0.05) | (clinicians == clinicians.max(axis=1, keepdims=True))
    best = mdp.optimal_policy(1.0, supported)
    logs = [
        mdp.simulate(clinicians, settings.episodes, settings.seed * settings.repeats + i)
        for i in range(settings.repeats)
    ]
    rows: Rows = []
    for mixture in settings.mixtures:
        target = (1 - mixture) * clinicians + mixture * best
        truth = mdp.value(target, 1.0)
        estimates = []
        sizes = []
        for repeat, data in enumerate(logs):
            log = tabular_log(data, target, 1.0, repeat)
            estimates.append([float(getattr(sequential, name)(log, 1.0)) for name in _ESTIMATORS])
            sizes.append(diagnostics.of_episodes(log).effective_sample_size or 0)
        errors = np.sqrt(np.mean((np.array(estimates) - truth) ** 2, axis=0)).round(4)
        rows.append(
            {"mixture": mixture, "exact value": truth, "median ESS": np.median(sizes)}
            | dict(zip(_ESTIMATORS, errors, strict=True))
        )

    def draw(axes: Any) -> None:
        for name in _ESTIMATORS:
            axes.plot(settings.mixtures, column(rows, name), marker="o", label=name)
        axes.set(xlabel="share of the improved policy in the target", ylabel="RMSE", yscale="log")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    overall = {name: np.sqrt(np.mean(np.square(column(rows, name)))) for name in ("wdr", "pdis")}
    notes = [
        "Values are undiscounted chances of survival over whole episodes. Q is tabular and cross-fitted.",
        "The improved policy is optimal among the actions that clinicians take at least 5% of the time.",
        f"RMSE over all targets: wdr {overall['wdr']:.4f}, pdis {overall['pdis']:.4f}.",
    ]
    return Report({"RMSE": rows}, notes, draw)
