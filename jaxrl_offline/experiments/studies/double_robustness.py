"""A class's mean height when the tall pupils are often absent, with right and wrong models."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from jaxrl_offline._util.float64 import float64
from jaxrl_offline.estimators import missing_data
from jaxrl_offline.experiments.report import Report, column
from jaxrl_offline.settings import static


@dataclasses.dataclass(frozen=True)
class Settings:
    """DR is unbiased if either of its two models is right."""

    repeats: int = static(100_000, at_least=2, at_most=10_000_000)
    """School days, each with its own absences."""
    seed: int = static(0, at_least=0)


def run(settings: Settings) -> Report:
    height = np.repeat([165.0, 190.0], [15, 5])
    chance = np.where(height > 180, 0.4, 1.0)
    propensities = {"right": chance, "wrong": np.full(20, chance.mean())}
    predictions = {"right": height, "wrong": np.full(20, 160.0)}
    present = np.random.default_rng(settings.seed).random((settings.repeats, 20)) < chance

    with float64():
        one_day = np.arange(20) < 17
        log = missing_data.Log(np.where(one_day, height, np.nan), one_day, chance, predictions["wrong"])
        example = [{"estimator": "truth", "height": height.mean()}] + [
            {"estimator": name, "height": float(getattr(missing_data, name)(log))}
            for name in ("naive", "dm", "ips", "snips", "dr")
        ]
        cells = []
        for (propensity, p), (model, guess) in itertools.product(propensities.items(), predictions.items()):
            log = missing_data.Log(height, present, p, guess)
            errors = {
                name: np.asarray(jax.vmap(getattr(missing_data, name), [missing_data.Log(None, 0)])(log))
                - height.mean()
                for name in ("dm", "ips", "dr")
            }
            cells.append(
                {"propensity": propensity, "outcome model": model}
                | {f"{name} bias": round(error.mean(), 6) + 0.0 for name, error in errors.items()}
                | {
                    "dr standard error": round(errors["dr"].std() / settings.repeats**0.5, 6),
                    "dr predicted bias": np.mean((chance / p - 1) * (height - guess)) + 0.0,
                }
            )

    def draw(axes: Any) -> None:
        for shift, name in enumerate(("dm", "ips", "dr")):
            bars = axes.bar(np.arange(4) + 0.27 * (shift - 1), column(cells, f"{name} bias"), 0.27, label=name)
            axes.bar_label(bars, fmt="%.1f", fontsize=8)
        axes.set_xticks(range(4), [f"{c['propensity']} propensity\n{c['outcome model']} model" for c in cells])
        axes.set(ylabel="bias (cm)")
        axes.legend()

    notes = [
        "Fifteen pupils are 165 cm and always present; five are 190 cm and present with probability 0.4.",
        "The wrong propensity is 0.85 for everyone, and the wrong model says 160 cm for everyone.",
    ]
    for row in example:
        row["height"] = f"{row['height']:.2f}"
    tables = {"One day with three tall pupils absent, and the wrong model": example, "Bias over many days": cells}
    return Report(tables, notes, draw)  # type: ignore[arg-type]
