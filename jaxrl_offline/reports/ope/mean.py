"""A mean with missing outcomes as text, as JSON and as a page."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrl_offline.ope.bandit.mean import MeanAnalysis
from jaxrl_offline.ope.bandit.subgroups import Group
from jaxrl_offline.reports.ope.intervals import closing_text, level
from jaxrl_offline.reports.ope.page import Header, Intervals, Page
from jaxrl_offline.reports.ope.verdict import balance_text, distrust, evidence_json
from jaxrl_offline.reports.text import cell, text_table


def _header(analysis: MeanAnalysis) -> Header:
    value, low, high = map(cell, analysis.estimates["dr"])
    known = analysis.rows - analysis.missing
    counted = f"The {known:,} rows in which it is known average {cell(analysis.estimates['naive'].value)}."
    if analysis.warnings:
        headline = f"The mean {analysis.outcome} of all {analysis.rows:,} rows cannot be estimated reliably."
        return Header("untrusted", "untrusted", headline, [*distrust(analysis.warnings), counted])
    reasons = [f"It is between {low} and {high}, with {level(analysis.confidence)} confidence."]
    headline = f"The mean {analysis.outcome} of all {analysis.rows:,} rows is {value}."
    return Header("plain", "mean", headline, [*reasons, counted if analysis.missing else "No outcome is missing."])


def mean_text(analysis: MeanAnalysis) -> str:
    header = _header(analysis)
    ends = [f"{level(analysis.confidence)} low", "high"]
    estimates = [(name, *estimate) for name, estimate in analysis.estimates.items()]
    lines = [header.headline, *header.reasons, "", text_table(["estimator", "value", *ends], estimates), ""]
    if analysis.subgroups:
        groups = [(x.name, x.rows, *x.estimate, trust(x.warnings)) for x in analysis.subgroups]
        lines += [text_table([str(analysis.by), "rows", "mean", *ends, "trusted"], groups), ""]
    found = analysis.diagnostics
    lines.append(
        f"Effective sample size {cell(found.effective_sample_size)} of {analysis.rows:,} rows; "
        f"largest weight share {cell(found.largest_weight_share)}"
    )
    return "\n".join(
        [
            *lines,
            balance_text(analysis.balance),
            *closing_text(analysis.notes, group_warnings(analysis.subgroups, analysis.warnings)),
        ]
    )


def trust(warnings: Sequence[str]) -> str:
    return "no" if warnings else "yes"


def group_name(group: Group) -> str:
    return group.name + " (untrusted)" * bool(group.warnings)


def group_warnings(groups: Sequence[Group], said: Sequence[str]) -> list[str]:
    return [f"subgroup {x.name}: {warning}" for x in groups for warning in x.warnings if warning not in said]


def groups_json(groups: Sequence[Group]) -> list[dict[str, Any]]:
    return [{"name": x.name, "rows": x.rows, **x.estimate._asdict(), "warnings": x.warnings} for x in groups]


def mean_json(analysis: MeanAnalysis) -> dict[str, Any]:
    return {
        "outcome": analysis.outcome,
        "estimates": {name: estimate._asdict() for name, estimate in analysis.estimates.items()},
        **dataclasses.asdict(analysis.diagnostics),
        "subgroups": groups_json(analysis.subgroups),
        "balance": evidence_json(analysis.balance, None)["balance"],
        **{name: getattr(analysis, name) for name in ("rows", "missing", "clusters", "confidence", "notes")},
    }


def mean_page(analysis: MeanAnalysis, source: str) -> Page:
    known = analysis.estimates["naive"].value
    means = {"all rows" + " (untrusted)" * bool(analysis.warnings): analysis.estimates["dr"]}
    means |= {f"{analysis.by} = {group_name(x)}": x.estimate for x in analysis.subgroups}
    note = f"With {level(analysis.confidence)} confidence. The line marks the mean of the known outcomes."
    return Page(
        source=source,
        size=analysis.rows,
        unit="rows",
        header=_header(analysis),
        intervals=[Intervals(f"The mean {analysis.outcome}", note, means, known)],
        diagnostics=analysis.diagnostics,
        assumptions=[*analysis.notes, *(f"In {x}." for x in group_warnings(analysis.subgroups, analysis.warnings))],
        balance=analysis.balance,
        overlap="A missing outcome can be stood in for only where similar rows have one.",
        unsupported="of the rows are unlike any with a known outcome",
    )
