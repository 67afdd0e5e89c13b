"""What the reports of both kinds of off-policy estimate share."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.ope.pairs import Pair
from jaxrl_offline.reports.figures import figure
from jaxrl_offline.reports.text import cell, text_table


def level(confidence: float) -> str:
    return f"{100 * confidence:g}%"


def signed(change: float) -> str:
    return "+" * (change > 0) + cell(change)


def interval_text(estimate: Estimate) -> str:
    return f"{cell(estimate.value)} [{cell(estimate.low)}, {cell(estimate.high)}]"


def pairs_text(pairs: Sequence[Pair], confidence: float) -> list[str]:
    """Returns a table of the pairs' differences and an empty line, or nothing if there are none."""
    rows = [(pair_name(x), *x.difference, "yes" if x.is_clear else "no") for x in pairs]
    return (
        [text_table(["pair", "difference", f"{level(confidence)} low", "high", "told apart"], rows), ""] if rows else []
    )


def pair_name(pair: Pair) -> str:
    return f"{pair.one} minus {pair.other}"


def pairs_json(pairs: Sequence[Pair]) -> list[dict[str, Any]]:
    return [{"one": x.one, "other": x.other, **x.difference._asdict()} for x in pairs]


def closing_text(notes: Iterable[str], warnings: Iterable[str]) -> list[str]:
    return ["", *notes, *(f"Warning: {warning}." for warning in warnings)]


def plot_intervals(
    estimates: Mapping[str, Estimate],
    behavior: Estimate,
    label: str,
    path: str | os.PathLike,
    grey: str = "the logging policy",
) -> None:
    """Plots each estimate with its interval, against a grey band for what it is compared with."""
    with figure(path, size=(7, 1.3 + 0.3 * len(estimates))) as axes:
        if math.isfinite(behavior.high - behavior.low):
            axes.axvspan(behavior.low, behavior.high, color="0.9")
        axes.axvline(behavior.value, color="0.5", linestyle="--")
        for row, estimate in enumerate(estimates.values()):
            axes.plot([estimate.low, estimate.high], [row, row], color="C0")
            axes.plot(estimate.value, row, "o", color="C0")
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set(xlabel=f"{label} (grey: {grey})", ylim=(len(estimates) - 0.5, -0.5))
