"""The analysis of a bandit log as text, as JSON and as a page."""

import dataclasses
import math
from typing import Any

from jaxrl_offline.ope.bandit.analysis import BanditAnalysis
from jaxrl_offline.ope.verdict import LOGGING_POLICY
from jaxrl_offline.reports.ope.choices import choices_json, choices_lines
from jaxrl_offline.reports.ope.intervals import closing_text, level, pairs_json, pairs_text
from jaxrl_offline.reports.ope.page import FUTURE_IS_ALIKE, Header, Intervals, Page
from jaxrl_offline.reports.ope.verdict import balance_text, evidence_json, gain_word, verdict_json, verdict_lines
from jaxrl_offline.reports.text import cell, text_table


def bandit_text(analysis: BanditAnalysis, confidence: float) -> str:
    verdict = analysis.verdict
    ends = [f"{level(confidence)} low", "high"]
    lines = [*verdict_lines(verdict, analysis.sensitivity, analysis.pairs), ""]
    lines += [*choices_lines(verdict.candidate, analysis.choices), ""]
    if len(analysis.candidates) > 1:
        compared = [(x.name, x.value, *x.gain, x.diagnostics.effective_sample_size) for x in analysis.candidates]
        lines += [text_table(["candidate", "value", gain_word(verdict), *ends, "ESS"], compared), ""]
    lines += pairs_text(analysis.pairs, confidence)
    if analysis.subgroups:
        groups = [(x.name, x.rows, *x.verdict.gain, x.verdict.outcome) for x in analysis.subgroups]
        lines += [text_table(["subgroup", "rows", gain_word(verdict), *ends, "verdict"], groups), ""]

    rows = [(name, *estimate, analysis.thresholds.get(name)) for name, estimate in analysis.estimates.items()]
    if analysis.baseline:
        rows.append((verdict.baseline, *analysis.baseline, None))
    rows.append(("logging policy", *analysis.behavior, None))
    lines += [text_table(["estimator", "value", *ends, "threshold"], rows), ""]
    if math.isfinite(analysis.lower_bound):
        lines.append(f"High-confidence lower bound ({level(confidence)}): {cell(analysis.lower_bound)}")
    found = analysis.diagnostics
    lines.append(
        f"Effective sample size {cell(found.effective_sample_size)} of {len(analysis.log.reward):,} rows; "
        f"largest weight share {cell(found.largest_weight_share)}; "
        f"target mass outside the log {cell(found.unsupported_mass)}"
    )
    if analysis.balance:
        lines.append(balance_text(analysis.balance))
    return "\n".join(lines + closing_text(analysis.notes, _further_warnings(analysis)))


def _further_warnings(analysis: BanditAnalysis) -> list[str]:
    """Lists the warnings that the verdict does not already give."""
    warnings = [f"{x.name}: {warning}" for x in analysis.candidates[1:] for warning in x.diagnostics.warnings]
    if not analysis.verdict.causes:
        warnings += [f"subgroup {x.name}: {cause}" for x in analysis.subgroups for cause in x.verdict.causes]
    return warnings


def bandit_json(analysis: BanditAnalysis, confidence: float) -> dict[str, Any]:
    candidates = [
        {"name": x.name, "value": x.value, "gain": x.gain._asdict(), **dataclasses.asdict(x.diagnostics)}
        for x in analysis.candidates
    ]
    subgroups = [
        {
            "name": x.name,
            "rows": x.rows,
            "verdict": x.verdict.outcome,
            "gain": x.verdict.gain._asdict(),
            "causes": x.verdict.causes,
        }
        for x in analysis.subgroups
    ]
    return {
        **verdict_json(analysis.verdict),
        "estimates": {name: estimate._asdict() for name, estimate in analysis.estimates.items()},
        **dataclasses.asdict(analysis.diagnostics),
        "behavior": analysis.behavior._asdict(),
        "baseline": analysis.baseline and analysis.baseline._asdict(),
        "pairs": pairs_json(analysis.pairs),
        **choices_json(analysis.choices),
        "missing": analysis.missing,
        "lower_bound": analysis.lower_bound,
        "thresholds": analysis.thresholds,
        "candidates": candidates,
        "subgroups": subgroups,
        **evidence_json(analysis.balance, analysis.sensitivity),
        "rows": len(analysis.log.reward),
        "clusters": analysis.clusters,
        "confidence": confidence,
        "estimated_propensities": analysis.estimated_propensities,
        "notes": analysis.notes,
    }


def bandit_page(analysis: BanditAnalysis, source: str, by: str | None = None) -> Page:
    verdict = analysis.verdict
    named = {f"{by or 'subgroup'} = {x.name} ({x.verdict.outcome})": x.verdict.gain for x in analysis.subgroups}
    values = {verdict.candidate: analysis.estimates["dr"], LOGGING_POLICY: analysis.behavior}
    sections = [
        Intervals.of_gains({x.name: x.gain for x in analysis.candidates}, verdict),
        Intervals.of_pairs(analysis.pairs),
        Intervals(
            "Subgroups", f"The change that {verdict.candidate} makes in each. The intervals hold all together.", named
        ),
        Intervals.of_values(
            values | {verdict.baseline: analysis.baseline or analysis.behavior}, verdict, analysis.behavior.value
        ),
    ]
    assumptions = [FUTURE_IS_ALIKE, *analysis.assumptions, *(f"{text}." for text in _further_warnings(analysis))]
    if not analysis.estimated_propensities:
        assumptions.append("The logged propensities are the chances with which the actions were really taken.")
    return Page(
        source=source,
        size=len(analysis.log.reward),
        unit="rows",
        header=Header.of(verdict, analysis.sensitivity, analysis.pairs),
        intervals=sections,
        diagnostics=analysis.diagnostics,
        assumptions=assumptions,
        balance=analysis.balance,
        choices=choices_lines(verdict.candidate, analysis.choices),
    )
