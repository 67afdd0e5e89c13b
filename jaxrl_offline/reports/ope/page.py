"""A verdict as one HTML file that needs nothing else, for the person who decides."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from html import escape

from jaxrl_offline._util import files
from jaxrl_offline.estimators.diagnostics import Diagnostics
from jaxrl_offline.estimators.intervals import Estimate
from jaxrl_offline.estimators.sensitivity import Sensitivity
from jaxrl_offline.ope.balance import MAX_DIFFERENCE, Balance
from jaxrl_offline.ope.verdict import Verdict
from jaxrl_offline.reports.ope.verdict import balance_text, explanation, headline
from jaxrl_offline.reports.text import cell

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; max-width: 54rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
header { border-left: .5rem solid var(--tone); background: #f6f8fa; padding: .75rem 1.25rem; }
header p { margin: .4rem 0; }
h1 { font-size: 1.4rem; line-height: 1.3; margin: .2rem 0 .6rem; }
h2 { font-size: 1.1rem; margin: 2.2rem 0 .2rem; }
.outcome { color: var(--tone); font-weight: 700; letter-spacing: .08em; text-transform: uppercase; }
.better { --tone: #1a7f37; } .worse, .fails { --tone: #cf222e; } .undecided { --tone: #57606a; }
.untrusted { --tone: #9a6700; }
.note { color: #57606a; font-size: .9rem; margin: .2rem 0 .6rem; }
table { width: 100%; border-collapse: collapse; font-size: .9rem; }
th { color: #57606a; font-weight: 400; text-align: left; }
th, td { padding: .3rem .5rem; border-bottom: 1px solid #eaeef2; }
td:first-child { min-width: 5.5rem; }
.number { text-align: right; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
.track { position: relative; width: 40%; }
.track span { position: absolute; top: 50%; transform: translateY(-50%); background: var(--tone, #0969da); }
.track .range { height: 4px; border-radius: 2px; }
.track .point { width: 10px; height: 10px; margin-left: -5px; border-radius: 50%; }
.track .reference { width: 1px; height: 100%; background: #8c959f; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(13rem, 1fr)); gap: 1rem; }
.figures b { display: block; font-size: 1.4rem; }
@media print { * { print-color-adjust: exact; } }
"""
_TERMS_SHOWN = 6

FUTURE_IS_ALIKE = "The cases to come resemble those logged, and one case's action does not affect another's reward."


@dataclasses.dataclass(frozen=True)
class Intervals:
    """A section that draws estimates on one scale."""

    title: str
    note: str
    estimates: Mapping[str, Estimate]
    reference: float = 0.0
    """Where a line is drawn: no gain, or the logging policy's value."""

    @classmethod
    def of_gains(cls, gains: Mapping[str, Estimate], measure: str, confidence: float) -> "Intervals":
        note = f"The change in the {measure}, with {100 * confidence:g}% confidence. The line marks no change."
        if len(gains) > 1:
            note += " The intervals hold all together, and the first estimate allows for having been picked."
        return cls("Gain over the logging policy", note, gains)

    @classmethod
    def of_values(cls, values: Mapping[str, Estimate], title: str, logged: float) -> "Intervals":
        note = "These come from the same log, so they can overlap even where the gain is clear."
        return cls(title, note, values, logged)


@dataclasses.dataclass(frozen=True)
class VerdictPage:
    source: str
    """The log's name."""
    verdict: Verdict
    intervals: Sequence[Intervals]
    diagnostics: Diagnostics
    size: int
    """Of the log, in the verdict's unit."""
    assumptions: Sequence[str]
    balance: Balance | None = None
    sensitivity: Sensitivity | None = None

    def write(self, path: str | os.PathLike) -> None:
        with files.replacing(path) as file:
            file.write(self.html().encode(errors="replace"))

    def html(self) -> str:
        outcome = self.verdict.outcome
        reasons = "".join(f"<p>{escape(line)}</p>" for line in explanation(self.verdict, self.sensitivity))
        assumptions = "".join(f"<li>{escape(line)}</li>" for line in self.assumptions)
        return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{outcome.capitalize()}: {escape(self.source)}</title>
<style>{_STYLE}</style>
<p class="note">Judged from {self.size:,} {escape(self.verdict.unit)} of {escape(self.source)}</p>
<header class="{outcome}">
<p class="outcome">{outcome}</p>
<h1>{escape(headline(self.verdict))}</h1>
{reasons}
</header>
{"".join(map(_intervals, self.intervals))}
{self._overlap()}
{_balance(self.balance) if self.balance else ""}
<h2>Assumptions</h2>
<ul>{assumptions}</ul>
</html>
"""

    def _overlap(self) -> str:
        found = self.diagnostics
        unit = self.verdict.unit
        figures = []
        if found.effective_sample_size is not None:
            figures.append((f"{found.effective_sample_size:,.0f}", f"{unit} of evidence, from {self.size:,} logged"))
        if found.largest_weight_share is not None and math.isfinite(found.largest_weight_share):
            figures.append((f"{found.largest_weight_share:.2%}", f"of the weight is on the heaviest of the {unit}"))
        figures.append((f"{found.unsupported_mass:.0%}", "of the candidate's choices are ones that the log lacks"))
        tiles = "".join(f"<div><b>{figure}</b>{escape(meaning)}</div>" for figure, meaning in figures)
        note = "A log can judge a policy only where it sometimes made the same choices."
        return f'{_heading("Overlap", note)}<div class="figures">{tiles}</div>'


def _heading(title: str, note: str) -> str:
    return f'<h2>{escape(title)}</h2>\n<p class="note">{escape(note)}</p>\n'


def _table(titles: Sequence[str], rows: Sequence[str]) -> str:
    numbers = "".join(f'<th class="number">{title}</th>' for title in titles)
    return "\n".join([f"<table>\n<tr><th></th><th></th>{numbers}</tr>", *rows, "</table>\n"])


def _row(name: str, marks: str, numbers: Sequence[str], tone: str = "") -> str:
    cells = "".join(f'<td class="number">{number}</td>' for number in numbers)
    return f'<tr class="{tone}"><td>{escape(name)}</td><td class="track">{marks}</td>{cells}</tr>'


class _Scale:
    """Places marks along a table cell that spans the finite values."""

    def __init__(self, values: Sequence[float]) -> None:
        finite = [value for value in values if math.isfinite(value)]
        self.low = min(finite, default=0.0)
        self.span = max(finite, default=0.0) - self.low or 1.0

    def mark(self, kind: str, start: float, end: float | None = None) -> str:
        if math.isnan(start):
            return ""
        width = "" if end is None else f"; width: {self._percent(end) - self._percent(start):.1f}%"
        return f'<span class="{kind}" style="left: {self._percent(start):.1f}%{width}"></span>'

    def _percent(self, value: float) -> float:
        return min(max(4 + 92 * (value - self.low) / self.span, 0), 100)


def _intervals(section: Intervals) -> str:
    scale = _Scale([section.reference, *(end for estimate in section.estimates.values() for end in estimate)])
    line = scale.mark("reference", section.reference)
    rows = [
        _row(name, line + scale.mark("range", x.low, x.high) + scale.mark("point", x.value), [*map(cell, x)])
        for name, x in section.estimates.items()
    ]
    return _heading(section.title, section.note) + _table(["estimate", "from", "to"], rows)


def _balance(balance: Balance) -> str:
    if not balance.terms:
        return _heading("Balance", balance_text(balance))
    shown = balance.worst[:_TERMS_SHOWN]
    scale = _Scale([0, 4 * MAX_DIFFERENCE, *(imbalance.difference for imbalance in shown)])
    rows = [
        _row(
            x.term,
            scale.mark("reference", MAX_DIFFERENCE) + scale.mark("range", 0, x.difference),
            [f"{x.difference:.3f}", "fails" if x.fails else "passes"],
            "fails" if x.fails else "",
        )
        for x in shown
    ]
    note = (
        f"{balance_text(balance)} Weighted rows should resemble the whole log. These terms differ most, in standard "
        "deviations. One fails if it is past the line by more than chance explains."
    )
    return _heading("Balance", note) + _table(["difference", ""], rows)
