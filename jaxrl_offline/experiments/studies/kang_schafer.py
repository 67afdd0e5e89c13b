"""`ope mean` on the simulation of Kang and Schafer 2007, in which linear models of the covariates are both wrong."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxrl_offline.experiments.report import Report
from jaxrl_offline.ope import analyze_mean
from jaxrl_offline.settings import static

TRUTH = 210.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """A mean with half of the outcomes missing, from covariates that are seen only through distortions."""

    draws: int = static(200, at_least=1)
    """Tables to estimate from."""
    rows: int = static(1000, at_least=50)
    """Rows in each."""
    seed: int = static(0, at_least=0)
    """Seed of the first table. The others follow it."""


def draw(seed: int, rows: int = 1000) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 4))
    outcome = TRUTH + z @ [27.4, 13.7, 13.7, 13.7] + rng.normal(size=rows)
    seen = rng.random(rows) < special.expit(z @ [-1, 0.5, -0.25, -0.1])
    distorted = {
        "x1": np.exp(z[:, 0] / 2),
        "x2": z[:, 1] / (1 + np.exp(z[:, 0])) + 10,
        "x3": (z[:, 0] * z[:, 2] / 25 + 0.6) ** 3,
        "x4": (z[:, 1] + z[:, 3] + 20) ** 2,
    }
    return pd.DataFrame(distorted | {"y": np.where(seen, outcome, np.nan)})


def run(settings: Settings) -> Report:
    seeds = range(settings.seed, settings.seed + settings.draws)
    found = [analyze_mean(draw(seed, settings.rows), "y", context="x*") for seed in seeds]
    errors = {name: np.array([x.estimates[name].value for x in found]) - TRUTH for name in found[0].estimates}
    held = np.array([x.estimates["dr"].low <= TRUTH <= x.estimates["dr"].high for x in found])
    warned = np.array([bool(x.warnings) for x in found])
    tables: dict[str, Any] = {
        "Errors": [{"estimator": name, "bias": x.mean(), "RMSE": np.sqrt(np.mean(x**2))} for name, x in errors.items()],
        "Intervals of dr": [
            {"held": held.mean(), "warned": warned.mean(), "missed unwarned": np.mean(~held & ~warned)}
        ],
    }

    def plot(axes: Any) -> None:
        axes.boxplot(list(errors.values()), tick_labels=list(errors))
        axes.axhline(0, color="0.5")
        axes.set(ylabel="error")

    return Report(tables, [f"{settings.draws:,} tables of {settings.rows:,} rows. The true mean is {TRUTH:g}."], plot)
