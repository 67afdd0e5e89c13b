"""An estimate as one HTML file that needs nothing else, for the person who decides."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxrl_offline._util import files
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.ope.balance import MAX_DIFFERENCE, Balance, Imbalance
from jaxrl_offline.ope.pairs import Pair
from jaxrl_offline.ope.verdict import Verdict
from jaxrl_offline.reports.markup import TEMPLATES
from jaxrl_offline.reports.ope.intervals import level, pair_name
from jaxrl_offline.reports.ope.verdict import balance_text, explanation, headline
from jaxrl_offline.reports.text import cell

_TERMS_SHOWN = 6

FUTURE_IS_ALIKE = "The cases to come resemble those logged, and one case's action does not affect another's outcome."


class Header(NamedTuple):
    tone: str
    """A verdict's outcome, which gives the colour, or "plain"."""
    label: str
    headline: str
    reasons: Sequence[str]

    @classmethod
    def of(cls, verdict: Verdict, sensitivity: Sensitivity | None, pairs: Sequence[Pair]) -> "Header":
        return cls(verdict.outcome, verdict.outcome, headline(verdict), explanation(verdict, sensitivity, pairs))


@dataclasses.dataclass(frozen=True)
class Intervals:
    """A section that draws estimates on one scale."""

    title: str
    note: str
    estimates: Mapping[str, Estimate]
    reference: float = 0.0
    """Where a line is drawn: no change, or the logging policy's value."""

    @classmethod
    def of_gains(cls, gains: Mapping[str, Estimate], verdict: Verdict) -> "Intervals":
        side = "left" if verdict.measure.less_is_better else "right"
        note = f"With {level(verdict.confidence)} confidence. The line marks no change, and {side} of it is better."
        if len(gains) > 1:
            note += " The intervals hold all together."
        return cls(f"Change in the {verdict.measure.name}, compared with {verdict.baseline}", note, gains)

    @classmethod
    def of_pairs(cls, pairs: Sequence[Pair]) -> "Intervals":
        note = "Where a bar crosses the line, the log cannot tell the two apart. The bars allow for their number."
        return cls("Differences between pairs", note, {pair_name(pair): pair.difference for pair in pairs})

    @classmethod
    def of_values(cls, values: Mapping[str, Estimate], verdict: Verdict, logged: float) -> "Intervals":
        note = "These come from the same log, so they can overlap even where their difference is clear."
        return cls(f"The {verdict.measure.name}", note, values, logged)


@dataclasses.dataclass(frozen=True)
class Page:
    source: str
    """The log's name."""
    size: int
    unit: str
    header: Header
    intervals: Sequence[Intervals]
    diagnostics: Diagnostics
    assumptions: Sequence[str]
    balance: Balance | None = None
    rule: Sequence[str] = ()
    choices: Sequence[str] = ()
    overlap: str = "A log can judge a policy only where it sometimes made the same choices."
    unsupported: str = "of the policy's choices are ones that the log lacks"

    def write(self, path: str | os.PathLike) -> None:
        with files.replacing(path) as file:
            file.write(self.html().encode(errors="replace"))

    def html(self) -> str:
        return TEMPLATES.get_template("verdict.html").render(
            page=self,
            intervals=[(section, _interval_rows(section)) for section in self.intervals if section.estimates],
            overlap=self._overlap(),
            balance=_balance(self.balance) if self.balance else None,
        )

    def _overlap(self) -> list[tuple[str, str]]:
        found = self.diagnostics
        unit = self.unit
        figures = []
        if found.effective_sample_size is not None:
            figures.append((f"{found.effective_sample_size:,.0f}", f"{unit} of evidence, from {self.size:,} logged"))
        if found.largest_weight_share is not None and math.isfinite(found.largest_weight_share):
            figures.append((f"{found.largest_weight_share:.2%}", f"of the weight is on the heaviest of the {unit}"))
        figures.append((f"{found.unsupported_mass:.0%}", self.unsupported))
        return figures


class _Row(NamedTuple):
    name: str
    marks: dict[str, str]
    """The style that places each kind of mark."""
    numbers: Sequence[str]
    tone: str = ""


class _Scale:
    """Places marks along a table cell that spans the finite values."""

    def __init__(self, values: Sequence[float]) -> None:
        finite = [value for value in values if math.isfinite(value)]
        self.low = min(finite, default=0.0)
        self.span = max(finite, default=0.0) - self.low or 1.0

    def place(self, start: float, end: float | None = None) -> str:
        if math.isnan(start):
            return ""
        width = "" if end is None else f"; width: {self._percent(end) - self._percent(start):.1f}%"
        return f"left: {self._percent(start):.1f}%{width}"

    def _percent(self, value: float) -> float:
        return min(max(4 + 92 * (value - self.low) / self.span, 0), 100)


def _interval_rows(section: Intervals) -> list[_Row]:
    scale = _Scale([section.reference, *(end for estimate in section.estimates.values() for end in estimate)])
    line = {"reference": scale.place(section.reference)}
    return [
        _Row(name, line | {"range": scale.place(x.low, x.high), "point": scale.place(x.value)}, [*map(cell, x)])
        for name, x in section.estimates.items()
    ]


def _balance(balance: Balance) -> tuple[str, list[_Row]]:
    if not balance.terms:
        return balance_text(balance), []
    shown = balance.worst[:_TERMS_SHOWN]
    scale = _Scale([0, 4 * MAX_DIFFERENCE, *(imbalance.difference for imbalance in shown)])
    rows = [
        _Row(
            x.term,
            {"reference": scale.place(MAX_DIFFERENCE), "range": scale.place(0, x.difference)},
            [f"{x.difference:.3f}", _standing(x)],
            "fails" if x.fails else "",
        )
        for x in shown
    ]
    note = (
        f"{balance_text(balance)} The weighted rows should resemble those that they stand for. These terms differ "
        "most, in standard deviations. A bar can pass the line by chance alone, above all in a small log, and fails "
        "only if it goes further than chance explains."
    )
    return note, rows


def _standing(imbalance: Imbalance) -> str:
    if imbalance.fails:
        return "fails"
    return "past the line, but within chance" if imbalance.difference > MAX_DIFFERENCE else "passes"
