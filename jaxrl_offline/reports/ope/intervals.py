"""What the reports of both kinds of off-policy estimate share."""

import math
import os
from collections.abc import Iterable, Mapping

from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.text import cell


def interval_text(estimate: Estimate) -> str:
    return f"{cell(estimate.value)} [{cell(estimate.low)}, {cell(estimate.high)}]"


def closing_text(notes: Iterable[str], warnings: Iterable[str]) -> list[str]:
    return ["", *notes, *(f"Warning: {warning}." for warning in warnings)]


def plot_intervals(estimates: Mapping[str, Estimate], behavior: Estimate, label: str, path: str | os.PathLike) -> None:
    """Plots each estimate with its interval, against a band for the logging policy."""
    with figure(path, size=(7, 1.3 + 0.3 * len(estimates))) as axes:
        if math.isfinite(behavior.high - behavior.low):
            axes.axvspan(behavior.low, behavior.high, color="0.9")
        axes.axvline(behavior.value, color="0.5", linestyle="--")
        for row, estimate in enumerate(estimates.values()):
            axes.plot([estimate.low, estimate.high], [row, row], color="C0")
            axes.plot(estimate.value, row, "o", color="C0")
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set(xlabel=f"{label} (grey: the logging policy)", ylim=(len(estimates) - 0.5, -0.5))
